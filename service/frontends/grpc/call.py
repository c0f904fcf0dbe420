"""What every kind of call does: show its key, read, write and end."""

import asyncio
from collections.abc import Callable, Coroutine
from time import perf_counter
from typing import Any

from grpc import StatusCode

from engines.errors import DeviceLost
from service.errors import BadRequest, Unavailable
from service.frontends.connections import KEEP_ALIVE_SECONDS
from service.frontends.grpc.core import Metadata, Rpc
from service.frontends.grpc.statuses import Failure, explain
from service.frontends.grpc.transfers import Transfers
from service.frontends.keys import Keys
from service.frontends.server import Server
from service.limits import MIB

_SLOWEST_READER = MIB  # Bytes a second, beyond the time that an idle client is given.
# In a drain, gRPC closes a connection as soon as its last call has a status, which loses what the
# kernel has yet to send. So the status after a large message waits for a moment.
_LARGE_BYTES, _LINGER_SECONDS = 16 << 10, 0.5


class Frontend:
    """What all calls share."""

    def __init__(self, server: Server, on_device_lost: Callable[[DeviceLost], None]) -> None:
        settings = server.settings
        self.server, self.limits, self.on_device_lost = server, settings.limits, on_device_lost
        self.keys = Keys(settings.admin_key, settings.infer_key)
        self.budget = server.lifecycle.residents.budget
        self.transfers = Transfers(settings.limits, self.budget)
        self.calls: set[Call] = set()
        self.is_draining = False
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The loop alone would not keep the task alive."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task


class Call:
    """It works by callbacks, because an asyncio task would cost as much as a small model's run."""

    has_ended = False  # It has its status, or its client has left.
    _unsent: int | None = None  # The bytes of the write that is under way.
    _status: StatusCode | None = None  # To follow that write.

    def __init__(self, frontend: Frontend, rpc: Rpc) -> None:
        self.frontend, self.rpc, self.started = frontend, rpc, perf_counter()

    def begin(self) -> None:
        """The key is checked before any message is read."""
        self.frontend.calls.add(self)
        self.rpc.when_over(self._over)
        try:
            self.check_key(self.header("authorization"))
            self.read()
        except Exception as error:
            self.refuse(error)

    def check_key(self, authorization: bytes | None) -> None:
        self.frontend.keys.check_inference(authorization)

    def time_limit(self) -> tuple[float, str]:
        """For a message to arrive, and the flag that sets it."""
        return self.frontend.limits.body_seconds, "--body-timeout"

    def receive(self, message: bytes) -> None:
        raise NotImplementedError

    def receive_end(self) -> None:
        """The client will send no message, or no more."""
        self.end(*explain(BadRequest("The call has no message."), self.rpc.method))

    def after_write(self) -> None:
        """The last message is on its way, and another may be written."""

    def abandon(self) -> None:
        """The client has left, or its deadline has passed."""

    def drain(self) -> None:
        """The server is stopping. A call that would not end by itself has to end now."""

    def header(self, name: str) -> bytes | None:
        for key, value in self.rpc.metadata:
            if key == name:
                return str(value).encode()
        return None

    def read(self) -> None:
        self.frontend.transfers.begin_read(self, *self.time_limit())
        self.rpc.read(self._arrived)

    @property
    def is_writing(self) -> bool:
        return self._unsent is not None

    @property
    def is_last_write(self) -> bool:
        return True

    def write(self, message: bytes, status: StatusCode | None = None) -> None:
        """With a status, it is the last."""
        if not self.has_ended:
            self.has_ended, self._unsent = status is not None, len(message)
            seconds = KEEP_ALIVE_SECONDS + self._unsent / _SLOWEST_READER
            self.frontend.transfers.begin_write(self, self._unsent, seconds)
            if self._unsent >= _LARGE_BYTES:
                self._status, status = status, None
            self.rpc.write(self._written, message, status)

    def end(self, status: StatusCode, details: str = "", trailers: Metadata | None = None) -> None:
        if not self.has_ended:
            self.has_ended = True
            self.rpc.write(_nothing, None, status, details, trailers)

    def explain(self, error: Exception) -> Failure:
        if isinstance(error, DeviceLost):
            self.frontend.on_device_lost(error)
        return explain(error, self.rpc.method)

    def refuse(self, error: Exception) -> None:
        self.end(*self.explain(error))

    def cut_off(self) -> None:
        self.rpc.cancel(StatusCode.DEADLINE_EXCEEDED, "The client has stopped reading.")

    def _arrived(self, message: bytes | None) -> None:
        self.frontend.transfers.end_read(self)
        if self.has_ended:
            return
        try:
            if message is None:
                self.receive_end()
            else:
                self.receive(message)
        except Exception as error:
            self.refuse(error)

    def _written(self) -> None:
        self.frontend.transfers.end_write(self, self._unsent or 0)
        if self.frontend.is_draining and (self._unsent or 0) >= _LARGE_BYTES and self.is_last_write:
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._finish_write)
        else:
            self._finish_write()

    def _finish_write(self) -> None:
        self._unsent = None
        if self._status is not None:
            self.rpc.write(_nothing, None, self._status)
        elif not self.has_ended:
            self.after_write()

    def _over(self) -> None:
        self.frontend.calls.discard(self)
        if not self.has_ended:
            self.has_ended = True
            self.abandon()


def stopping() -> Unavailable:
    return Unavailable("The server is shutting down.")


def _nothing() -> None:
    pass
