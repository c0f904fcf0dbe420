"""One worker process: how the supervisor starts it, and where it begins."""

import asyncio
import os
import pickle
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass

import psutil

from engines import startup
from engines.errors import EngineError
from service import logs
from service.errors import CannotStart
from service.metrics.totals import Snapshot, Totals
from service.settings import Settings
from service.workers.channel import Channel, notice
from service.workers.team import Supervised

# It begins as the command does: with no collections, and no imports from the working folder.
_START = """
import gc, sys
gc.disable()
sys.path[:] = filter(None, sys.path)
from service.workers.member import main
main()
"""
_SNAPSHOT_SECONDS = 3


@dataclass(frozen=True)
class _Orders:
    settings: Settings
    index: int
    replaces: bool
    grpc_address: str | None
    supervisor: int
    listener: int
    channel: int


class Member:
    """The supervisor's view of a worker."""

    def __init__(
        self, index: int, process: asyncio.subprocess.Process, channel: Channel, *, accepts: bool
    ) -> None:
        self.index, self.channel, self._process = index, channel, process
        self.accepts = accepts  # Whether it may have clients.
        self.totals: Totals = {}  # The last that it reported.
        self.refusal: str | None = None  # Why it could not start.
        self.announced = False
        # asyncio's own send_signal() reaps a child that has ended, and its watcher then finds none.
        self._addressee: psutil.Process | None = None
        with suppress(psutil.NoSuchProcess):
            self._addressee = psutil.Process(process.pid)  # It cannot name a successor.

    @classmethod
    async def start(
        cls,
        settings: Settings,
        index: int,
        listener: socket.socket,
        grpc_address: str | None,
        *,
        replaces: bool,
    ) -> "Member":
        ours, theirs = socket.socketpair()
        with listener, theirs:
            inherited = listener.fileno(), theirs.fileno()
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-c", _START),
                stdin=asyncio.subprocess.PIPE,
                pass_fds=inherited,
                start_new_session=True,  # Ctrl-C is for the supervisor, which passes it on.
            )
        assert process.stdin
        process.stdin.write(
            pickle.dumps(_Orders(settings, index, replaces, grpc_address, os.getpid(), *inherited))
        )
        process.stdin.close()
        return cls(index, process, await Channel.open(ours), accepts=not replaces)

    async def snapshot(self) -> Snapshot | None:
        """Return None if it is starting, stuck or dead."""
        if self.announced:
            with suppress(asyncio.TimeoutError):
                return await asyncio.wait_for(self._snapshot(), _SNAPSHOT_SECONDS)
        return None

    async def _snapshot(self) -> Snapshot | None:
        snapshot: Snapshot | None = await self.channel.call("snapshot")
        if snapshot:
            self.totals = snapshot["totals"]
        return snapshot

    def signal(self, number: int) -> None:
        with suppress(psutil.NoSuchProcess):
            if self._addressee:
                self._addressee.send_signal(number)

    async def wait(self) -> int:
        return await self._process.wait()


def main() -> None:
    orders: _Orders = pickle.load(sys.stdin.buffer)
    startup.die_with(orders.supervisor)
    logs.configure(orders.settings.log_level, worker=orders.index)
    listener, channel = socket.socket(fileno=orders.listener), socket.socket(fileno=orders.channel)
    for inherited in listener, channel:
        inherited.set_inheritable(False)
    team = Supervised(channel, leads=orders.index == 0, replaces=orders.replaces)

    from service.workers import process

    try:
        process.run(orders.settings, listener, orders.grpc_address, team)
    except (CannotStart, EngineError, OSError) as error:
        channel.sendall(notice("refuse", str(error)))
        sys.exit(2)
