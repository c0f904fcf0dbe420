"""Starts the workers, replaces those that die, and passes between them what they must share.

It never sees a request, and loads neither a model nor CUDA.
"""

import asyncio
import logging
import signal
import socket
import sys
import time
from contextlib import suppress
from functools import partial

from service import logs
from service.errors import CannotStart
from service.listening import SharedPort
from service.metrics.totals import Snapshot, Totals, add_up
from service.settings import Settings
from service.workers.member import Member
from service.workers.team import EXIT_DEVICE_LOST, LAST_ANSWERS_SECONDS

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_SOUND_SECONDS = 60  # A worker that has lived so long is no longer part of a loop of crashes.
_STOP_SECONDS = 28  # More than a worker's drain, and less than Kubernetes's grace by default.


def supervise(settings: Settings, port: SharedPort, grpc_address: str | None) -> None:
    """Run until a signal. Raises CannotStart."""
    if status := asyncio.run(_Supervisor(settings, port, grpc_address).run()):
        sys.exit(status)


class _Supervisor:
    def __init__(self, settings: Settings, port: SharedPort, grpc_address: str | None) -> None:
        self._settings, self._port, self._grpc_address = settings, port, grpc_address
        self._members: set[Member] = set()
        self._of_the_dead: Totals = {}
        self._unannounced = set(range(settings.workers))
        self._unready = set(range(settings.workers))
        self._ready, self._stopping = asyncio.Event(), asyncio.Event()
        self._refusal: str | None = None
        self._status = 0

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        for number in signal.SIGINT, signal.SIGTERM:
            loop.add_signal_handler(number, self._stop, number)
        listeners = [self._port.open(listening=True) for _ in range(self._settings.workers)]
        await asyncio.gather(*(self._keep(*place) for place in enumerate(listeners)))
        if self._refusal:
            raise CannotStart(self._refusal)
        return self._status

    async def _keep(self, index: int, first: socket.socket) -> None:
        """Keep one place filled, with longer pauses the more often its workers die."""
        listener: socket.socket | None = first
        pause = _FIRST_PAUSE
        while not self._stopping.is_set():
            started = time.monotonic()
            cause = await self._live(index, listener)
            if self._stopping.is_set():
                return
            if index in self._unannounced:  # It never got as far as a model, nor would the next.
                self._refusal = cause
                self._stop(signal.SIGTERM)
                return
            if time.monotonic() - started > _SOUND_SECONDS:
                pause = _FIRST_PAUSE
            logs.event("worker died", logging.ERROR, worker=index, cause=cause, pause=pause)
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)
            listener, pause = None, min(pause * 2, _LONGEST_PAUSE)

    async def _live(self, index: int, listener: socket.socket | None) -> str:
        """Run one worker, and return why it ended."""
        try:
            own = listener or self._port.open(listening=False)
            member = await Member.start(
                self._settings, index, own, self._grpc_address, replaces=listener is None
            )
        except OSError as error:
            return f"Cannot start a worker: {error.strerror}."
        self._members.add(member)
        if self._stopping.is_set():
            member.signal(signal.SIGKILL)
        calls = self._announce, self._refuse, self._all_ready, self._spread, self._lost_device
        handlers = {call.__name__[1:]: partial(call, member) for call in calls}
        await member.channel.serve({"gather": self._gather, **handlers})
        status = await member.wait()
        self._members.remove(member)
        self._of_the_dead = add_up([self._of_the_dead, member.totals, {"restarts": 1}])
        if status < 0:
            return f"A worker was ended by a signal ({signal.strsignal(-status)})."
        return member.refusal or f"A worker exited with status {status}."

    def _stop(self, number: int) -> None:
        """As in a single process, a second Ctrl-C cuts the drain short."""
        self._stopping.set()
        for member in self._members:
            member.signal(number if member.announced and member.accepts else signal.SIGKILL)
        asyncio.get_running_loop().call_later(_STOP_SECONDS, self._kill)

    def _kill(self) -> None:
        for member in self._members:
            member.signal(signal.SIGKILL)

    def _announce(self, member: Member, banner: str) -> None:
        member.announced = True
        if self._unannounced == {member.index}:
            print(banner, flush=True)
        self._unannounced.discard(member.index)

    def _refuse(self, member: Member, reason: str) -> None:
        member.refusal = reason

    async def _all_ready(self, member: Member) -> None:
        self._unready.discard(member.index)
        if not self._unready:
            self._ready.set()
        await self._ready.wait()
        member.accepts = True

    async def _spread(self, member: Member, name: str, numbers: list[int]) -> None:
        others = self._members - {member}
        await asyncio.gather(*(other.channel.call("catch_up", name, numbers) for other in others))

    async def _gather(self) -> Snapshot:
        """Every total that is ever reported passes here, so none is lost when its worker dies."""
        answers = await asyncio.gather(*(member.snapshot() for member in self._members))
        totals = add_up([self._of_the_dead, *(member.totals for member in self._members)])
        levels = [level for answer in answers if answer for level in answer["levels"]]
        return {"totals": totals, "levels": levels}

    def _lost_device(self, _: Member, error: str) -> None:
        self._status = EXIT_DEVICE_LOST
        self._stopping.set()
        for member in self._members:
            member.channel.tell("end_for_good", error)
        asyncio.get_running_loop().call_later(2 * LAST_ANSWERS_SECONDS, self._kill)
