"""Queues the requests for one engine, joins them into batches, and runs them."""

import asyncio
import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter, thread_time
from typing import NamedTuple

from engines.backends.base import Engine
from engines.datatypes import Array
from engines.errors import DeviceLost
from engines.records.signature import Signature, misfit, shapes_of
from service.errors import Unavailable
from service.limits import RequestLimits
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
from service.serving.admission import Admission
from service.serving.batches import Batcher
from service.serving.pace import SMOOTHING, Pace
from service.serving.request import Caller, Request

# The loop does quick runs for this long before it answers them and looks at its sockets again.
_TURN_SECONDS = 0.001


class _Run(NamedTuple):
    requests: list[Request]
    started: float
    seconds: float
    answers: list[Sequence[Array]] | Exception


class Scheduler:
    """No request waits for others: a batch is what queued while the engine or the loop was busy.

    Everything but `_compute` and `_compute_on_thread` runs on the event loop.
    """

    def __init__(
        self,
        name: str,
        engine: Engine,
        signature: Signature,
        config: ModelConfig,
        limits: RequestLimits,
        traffic: Traffic,
        *,
        is_spare: bool = False,
    ) -> None:
        self.admission, self.traffic = Admission(name, limits, config.max_queue_size), traffic
        self._engine, self._signature, self._is_spare = engine, signature, is_spare
        self._loop, self._timeout = asyncio.get_running_loop(), config.timeout_seconds
        self._threads = ThreadPoolExecutor(engine.concurrency, name)
        self._idle_threads = engine.concurrency
        self._pace = Pace(may_run_inline=signature.predictable and engine.traits.may_run_inline)
        most_rows = limits.batch_rows if config.max_batch_size is None else config.max_batch_size
        self._batcher = (
            Batcher(signature, engine.traits, most_rows) if signature.batched_inputs else None
        )
        self._counted_input = next(
            (p.name for p in signature.inputs if p.shape and not isinstance(p.shape[0], int)), None
        )
        self._waiting: dict[Request, None] = {}  # An ordered set.
        self._is_due = False

    def is_built_for(self, request: Request) -> bool:
        """Whether the request lies within the ranges of a plan, once its rows are split."""
        shapes, profiles = shapes_of(request.inputs), self._signature.profiles or [{}]
        split = self._signature.splittable(shapes)
        return not all(misfit(each, shapes, request.inputs, split=split) for each in profiles)

    def submit(self, request: Request, caller: Caller) -> None:
        """The caller is answered now or later."""
        size = 0
        for array in request.inputs.values():
            size += array.size
        request.caller, request.size = caller, size
        request.queued, request.deadline = perf_counter(), math.inf
        if self._batcher:
            self._batcher.classify(request)
        elif self._counted_input:
            request.rows = len(request.inputs[self._counted_input])
        is_free = self._idle_threads and not self._waiting
        if is_free and request.group is None:
            if not self._pace.is_quick(request.size):
                return self._start_on_thread([request], request.size)
            if not self._is_due:  # The first quick request runs at once, and later ones together.
                self._dispatch_soon()
                return self._settle(self._compute([request]), request.size)
        self._waiting[request] = None
        self.traffic.waiting += 1
        if not is_free and (timeout := request.timeout or self._timeout):
            request.timeout, request.deadline = timeout, request.queued + timeout
            request.expiry = self._loop.call_later(timeout, self._expire, request)
        return self._schedule()

    def withdraw(self, request: Request) -> None:
        request.caller = None
        if request in self._waiting:
            self._dequeue(request)

    async def close(self) -> None:
        """Free the engine once the requests that were admitted have their answers."""
        await self.admission.emptied()
        await asyncio.to_thread(self._threads.shutdown)
        await asyncio.to_thread(self._engine.close)

    def _schedule(self) -> None:
        if self._waiting and self._idle_threads and not self._is_due:
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        """Dispatch once the loop has read every request that has already arrived."""
        self._is_due = True
        self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        """Quick runs go back to back, since a write to a socket between two cools the caches."""
        self._is_due, until = False, perf_counter() + _TURN_SECONDS
        done: deque[tuple[_Run, int]] = deque()
        while self._waiting and self._idle_threads and (now := perf_counter()) < until:
            if batch := self._take(now):
                size = (
                    batch[0].size if len(batch) == 1 else sum([request.size for request in batch])
                )
                if self._pace.is_quick(size):
                    done.append((self._compute(batch), size))
                else:
                    self._start_on_thread(batch, size)
        while done:
            self._settle(*done.popleft())
        self._schedule()

    def _take(self, now: float) -> list[Request]:
        waiting, batcher, batch = iter(self._waiting), self._batcher, []
        for request in (
            batcher.gather(waiting, self._pace.most_elements) if batcher else [next(waiting)]
        ):
            self._dequeue(request)
            if now > request.deadline:  # A busy loop's timers are late.
                self._expire(request)
            else:
                batch.append(request)
        return batch

    def _dequeue(self, request: Request) -> None:
        del self._waiting[request]
        self.traffic.waiting -= 1
        if request.expiry:
            request.expiry.cancel()
            request.expiry = None

    def _expire(self, request: Request) -> None:
        caller, timeout = request.caller, request.timeout
        self.withdraw(request)
        if caller:
            caller.fail(Unavailable(f"Request timeout expired after {timeout:g} s in the queue."))

    def _start_on_thread(self, batch: list[Request], size: int) -> None:
        self._idle_threads -= 1
        self._threads.submit(self._compute_on_thread, batch, size)

    def _compute_on_thread(self, batch: list[Request], size: int) -> None:
        before = thread_time()
        self._loop.call_soon_threadsafe(
            self._return, self._compute(batch), size, thread_time() - before
        )

    def _return(self, run: _Run, size: int, busy_seconds: float) -> None:
        self._idle_threads += 1
        self._settle(run, size, busy_seconds)
        self._dispatch()

    def _compute(self, batch: list[Request]) -> _Run:
        """Run a batch. Neither this method nor its callers may keep the result in a variable.

        A failure's traceback leads to their frames, so that would make a cycle with the tensors.
        """
        started, batcher, request = perf_counter(), self._batcher, batch[0]
        try:
            if batcher is None:
                answers = [self._engine.run(request.inputs, request.outputs)]
            elif len(batch) == 1:
                answers = [batcher.run_alone(self._engine, request)]
            else:
                answers = batcher.run_joined(self._engine, batch)
        except Exception as error:
            return _Run(batch, started, perf_counter() - started, error)
        return _Run(batch, started, perf_counter() - started, answers)

    def _settle(self, run: _Run, size: int, busy_seconds: float | None = None) -> None:
        requests, started, seconds, answers = run
        if isinstance(answers, Exception):
            return self._settle_failure(requests, answers)
        traffic, admission, rows = self.traffic, self.admission, 0
        for request in requests:
            rows += request.rows
            traffic.queue.observe(started - request.queued)
        traffic.count_run(seconds, rows, len(requests))
        traffic.beyond_range += self._is_spare
        self._pace.note(size, seconds, seconds if busy_seconds is None else busy_seconds)
        share = seconds / len(requests) / self._engine.concurrency
        admission.run_seconds += SMOOTHING * (share - admission.run_seconds)
        for request, results in zip(requests, answers, strict=False):
            if caller := request.caller:
                request.caller = None
                caller.finish(results)
        return None

    def _settle_failure(self, requests: list[Request], error: Exception) -> None:
        """One request of a batch may be at fault, so each is run again alone, and first."""
        if len(requests) > 1 and not isinstance(error, DeviceLost):
            again = [request for request in requests if request.caller]
            for request in again:
                request.group, request.deadline = None, math.inf  # It has met its deadline.
            self._waiting = dict.fromkeys(again) | self._waiting
            self.traffic.waiting += len(again)
            return
        for request in requests:
            if caller := request.caller:
                request.caller = None
                caller.fail(error)
