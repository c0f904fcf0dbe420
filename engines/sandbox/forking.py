"""Gets children from the fork server, and starts that whenever it is not running."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from engines.sandbox.forkserver import Request
from engines.startup import environment_without_keys

IDLE_SECONDS = 20.0
_START_SECONDS = 120
_LONGEST_MESSAGE = 1 << 30

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class ForkServerDied(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Child:
    def __init__(self, pid: int, talk: _Streams, fate: _Streams, server: "_ForkServer") -> None:
        self.stdout, self.stdin = talk
        self._fate, self._server = fate, server
        self._process: psutil.Process | None = None
        with suppress(psutil.Error):
            self._process = psutil.Process(pid)  # Unlike a bare id, it cannot name a successor.
        self._status = asyncio.ensure_future(self._learn_status())

    def memory_bytes(self) -> int:
        with suppress(psutil.Error):
            return self._process.memory_info().rss if self._process else 0
        return 0

    async def wait(self) -> int:
        """Return the exit status, or the negated number of the signal that ended it."""
        return await asyncio.shield(self._status)

    async def stop(self) -> None:
        with suppress(psutil.Error):
            if self._process:
                self._process.kill()
        self.stdin.transport.abort()
        await self.wait()

    async def _learn_status(self) -> int:
        try:
            if line := await self._fate[0].readline():
                return int(line)
            await self._server.wait()  # So that the next request starts another.
            return -signal.SIGKILL  # Children die with the fork server.
        finally:
            self._fate[1].close()


class _ForkServer:
    def __init__(self, folder: Path, stderr: Path) -> None:
        self._requests, theirs = socket.socketpair()
        with theirs, stderr.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "engines.sandbox.forkserver", str(IDLE_SECONDS)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd=folder,
                env=environment_without_keys(),
                start_new_session=True,  # Ctrl-C is for the parent, which then ends the children.
            )
        threading.Thread(target=self._process.wait, name="fork-server", daemon=True).start()

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    async def wait(self) -> int:
        return await asyncio.to_thread(self._process.wait)

    async def fork(self, folder: Path, stderr: Path) -> Child | None:
        """Return None if the fork server has ended instead."""
        with ExitStack() as unless_forked:
            talk, fate = map(unless_forked.enter_context, self._ask(folder, stderr))
            talking = await asyncio.open_connection(sock=talk, limit=_LONGEST_MESSAGE)
            unless_forked.callback(talking[1].transport.abort)
            told = await asyncio.open_connection(sock=fate)
            unless_forked.callback(told[1].transport.abort)
            try:
                line = await asyncio.wait_for(told[0].readline(), _START_SECONDS)
            except asyncio.TimeoutError:
                self._process.kill()
                return None
            if not line:
                return None
            if (pid := int(line)) < 0:
                raise OSError(-pid, os.strerror(-pid))
            unless_forked.pop_all()
            return Child(pid, talking, told, self)

    def _ask(self, folder: Path, stderr: Path) -> tuple[socket.socket, socket.socket]:
        (talk, their_talk), (fate, their_fate) = socket.socketpair(), socket.socketpair()
        with their_talk, their_fate, stderr.open("ab") as log, ExitStack() as closing:
            directory = os.open(folder, os.O_RDONLY)
            closing.callback(os.close, directory)
            request = Request(their_talk.fileno(), log.fileno(), directory, their_fate.fileno())
            with suppress(ConnectionError):  # Then `fate` ends with no line.
                socket.send_fds(self._requests, [b"?"], request)
        return talk, fate

    def close(self) -> None:
        self._requests.close()


_server: _ForkServer | None = None


def ensure_fork_server(folder: Path, stderr: Path) -> _ForkServer:
    """Its imports take half a second, which whoever expects to need a child can spend otherwise."""
    global _server
    if not (_server and _server.is_running):
        if _server:
            _server.close()
        _server = _ForkServer(folder, stderr)
    return _server


async def fork(folder: Path, stderr: Path) -> Child:
    """Start a child that works in `folder`. Raises ForkServerDied."""
    while True:
        server = ensure_fork_server(folder, stderr)
        if child := await server.fork(folder, stderr):
            return child
        if status := await server.wait():  # With 0, it had just left for lack of work.
            raise ForkServerDied(status)
