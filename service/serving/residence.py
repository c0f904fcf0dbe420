"""One engine's comings and goings: it is loaded when it is asked for, and evicted for room."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Protocol

from engines.backends.base import Engine, Traits
from engines.memory import give_back_memory
from service import logs
from service.metrics.traffic import Traffic
from service.serving.budget import Amount, Budget, Chores, do_chores

# A model that is needed again this soon after it had to make room does not really have any.
_THRASHING_SECONDS = 60


class Supplier(Protocol):
    """Where an engine comes from."""

    @property
    def traits(self) -> Traits: ...

    @property
    def size(self) -> Amount:
        """What the engine will keep once it is open."""

    @property
    def is_live(self) -> bool:
        """Whether it answers the requests that name no version."""

    @property
    def is_capped(self) -> bool:
        """Whether its runs obey `memory_cap`."""

    async def open(self) -> Engine: ...

    def give_up_on_run(self, *, is_overdue: bool) -> bool:
        """A run does not stop. Return whether to leave it behind, and go on with a new engine."""


class Occupant(Protocol):
    """Whoever runs the engine."""

    last_used: float

    @property
    def is_idle(self) -> bool: ...

    @property
    def is_running(self) -> bool: ...

    @property
    def is_starved(self) -> bool: ...


class Residence:
    def __init__(
        self, supplier: Supplier, budget: Budget, traffic: Traffic, user: Occupant
    ) -> None:
        self.engine: Engine | None = None
        self.size = supplier.size
        self._supplier, self._budget, self._traffic, self._user = supplier, budget, traffic, user
        self._loading: asyncio.Task[None] | None = None
        self._displaced_at = -float("inf")

    @property
    def is_live(self) -> bool:
        return self._supplier.is_live

    @property
    def last_used(self) -> float:
        return self._user.last_used

    @property
    def is_idle(self) -> bool:
        return self._user.is_idle

    @property
    def is_running(self) -> bool:
        return self._user.is_running

    @property
    def is_starved(self) -> bool:
        return self._user.is_starved

    def load(self) -> asyncio.Task[None]:
        """One load, however many ask for it. It waits for room."""
        if self._loading is None or self._loading.done():
            self._loading = asyncio.create_task(self._load(None))
        return self._loading

    async def load_if_room(self, *, evict: bool) -> None:
        if (chores := self._budget.take(self._while_loading, evict=evict)) is not None:
            await self._load(chores)

    def evict(self, *, for_room: bool) -> Callable[[], None]:
        self._traffic.evictions["room" if for_room else "unused"] += 1
        if for_room:
            self._displaced_at = perf_counter()
        return self._vacate()

    def retire(self) -> Callable[[], None]:
        """Let a new engine take this one's place. Call the result once its last run has ended."""
        close, size, budget = self._vacate(), self.size, self._budget
        budget.runs = budget.runs.plus(size)

        def finish() -> None:
            closing = asyncio.get_running_loop().run_in_executor(
                None, do_chores, [close, give_back_memory]
            )
            closing.add_done_callback(lambda _: budget.give(size))

        return finish

    async def close(self) -> None:
        """No run may be in flight."""
        if self._loading and self._loading.cancel():
            await asyncio.wait([self._loading])
        if self.engine:
            await asyncio.to_thread(do_chores, [self._vacate(), give_back_memory])

    @property
    def _while_loading(self) -> Amount:
        """A runtime reads the weights, and then lays them out anew."""
        size = self._supplier.size
        spare = max(self._budget.total.cpu - size.cpu, 0) // 2
        return size.plus(Amount(min(size.cpu + size.gpu, spare)))

    async def _load(self, chores: Chores | None) -> None:
        amount, size, traffic = self._while_loading, self._supplier.size, self._traffic
        if chores is None:
            chores = await self._budget.take_when_free(amount)
        started = perf_counter()
        try:
            if chores:
                await asyncio.shield(asyncio.to_thread(do_chores, chores))
            self.engine, self.size = await self._supplier.open(), size
        finally:
            self._budget.give(amount)
        self._budget.move_in(self)
        self._user.last_used = now = perf_counter()
        traffic.loads += 1
        traffic.load_seconds += now - started
        traffic.early_reloads += started - self._displaced_at < _THRASHING_SECONDS

    def _vacate(self) -> Callable[[], None]:
        assert self.engine
        engine, self.engine = self.engine, None
        self._budget.move_out(self)
        return partial(_close, engine)


def _close(engine: Engine) -> None:
    """It may run ahead of another model's work, which a failure must not touch."""
    try:
        engine.close()
    except Exception as error:
        logs.bug("unloading failed", error)
