"""Queues the requests for one engine, joins them into batches, and runs them."""

import asyncio
import math
from collections import deque
from collections.abc import Iterator
from itertools import islice
from time import perf_counter
from typing import NamedTuple

from engines.backends.base import Engine
from engines.errors import DeviceLost, OutputsTooLarge, OverCap, ProcessEnded
from engines.records.signature import Signature, misfit, shapes_of
from service.errors import QueueTimeout, TooLarge
from service.limits import MIB, RequestLimits
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
from service.serving.admission import Admission
from service.serving.allowance import Allowance
from service.serving.batches import Batcher
from service.serving.budget import Amount, Budget
from service.serving.flights import Flights
from service.serving.pace import SMOOTHING, Pace
from service.serving.padded import PaddingBatcher
from service.serving.request import Caller, Request, Run
from service.serving.residence import Residence, Supplier
from service.serving.runner import Runner
from service.serving.sizes import outputs_too_large

# The loop does quick runs for this long before it answers them and looks at its sockets again.
_TURN_SECONDS = 0.001
_BYTES_PER_ELEMENT = 4
_LARGE_OUTPUT = MIB
_MOST_PASSED_OVER = 64  # Requests that find no room, and that later ones may overtake.


class Means(NamedTuple):
    """What all models of a process share."""

    limits: RequestLimits
    budget: Budget
    runner: Runner


class Scheduler:
    """No request waits for others: a batch is what queued while the engine or the loop was busy.

    Everything but `compute` runs on the event loop.
    """

    def __init__(
        self,
        name: str,
        supplier: Supplier,
        signature: Signature,
        config: ModelConfig,
        means: Means,
        traffic: Traffic,
        *,
        is_spare: bool = False,
    ) -> None:
        limits, self.budget, runner = means
        self.admission, self.traffic = Admission(name, limits, config.max_queue_size), traffic
        self.residence = Residence(supplier, self.budget, traffic, self)
        self.last_used = 0.0
        self._signature, self._is_spare, self._most_output = (
            signature,
            is_spare,
            limits.output_bytes,
        )
        self._loop, self._timeout = asyncio.get_running_loop(), config.timeout_seconds
        self._allowance = Allowance(signature, supplier, self.budget)
        self._flights = Flights(self, self.residence, supplier, self.budget, runner)
        self._pace, self._is_predictable = Pace(), signature.predictable
        most_rows = limits.batch_rows if config.max_batch_size is None else config.max_batch_size
        self._batcher: Batcher | None = None
        if (texts := signature.adapter and signature.adapter.texts) and texts.pads_to:
            self._batcher = PaddingBatcher(signature, supplier.traits, most_rows, texts)
        elif signature.batched_inputs:
            self._batcher = Batcher(signature, supplier.traits, most_rows)
        self._counted_input = next(
            (p.name for p in signature.inputs if p.shape and not isinstance(p.shape[0], int)), None
        )
        self._waiting: dict[Request, None] = {}  # An ordered set.
        self._is_due = self._awaits_load = self._lacks_room = False

    @property
    def is_idle(self) -> bool:
        return not (self.admission.requests or self._waiting or self._flights.active)

    @property
    def is_running(self) -> bool:
        return bool(self._flights.active)

    @property
    def is_starved(self) -> bool:
        return self._lacks_room and not self._flights.active

    def is_built_for(self, request: Request) -> bool:
        """Whether the request lies within the ranges of a plan, once its rows are split."""
        shapes, profiles = shapes_of(request.inputs), self._signature.profiles or [{}]
        split = self._signature.splittable(shapes)
        return not all(misfit(each, shapes, request.inputs, split=split) for each in profiles)

    def submit(self, request: Request, caller: Caller) -> None:
        """The caller is answered now or later. Raises TooLarge."""
        size = request.peak // _BYTES_PER_ELEMENT
        for array in request.inputs.values():
            size += array.size
        request.size, request.deadline = size, math.inf
        request.queued = self.last_used = perf_counter()
        if self._batcher:
            self._batcher.classify(request)
        elif self._counted_input:
            request.rows = len(request.inputs[self._counted_input])
        if request.peak + request.answer > self._allowance.comfortable:
            self._allowance.fit(request)
            request.group = None
        request.caller, engine = caller, self.residence.engine
        if engine and request.group is None and not self._waiting and self._has_thread(engine):
            if not self._is_quick(engine, size):
                if self._start(engine, [request]):
                    return None
            elif not self._is_due:  # The first quick request runs at once, and later ones together.
                self._dispatch_soon()
                return self._settle(self.compute(engine, [request]))
        if timeout := request.timeout or self._timeout:
            request.timeout = timeout
            if self._waiting or not (engine and self._has_thread(engine)):
                self._start_clock(request)
        self._waiting[request] = None
        self.traffic.waiting += 1
        if not self._is_due:
            self._dispatch_soon()
        return None

    def withdraw(self, request: Request) -> None:
        """If it is running, the runner stops that run once it has no caller left."""
        request.caller = None
        if request in self._waiting:
            self._dequeue(request)

    async def close(self) -> None:
        """Free the engine once the requests that were admitted have their answers."""
        await self.admission.emptied()
        await self._flights.ended()
        await self.residence.close()

    def dispatch(self) -> None:
        """Quick runs go back to back, since a write to a socket between two cools the caches."""
        self._is_due = self._lacks_room = False
        if not (engine := self.residence.engine):
            return self._await_load()
        done: deque[Run] = deque()
        until, passed_over = perf_counter() + _TURN_SECONDS, 0
        while len(self._waiting) > passed_over and self._has_thread(engine):
            if (now := perf_counter()) > until and not passed_over:
                self._dispatch_soon()
                break
            batch, size = self._gather(islice(self._waiting, passed_over, None), now)
            if not batch:
                continue
            if self._is_quick(engine, size):
                for request in batch:
                    self._dequeue(request)
                done.append(self.compute(engine, batch))
            elif not (self._start(engine, batch) or self._start(engine, batch[:1])):
                passed_over += self._wait_for_room(batch[0], now)
                if passed_over == _MOST_PASSED_OVER:
                    break
        while done:
            self._settle(done.popleft())
        return None

    def compute(self, engine: Engine, batch: list[Request]) -> Run:
        """Run a batch. Neither this method nor its callers may keep the result in a variable.

        A failure's traceback leads to their frames, so that would make a cycle with the tensors.
        """
        started, batcher, request = perf_counter(), self._batcher, batch[0]
        try:
            if batcher is None:
                answers = [engine.run(request.inputs, request.outputs)]
            elif len(batch) == 1:
                answers = [batcher.run_alone(engine, request)]
            else:
                answers = batcher.run_joined(engine, batch)
        except Exception as error:
            return Run(batch, started, perf_counter() - started, error)
        return Run(batch, started, perf_counter() - started, answers)

    def land(self, run: Run, amount: Amount, busy_seconds: float) -> None:
        requests, error = run.requests, run.answers
        if isinstance(error, ProcessEnded) and error.was_idle:
            return self._requeue(requests)
        if isinstance(error, OverCap) and len(requests) == 1:
            try:
                self._allowance.raise_cap(requests[0], amount.cpu, error.args[0])
            except TooLarge as refusal:
                return self.settle_failure(requests, refusal.with_traceback(None))
            return self._requeue(requests)
        if isinstance(error, OutputsTooLarge):
            return self.settle_failure(
                requests, outputs_too_large(error.args[0], self._most_output)
            )
        return self._settle(run, busy_seconds)

    def settle_failure(self, requests: list[Request], error: Exception) -> None:
        """One request of a batch may be at fault, so each is run again alone."""
        if len(requests) > 1 and not isinstance(error, DeviceLost):
            return self._requeue(requests)
        for request in requests:
            self._refuse(request, error)
        return None

    def _has_thread(self, engine: Engine) -> bool:
        return len(self._flights.active) < engine.concurrency

    def _is_quick(self, engine: Engine, size: int) -> bool:
        """Such a run takes place on the loop. It is too short for its memory to count."""
        is_small = 0 < size <= self._pace.quick_size
        return is_small and self._is_predictable and engine.traits.may_run_inline

    def _dispatch_soon(self) -> None:
        """Dispatch once the loop has read every request that has already arrived."""
        self._is_due = True
        self._loop.call_soon(self.dispatch)

    def _gather(self, waiting: Iterator[Request], now: float) -> tuple[list[Request], int]:
        """The next batch, and its size."""
        if self._batcher:
            most = min(self._pace.most_elements, self._allowance.comfortable // _BYTES_PER_ELEMENT)
            gathered = self._batcher.gather(waiting, most)
        else:
            gathered = [next(waiting)]
        batch, size = [], 0
        for request in gathered:
            if now > request.deadline:  # A busy loop's timers are late.
                self._expire(request)
            else:
                batch.append(request)
                size += request.size
        return batch, size

    def _start(self, engine: Engine, batch: list[Request]) -> bool:
        """Begin a run on a thread, if there is room for it."""
        if self.budget.is_clogged and any(request.output > _LARGE_OUTPUT for request in batch):
            return False
        amount = self._allowance.amount(batch)
        if (chores := self.budget.take(amount, self.residence)) is None:
            return False
        for request in batch:
            if request in self._waiting:
                self._dequeue(request)
        self._flights.start(engine, batch, amount, chores)
        return True

    def _wait_for_room(self, request: Request, now: float) -> bool:
        """Return False if the request has waited too long, and is refused."""
        request.starved_since = since = request.starved_since or now
        if now - since > self.budget.limits.wait_seconds:
            amount = self._allowance.amount([request])
            self._refuse(request, self.budget.no_room("This request", amount))
            return False
        if request.timeout and not request.expiry:
            self._start_clock(request)
        self._lacks_room = True
        self.budget.when_freed(self.dispatch)
        return True

    def _await_load(self) -> None:
        if self._waiting and not self._awaits_load:
            self._awaits_load = True
            self.residence.load().add_done_callback(self._after_load)

    def _after_load(self, load: asyncio.Task[None]) -> None:
        self._awaits_load = False
        if not load.cancelled() and isinstance(error := load.exception(), Exception):
            for request in list(self._waiting):
                self._refuse(request, error.with_traceback(None))
        self.dispatch()

    def _requeue(self, requests: list[Request]) -> None:
        """Ahead of all others, and each for a run of its own."""
        again = [request for request in requests if request.caller]
        for request in again:
            request.group, request.starved_since = None, 0
            request.timeout, request.deadline = None, math.inf  # It has met its deadline.
        self._waiting = dict.fromkeys(again) | self._waiting
        self.traffic.waiting += len(again)
        if not self._is_due:
            self._dispatch_soon()

    def _dequeue(self, request: Request) -> None:
        del self._waiting[request]
        self.traffic.waiting -= 1
        if request.expiry:
            request.expiry.cancel()
            request.expiry = None

    def _start_clock(self, request: Request) -> None:
        assert request.timeout
        request.deadline = request.queued + request.timeout
        left = request.deadline - perf_counter()
        request.expiry = self._loop.call_later(left, self._expire, request)

    def _expire(self, request: Request) -> None:
        self._refuse(request, QueueTimeout.after(request.timeout))

    def _refuse(self, request: Request, error: Exception) -> None:
        caller = request.caller
        self.withdraw(request)
        if caller:
            caller.fail(error)

    def _settle(self, run: Run, busy_seconds: float | None = None) -> None:
        requests, started, seconds, answers = run.requests, run.started, run.seconds, run.answers
        if isinstance(answers, Exception):
            return self.settle_failure(requests, answers)
        traffic, admission, rows, size = self.traffic, self.admission, 0, 0
        for request in requests:
            rows += request.rows
            size += request.size
            traffic.queue.observe(started - request.queued)
        traffic.count_run(seconds, rows, len(requests))
        traffic.beyond_range += self._is_spare
        self._pace.note(size, seconds, seconds if busy_seconds is None else busy_seconds)
        engine = self.residence.engine
        share = seconds / len(requests) / requests[0].part / (engine.concurrency if engine else 1)
        admission.run_seconds += SMOOTHING * (share - admission.run_seconds)
        for request, results in zip(requests, answers, strict=False):
            if caller := request.caller:
                request.caller = None
                caller.finish(results)
        return None
