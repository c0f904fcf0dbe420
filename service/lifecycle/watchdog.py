"""Gives every run a deadline, and notes in the crash log what is running."""

import logging
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from threading import get_ident

from engines.backends.base import Engine, Interruptible
from engines.datatypes import Array
from engines.errors import DeviceLost
from service import logs
from service.errors import RunTimeout, ServiceError, Unavailable
from service.lifecycle.crash_log import CrashLog

_EXIT_STUCK = 70
_DEVICE_LOST = "a CUDA error that ruined the process"
_LEAST_GRACE_SECONDS, _MOST_GRACE_SECONDS = 5, 30


class _Run:
    engine: "WatchedEngine"
    age = 0.0
    stopped_at: float | None = None  # Its age when it was first asked to stop.


class Watchdog:
    """A thread that ages runs by its own ticks.

    So a run reads no clock, and the time that the process spends suspended is held against nobody.
    """

    def __init__(self, crashes: CrashLog, seconds: float) -> None:
        self.crashes, self._seconds = crashes, seconds
        self.runs: dict[int, _Run] = {}  # By thread.
        self._tick = min(max(seconds / 20, 0.005), 0.25)
        self._grace = min(max(seconds, _LEAST_GRACE_SECONDS), _MOST_GRACE_SECONDS)
        self._interrupting, self._closed = threading.Lock(), threading.Event()
        self._is_shutting_down = False
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    @contextmanager
    def loading(self, label: bytes) -> Iterator[None]:
        """A load has no deadline, but a fault in it counts like one in a run."""
        slot = self.crashes.enter(get_ident(), label)
        try:
            yield
        except DeviceLost:
            self.crashes.accuse(label, _DEVICE_LOST)
            raise
        finally:
            self.crashes.leave(slot)

    def stop_runs(self) -> None:
        """Nobody waits for an answer any more, so stop each run from now on, and blame none."""
        self._is_shutting_down = True

    def close(self) -> None:
        self._closed.set()
        self.crashes.close()

    def why_stopped(self) -> ServiceError:
        # Waits for an interruption that is under way, which would hit this thread's next run.
        with self._interrupting:
            if self._is_shutting_down:
                return Unavailable("The server is shutting down.")
            return RunTimeout(
                f"The run took longer than the limit of {self._seconds:g} s (--run-timeout)."
            )

    def _watch(self) -> None:
        while not self._closed.wait(self._tick):
            for thread, run in self.runs.copy().items():
                if run.age >= self._seconds or self._is_shutting_down:
                    self._stop(thread, run)
                run.age += self._tick

    def _stop(self, thread: int, run: _Run) -> None:
        with self._interrupting:
            if run.stopped_at is None:
                run.stopped_at = run.age
            if self.runs.get(thread) is not run:
                return
            run.engine.interrupt(thread)
        if run.age - run.stopped_at > self._grace:
            if run.stopped_at >= self._seconds:
                cause = f"a run that passed {self._seconds:g} s (--run-timeout) and did not stop"
                self.crashes.accuse(run.engine.label, cause)
            logs.event("run stuck", logging.CRITICAL, seconds=round(run.age), **run.engine.where)
            os._exit(_EXIT_STUCK)  # A clean exit would wait for the run.


class WatchedEngine:
    """An engine whose runs raise RunTimeout once they are past the deadline."""

    def __init__(
        self, engine: Engine, watchdog: Watchdog, label: bytes, where: dict[str, object]
    ) -> None:
        self.traits, self.concurrency = engine.traits, engine.concurrency
        self.label, self.where = label, where
        self._engine, self._watchdog = engine, watchdog
        self._runs, self._crashes = watchdog.runs, watchdog.crashes

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        thread, run = get_ident(), _Run()
        run.engine = self
        self._runs[thread] = run
        slot = self._crashes.enter(thread, self.label)
        try:
            results = self._engine.run(inputs, outputs)
        except DeviceLost:
            self._crashes.accuse(self.label, _DEVICE_LOST)
            raise
        except Exception:
            if run.stopped_at is None:
                raise
        finally:
            self._crashes.leave(slot)
            del self._runs[thread]
            # Asked only now: the watchdog leaves alone a run that it finds gone.
            late = None if run.stopped_at is None else self._watchdog.why_stopped()
        if late:
            try:
                raise late
            finally:
                del late  # Its traceback leads back here, and that cycle would keep the inputs.
        return results

    def interrupt(self, thread: int) -> None:
        if isinstance(self._engine, Interruptible):
            self._engine.interrupt(thread)

    def close(self) -> None:
        self._engine.close()
