"""Bounds the time and the memory of the messages that are on their way."""

import asyncio
import math
from time import perf_counter
from typing import Protocol

import psutil

from service.errors import NoRoom, ServiceError, TooSlow
from service.limits import RequestLimits
from service.serving.budget import Budget

_TICK_SECONDS = 0.05


class Party(Protocol):
    def refuse(self, error: ServiceError) -> None: ...

    def cut_off(self) -> None: ...


class Transfers:
    """One slow timer costs less than one for each message.

    gRPC tells neither the size of a message nor its model until it is whole, so no queue can count
    it. What does show is the process's growth. Arriving messages may take what the budget has free
    and what a queue may hold, and beyond that those that have been arriving all along are refused.
    """

    def __init__(self, limits: RequestLimits, budget: Budget) -> None:
        self._budget, self._process = budget, psutil.Process()
        self._allowance = max(limits.queue_bytes, 2 * limits.request_bytes)
        self._reads: dict[Party, tuple[float, float, str]] = {}  # Since when, how long, which flag.
        self._writes: dict[Party, float] = {}  # Until when.
        self._bytes_before: dict[Party, int] = {}  # Unexplained, when a read was first seen.
        self._is_ticking = False

    def begin_read(self, party: Party, seconds: float = math.inf, flag: str = "") -> None:
        self._reads[party] = perf_counter(), seconds, flag
        if not self._is_ticking:
            self._wind()

    def end_read(self, party: Party) -> None:
        self._reads.pop(party, None)
        self._bytes_before.pop(party, None)

    def begin_write(self, party: Party, size: int, seconds: float) -> None:
        self._writes[party] = perf_counter() + seconds
        self._budget.hold_answer(size)
        if not self._is_ticking:
            self._wind()

    def end_write(self, party: Party, size: int) -> None:
        self._writes.pop(party, None)
        self._budget.drop_answer(size)

    def _wind(self) -> None:
        self._is_ticking = True
        asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._is_ticking, now = False, perf_counter()
        if self._reads or self._writes:
            self._wind()
        for party in [party for party, until in self._writes.items() if now > until]:
            del self._writes[party]
            party.cut_off()
        if self._reads:
            self._check_reads(now)

    def _check_reads(self, now: float) -> None:
        free = self._budget.free.cpu
        unexplained = self._process.memory_info().rss - (self._budget.total.cpu - free)
        room = max(free, 0) + self._allowance
        for party, (started, seconds, flag) in list(self._reads.items()):
            error: ServiceError
            if now - started > seconds:
                error = TooSlow(f"The request took over {seconds:g} s to arrive ({flag}).")
            elif unexplained - self._bytes_before.setdefault(party, unexplained) > room:
                error = NoRoom(
                    "The requests that are arriving take more memory than the server has for them "
                    "(--memory-budget, --max-queue-size). Try again soon."
                )
            else:
                continue
            self.end_read(party)
            party.refuse(error)
