"""Queues and runs the requests of one loaded version."""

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
from engines.records.signature import Signature
from service.errors import Unavailable
from service.lifecycle.config import ModelConfig
from service.limits import RequestLimits
from service.metrics.traffic import Traffic
from service.protocol.contract import Contract
from service.serving.admission import Admission
from service.serving.batches import Batcher
from service.serving.job import Job
from service.serving.pace import SMOOTHING, Pace

# The loop does quick runs for this long before it answers them and looks at its sockets again.
_TURN_SECONDS = 0.001


class _Run(NamedTuple):
    jobs: list[Job]
    started: float
    seconds: float
    answers: list[Sequence[Array]] | Exception


class Runner:
    """Nothing waits for company: a batch is whatever queued while the engine or the loop was busy.

    All but `_compute` and its thread's wrapper run on the event loop.
    """

    def __init__(
        self,
        name: str,
        version: int,
        engine: Engine,
        signature: Signature,
        config: ModelConfig,
        limits: RequestLimits,
    ) -> None:
        self.name, self.version, self.traits = name, str(version), engine.traits
        self.signature, self.config = signature, config
        self.contract = Contract(signature, config, limits)
        self.admission = Admission(name, limits, config.max_queue_size)
        self.traffic = Traffic()
        self._engine, self._loop = engine, asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(engine.concurrency, f"{name}-{version}")
        self._idle_threads = engine.concurrency
        self._pace = Pace(may_run_inline=signature.predictable and self.traits.may_run_inline)
        most_rows = limits.batch_rows if config.max_batch_size is None else config.max_batch_size
        self._batcher = (
            Batcher(signature, self.traits, most_rows) if signature.batched_inputs else None
        )
        self._counted_input = next(
            (p.name for p in signature.inputs if p.shape and not isinstance(p.shape[0], int)), None
        )
        self._waiting: dict[Job, None] = {}  # An ordered set.
        self._is_due = False

    def submit(self, job: Job, timeout: float | None = None) -> None:
        """The job's caller is answered now or later. `timeout` bounds its time in the queue."""
        if self._batcher:
            self._batcher.classify(job)
        elif self._counted_input:
            job.rows = len(job.inputs[self._counted_input])
        is_free = self._idle_threads and not self._waiting
        if is_free and job.kind is None:
            if not self._pace.is_quick(job.size):
                return self._start_on_thread([job], job.size)
            if not self._is_due:  # The first of a turn runs now, and any others together after it.
                self._dispatch_soon()
                return self._settle(self._compute([job]), job.size)
        self._waiting[job] = None
        self.traffic.waiting += 1
        if not is_free and (timeout := timeout or self.config.timeout_seconds):
            job.timeout, job.expiry = timeout, self._loop.call_later(timeout, self._expire, job)
        return self._schedule()

    def withdraw(self, job: Job) -> None:
        job.caller = None
        if job in self._waiting:
            self._dequeue(job)

    async def close(self) -> None:
        """Free the engine once the requests that were admitted have their answers."""
        await self.admission.emptied()
        await asyncio.to_thread(self._threads.shutdown)
        await asyncio.to_thread(self._engine.close)

    def _schedule(self) -> None:
        if self._waiting and self._idle_threads and not self._is_due:
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        """Once the loop has read every request that has already arrived."""
        self._is_due = True
        self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        """Quick runs go back to back: a socket's write between two leaves the caches cold."""
        self._is_due, until = False, perf_counter() + _TURN_SECONDS
        done: deque[tuple[_Run, int]] = deque()
        while self._waiting and self._idle_threads and (now := perf_counter()) < until:
            if batch := self._take(now):
                size = batch[0].size if len(batch) == 1 else sum([job.size for job in batch])
                if self._pace.is_quick(size):
                    done.append((self._compute(batch), size))
                else:
                    self._start_on_thread(batch, size)
        while done:
            self._settle(*done.popleft())
        self._schedule()

    def _take(self, now: float) -> list[Job]:
        waiting, batcher, batch = iter(self._waiting), self._batcher, []
        for job in (
            batcher.gather(waiting, self._pace.most_elements) if batcher else [next(waiting)]
        ):
            self._dequeue(job)
            if now - job.queued > job.timeout:  # A busy loop's timers are late.
                self._expire(job)
            else:
                batch.append(job)
        return batch

    def _dequeue(self, job: Job) -> None:
        del self._waiting[job]
        self.traffic.waiting -= 1
        if job.expiry:
            job.expiry.cancel()
            job.expiry = None

    def _expire(self, job: Job) -> None:
        caller, timeout = job.caller, job.timeout
        self.withdraw(job)
        if caller:
            caller.fail(Unavailable(f"Request timeout expired after {timeout:g} s in the queue."))

    def _start_on_thread(self, batch: list[Job], size: int) -> None:
        self._idle_threads -= 1
        self._threads.submit(self._compute_on_thread, batch, size)

    def _compute_on_thread(self, batch: list[Job], size: int) -> None:
        before = thread_time()
        self._loop.call_soon_threadsafe(
            self._return, self._compute(batch), size, thread_time() - before
        )

    def _return(self, run: _Run, size: int, busy_seconds: float) -> None:
        self._idle_threads += 1
        self._settle(run, size, busy_seconds)
        self._dispatch()

    def _compute(self, batch: list[Job]) -> _Run:
        """Keep the result out of variables, here and in callers.

        An error's traceback leads to their frames, and the cycle would keep the tensors.
        """
        started, batcher, job = perf_counter(), self._batcher, batch[0]
        try:
            if batcher is None:
                answers = [self._engine.run(job.inputs, job.outputs)]
            elif len(batch) == 1:
                answers = [batcher.run_alone(self._engine, job)]
            else:
                answers = batcher.run_joined(self._engine, batch)
        except Exception as error:
            return _Run(batch, started, perf_counter() - started, error)
        return _Run(batch, started, perf_counter() - started, answers)

    def _settle(self, run: _Run, size: int, busy_seconds: float | None = None) -> None:
        jobs, started, seconds, answers = run
        if isinstance(answers, Exception):
            return self._settle_failure(jobs, answers)
        traffic, admission, rows = self.traffic, self.admission, 0
        for job in jobs:
            rows += job.rows
            traffic.queue.observe(started - job.queued)
        traffic.count_run(seconds, rows, len(jobs))
        self._pace.note(size, seconds, seconds if busy_seconds is None else busy_seconds)
        share = seconds / len(jobs) / self._engine.concurrency
        admission.run_seconds += SMOOTHING * (share - admission.run_seconds)
        for job, results in zip(jobs, answers, strict=False):
            if caller := job.caller:
                job.caller = None
                caller.finish(results)
        return None

    def _settle_failure(self, jobs: list[Job], error: Exception) -> None:
        """One job of a batch may be at fault, so each is run again alone, before all others."""
        if len(jobs) > 1 and not isinstance(error, DeviceLost):
            again = [job for job in jobs if job.caller]
            for job in again:
                job.kind, job.timeout = None, math.inf  # It had reached the engine in time.
            self._waiting = dict.fromkeys(again) | self._waiting
            self.traffic.waiting += len(again)
            return
        for job in jobs:
            if caller := job.caller:
                job.caller = None
                caller.fail(error)
