"""Shares one amount of memory among loaded models, runs and unsent answers."""

import asyncio
import gc
from collections import Counter
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple, Protocol

import psutil

from engines.memory import give_back_memory
from service.errors import NoRoom
from service.limits import MIB, MemoryLimits
from service.serving.sizes import in_mib

# What must be called, on a thread, before the memory that was granted is really free.
Chores = list[Callable[[], None]]

_RETRY_SECONDS = 0.02  # A model falls idle without a word to the budget.
_TURN_SECONDS = 1  # A load waits this long for models to fall idle, and then they must give way.
_TIDY_SECONDS, _MOST_SECONDS_UNTRIMMED = 1, 15
_WORTH_TRIMMING = 16 * MIB


class Amount(NamedTuple):
    cpu: int = 0
    gpu: int = 0

    def plus(self, other: "Amount") -> "Amount":
        return Amount(self.cpu + other.cpu, self.gpu + other.gpu)

    def minus(self, other: "Amount") -> "Amount":
        return Amount(self.cpu - other.cpu, self.gpu - other.gpu)

    def fits(self, room: "Amount") -> bool:
        return self.cpu <= max(room.cpu, 0) and self.gpu <= max(room.gpu, 0)


class Tenant(Protocol):
    """A model in memory."""

    @property
    def size(self) -> Amount: ...

    @property
    def is_live(self) -> bool: ...

    @property
    def last_used(self) -> float: ...

    @property
    def is_idle(self) -> bool:
        """It has no request at any stage."""

    @property
    def is_running(self) -> bool: ...

    @property
    def is_starved(self) -> bool:
        """It runs nothing, because its requests find no room."""

    def evict(self, *, for_room: bool) -> Callable[[], None]:
        """Give up the engine and its share at once. The result closes the engine."""


class Budget:
    """Whoever finds no room asks again when memory comes back. Only the event loop calls it."""

    def __init__(self, total: Amount, limits: MemoryLimits) -> None:
        self.total, self.limits = total, limits
        self.models = self.runs = Amount()  # A load counts as a run.
        self.answers = 0
        self._tenants: dict[Tenant, Amount] = {}
        self._waiters: dict[Callable[[], None], None] = {}  # An ordered set.
        self._giving_way: Counter[Tenant] = Counter()  # To how many loads. They begin no run.
        self._retry: asyncio.Handle | None = None
        self._most_runs = 0  # Bytes, since the last trim. The allocator may have kept them.
        self._released = 0  # Bytes, in all since then.
        self._was_busy = False

    @property
    def free(self) -> Amount:
        return self.total.minus(self.models).minus(self.runs).minus(Amount(self.answers))

    @property
    def is_clogged(self) -> bool:
        """Clients that do not read must leave room for everyone else."""
        return 2 * self.answers > self.total.cpu

    def take(
        self, amount: Amount, run_of: Tenant | None = None, *, evict: bool = True
    ) -> Chores | None:
        """Reserve memory for a load or a run, or return None if there is no room now."""
        if run_of in self._giving_way:
            return None
        free, victims = self.free, []
        if not amount.fits(free):
            for tenant in self._evictable(amount, run_of) if evict else ():
                size = self._tenants[tenant]
                if amount.cpu > free.cpu or (size.gpu and amount.gpu > free.gpu):
                    victims.append(tenant)
                    if amount.fits(free := free.plus(size)):
                        break
            else:
                return None
        chores = [tenant.evict(for_room=True) for tenant in victims]
        kept = self._most_runs - self.runs.cpu
        if chores or (kept > _WORTH_TRIMMING and kept + amount.cpu > free.cpu):
            chores.append(give_back_memory)
            self._most_runs = 0
        self.runs, self._was_busy = self.runs.plus(amount), True
        self._most_runs = max(self._most_runs, self.runs.cpu)
        return chores

    async def take_when_free(self, amount: Amount) -> Chores:
        """Raises NoRoom after the time that a request may wait."""
        started = perf_counter()
        while (chores := self.take(amount)) is None:
            if (waited := perf_counter() - started) > self.limits.wait_seconds:
                raise self.no_room("Loading the model", amount)
            in_the_way = Counter(self._in_the_way(amount) if waited > _TURN_SECONDS else ())
            self._giving_way += in_the_way
            try:
                self.when_freed((freed := asyncio.Event()).set)
                await freed.wait()
                if in_the_way and (chores := self.take(amount)) is not None:
                    break
            finally:
                self._giving_way -= in_the_way
        return chores

    def give(self, amount: Amount) -> None:
        self.runs = self.runs.minus(amount)
        self._released += amount.cpu
        self._wake_soon()

    def hold_answer(self, size: int) -> None:
        """It exists already, so it cannot be refused."""
        self.answers += size

    def drop_answer(self, size: int) -> None:
        self.answers -= size
        self._released += size
        self._wake_soon()

    def move_in(self, tenant: Tenant) -> None:
        self._tenants[tenant] = tenant.size
        self.models = self.models.plus(tenant.size)

    def move_out(self, tenant: Tenant) -> None:
        self.models = self.models.minus(self._tenants.pop(tenant))

    def when_freed(self, ask_again: Callable[[], None]) -> None:
        """Call it once, when there may be more room. Those who have waited longest go first."""
        self._waiters[ask_again] = None
        if not self._retry:
            self._retry = asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._wake)

    def no_room(self, subject: str, amount: Amount) -> NoRoom:
        on_gpu = amount.gpu > max(self.free.gpu, 0)
        side, flag = (1, "--gpu-memory-budget") if on_gpu else (0, "--memory-budget")
        return NoRoom(
            f"{subject} needs {in_mib(amount[side])}, and has found no room for "
            f"{self.limits.wait_seconds:g} s (--memory-wait). Of {in_mib(self.total[side])} "
            f"({flag}), models have {in_mib(self.models[side])}, runs {in_mib(self.runs[side])} "
            f"and unread answers {in_mib(0 if on_gpu else self.answers)}. Try again soon."
        )

    async def keep_tidy(self) -> None:
        """Evict the old versions that nobody calls, and return freed memory to the system."""
        process, trimmed_at = psutil.Process(), perf_counter()
        floor = process.memory_info().rss
        while True:
            self._was_busy = False
            await asyncio.sleep(_TIDY_SECONDS)
            now, resident = perf_counter(), process.memory_info().rss
            since = now - self.limits.keep_seconds
            unused = [t for t in self._tenants if t.last_used < since and not t.is_live]
            chores = [tenant.evict(for_room=False) for tenant in unused if tenant.is_idle]
            # Under load, the next run would only take the same pages again.
            may_trim = not self._was_busy or now - trimmed_at > _MOST_SECONDS_UNTRIMMED
            floor = min(floor, resident)
            if chores or (may_trim and max(resident - floor, self._released) > _WORTH_TRIMMING):
                self._released = 0
                if not self._was_busy:
                    chores.append(_collect_cycles)
                await asyncio.to_thread(do_chores, [*chores, give_back_memory])
                floor, trimmed_at, self._most_runs = process.memory_info().rss, now, self.runs.cpu

    def _evictable(self, amount: Amount, run_of: Tenant | None) -> list[Tenant]:
        """Old versions first, and then the least recently used."""
        others = [tenant for tenant in self._tenants if tenant is not run_of]
        others.sort(key=lambda tenant: (tenant.is_live, tenant.last_used))
        idle, room = [], self.total
        for tenant in others:
            if tenant.is_idle or (tenant in self._giving_way and not tenant.is_running):
                idle.append(tenant)
            else:
                room = room.minus(self._tenants[tenant])
        if run_of is None or amount.fits(room.minus(run_of.size)):
            return idle
        # Models that all wait for room would wait for each other. Their requests stay queued.
        return idle + [tenant for tenant in others if tenant.is_starved and tenant not in idle]

    def _in_the_way(self, amount: Amount) -> list[Tenant]:
        """The models that have been in memory for longest, as many as leave room for a load."""
        room, chosen = self.free.plus(self.runs), []
        for tenant, size in self._tenants.items():
            if amount.cpu > room.cpu or (size.gpu and amount.gpu > room.gpu):
                chosen.append(tenant)
                room = room.plus(size)
        return chosen if amount.fits(room) else []

    def _wake_soon(self) -> None:
        if self._retry:
            self._retry.cancel()
            self._retry = asyncio.get_running_loop().call_soon(self._wake)

    def _wake(self) -> None:
        waiters, self._waiters, self._retry = self._waiters, {}, None
        for ask_again in waiters:
            ask_again()


def _collect_cycles() -> None:
    """An error's traceback can hold a request's body in a cycle."""
    gc.collect()


def do_chores(chores: Chores) -> None:
    while chores:
        chores.pop(0)()
