"""What a serving process needs of the other workers, and what they need of it."""

import asyncio
import os
import socket
from typing import Protocol

from service.metrics.totals import Snapshot
from service.workers.channel import Channel

EXIT_DEVICE_LOST = 70
LAST_ANSWERS_SECONDS = 1  # From the loss of the device to the exit.


class Teammate(Protocol):
    def snapshot(self) -> Snapshot: ...

    async def catch_up(self, name: str, numbers: list[int]) -> None: ...

    def end_for_good(self, error: str) -> None: ...


class Alone:
    """The only worker, which has no supervisor."""

    leads = True  # Does what one worker does for all.
    replaces = False  # Takes no connection until it is ready, as the others are serving.

    async def join(self, me: Teammate) -> None:
        self._me = me

    def announce(self, banner: str) -> None:
        print(banner, flush=True)

    async def all_ready(self) -> None:
        """Report that this worker is ready, and return once all are."""

    async def spread(self, name: str, numbers: list[int]) -> None:
        """Return once a change to a model is in effect in every worker."""

    async def gather(self) -> Snapshot:
        return self._me.snapshot()

    def report_lost_device(self, error: str) -> None:
        """End the other workers too."""


class Supervised(Alone):
    def __init__(self, end: socket.socket, *, leads: bool, replaces: bool) -> None:
        self._end, self.leads, self.replaces = end, leads, replaces

    async def join(self, me: Teammate) -> None:
        self._channel = await Channel.open(self._end)
        self._serving = asyncio.create_task(self._serve(me))

    def announce(self, banner: str) -> None:
        self._channel.tell("announce", banner)

    async def all_ready(self) -> None:
        await self._channel.call("all_ready")

    async def spread(self, name: str, numbers: list[int]) -> None:
        await self._channel.call("spread", name, numbers)

    async def gather(self) -> Snapshot:
        snapshot: Snapshot = await self._channel.call("gather")
        return snapshot

    def report_lost_device(self, error: str) -> None:
        self._channel.tell("lost_device", error)

    async def _serve(self, me: Teammate) -> None:
        await self._channel.serve(
            {"snapshot": me.snapshot, "catch_up": me.catch_up, "end_for_good": me.end_for_good}
        )
        os._exit(1)  # The supervisor was killed.
