"""The threads that all models' runs share, and the deadline of each run."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from engines.backends.base import Engine, Interruptible
from service.errors import RunTimeout, ServiceError, Unavailable
from service.serving.request import Request

_MOST_THREADS = 512  # They start as runs need them.
_TICK_SECONDS = 0.05
_STUCK_SECONDS = 5


class Owner(Protocol):
    def cut_short(self, flight: "Flight", error: ServiceError) -> None:
        """Answer its callers now. Its result will be of no use."""

    def note_stuck(self, flight: "Flight") -> None:
        """It was told to stop long ago. This is said again and again."""


class Flight:
    """A run on a thread."""

    age = 0.0
    stopped_at: float | None = None  # Its age when it was first told to stop.
    is_overdue = is_cut_short = False
    _thread: int | None = None

    def __init__(self, owner: Owner, engine: Engine, requests: list[Request]) -> None:
        self.owner, self.engine, self.requests = owner, engine, requests
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._thread = threading.get_ident()

    def __exit__(self, *_: object) -> None:
        with self._lock:  # Or an interruption that is under way could hit the thread's next run.
            self._thread = None

    def interrupt(self) -> None:
        with self._lock:
            if self._thread is not None and isinstance(self.engine, Interruptible):
                self.engine.interrupt(self._thread)


class Runner:
    """Runs age by its ticks, so the time that the process spends suspended counts against none."""

    def __init__(self, seconds: float) -> None:
        self.flights: dict[Flight, None] = {}
        self._seconds, self._tick = seconds, min(seconds / 4, _TICK_SECONDS)
        self._threads = ThreadPoolExecutor(_MOST_THREADS, "run")
        self._is_ticking = self._is_shutting_down = False

    def start(self, flight: Flight, work: Callable[[], None]) -> None:
        """Call `end` on the loop once the work has returned."""
        self.flights[flight] = None
        if not self._is_ticking:
            self._wind()
        try:
            self._threads.submit(work)
        except RuntimeError:  # No thread could be started, but the work is queued for the others.
            return

    def end(self, flight: Flight) -> None:
        del self.flights[flight]

    def stop_runs(self) -> None:
        """Nobody waits for an answer any more, so stop each run from now on."""
        self._is_shutting_down = True

    def _wind(self) -> None:
        self._is_ticking = bool(self.flights)
        if self._is_ticking:
            asyncio.get_running_loop().call_later(self._tick, self._look)

    def _look(self) -> None:
        self._wind()
        for flight in list(self.flights):
            if not flight.is_cut_short and (error := self._why_cut_short(flight)):
                flight.is_cut_short = True
                flight.owner.cut_short(flight, error)
            if flight.is_cut_short or not any(request.caller for request in flight.requests):
                if flight.stopped_at is None:
                    flight.stopped_at = flight.age
                flight.interrupt()  # Each time, as it may have been between two engine calls.
                if flight.age - flight.stopped_at > _STUCK_SECONDS:
                    flight.owner.note_stuck(flight)
            flight.age += self._tick

    def _why_cut_short(self, flight: Flight) -> ServiceError | None:
        if self._is_shutting_down:
            return Unavailable("The server is shutting down.")
        if flight.age < self._seconds:
            return None
        flight.is_overdue = True
        return RunTimeout(
            f"The run took longer than the limit of {self._seconds:g} s (--run-timeout)."
        )
