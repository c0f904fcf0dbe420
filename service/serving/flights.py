"""The runs of one engine that are on threads: their memory, their ends, and engines that fail."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import thread_time
from typing import Protocol

from engines.backends.base import Engine
from engines.backends.isolated import memory_cap
from engines.errors import ProcessEnded
from service.errors import ServiceError
from service.serving.budget import Amount, Budget, Chores, do_chores
from service.serving.request import Request, Run
from service.serving.residence import Residence, Supplier
from service.serving.runner import Flight, Runner


class Dispatcher(Protocol):
    def compute(self, engine: Engine, batch: list[Request]) -> Run:
        """Called on a thread. It raises nothing."""

    def land(self, run: Run, amount: Amount, busy_seconds: float) -> None: ...

    def settle_failure(self, requests: list[Request], error: Exception) -> None: ...

    def dispatch(self) -> None: ...


class Flights:
    def __init__(
        self,
        dispatcher: Dispatcher,
        residence: Residence,
        supplier: Supplier,
        budget: Budget,
        runner: Runner,
    ) -> None:
        self.active: set[Flight] = set()  # Without those that were left behind.
        self._dispatcher, self._residence, self._supplier = dispatcher, residence, supplier
        self._budget, self._runner, self._loop = budget, runner, asyncio.get_running_loop()
        self._retired: dict[Engine, Callable[[], None]] = {}
        self._changed = asyncio.Event()

    def start(self, engine: Engine, batch: list[Request], amount: Amount, chores: Chores) -> None:
        """The budget has granted `amount`, which is given back when the run ends."""
        self.active.add(flight := Flight(self, engine, batch))
        self._runner.start(flight, partial(self._fly, flight, amount, chores))

    async def ended(self) -> None:
        while self.active:
            self._changed.clear()
            await self._changed.wait()

    def cut_short(self, flight: Flight, error: ServiceError) -> None:
        self._dispatcher.settle_failure(flight.requests, error)

    def note_stuck(self, flight: Flight) -> None:
        if flight in self.active and self._supplier.give_up_on_run(is_overdue=flight.is_overdue):
            self._retire(flight.engine)
            self.active.remove(flight)
            self._changed.set()
            self._dispatcher.dispatch()

    def _fly(self, flight: Flight, amount: Amount, chores: Chores) -> None:
        do_chores(chores)
        memory_cap.set(amount.cpu)
        before, compute = thread_time(), self._dispatcher.compute
        with flight:
            # The result is in no variable: a failure's traceback leads here, and would keep it.
            self._loop.call_soon_threadsafe(
                self._land,
                flight,
                amount,
                compute(flight.engine, flight.requests),
                thread_time() - before,
            )

    def _land(self, flight: Flight, amount: Amount, run: Run, busy_seconds: float) -> None:
        engine = flight.engine
        self._runner.end(flight)
        self.active.discard(flight)
        self._changed.set()
        self._budget.give(amount)
        if isinstance(run.answers, ProcessEnded):
            self._retire(engine)
        if engine in self._retired and all(f.engine is not engine for f in self._runner.flights):
            self._retired.pop(engine)()
        if not flight.is_cut_short:
            self._dispatcher.land(run, amount, busy_seconds)
        self._dispatcher.dispatch()

    def _retire(self, engine: Engine) -> None:
        if engine is self._residence.engine:
            self._retired[engine] = self._residence.retire()
