"""Calls in both directions between the supervisor and one worker: JSON lines on a socket pair."""

import asyncio
import inspect
import itertools
import json
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from service import logs

Handlers = Mapping[str, Callable[..., Any]]  # Plain functions or coroutines.
_LONGEST_MESSAGE = 1 << 30


def notice(name: str, *arguments: Any) -> bytes:
    """A call whose answer nobody waits for."""
    return _encode([None, name, arguments])


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count()
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()

    @classmethod
    async def open(cls, end: socket.socket) -> "Channel":
        return cls(*await asyncio.open_connection(sock=end, limit=_LONGEST_MESSAGE))

    async def call(self, name: str, *arguments: Any) -> Any:
        """Return what the other side's handler does, or None if that side is gone."""
        if self._writer.is_closing():
            return None
        number = next(self._numbers)
        self._awaited[number] = asyncio.get_running_loop().create_future()
        self._send(_encode([number, name, arguments]))
        try:
            return await self._awaited[number]
        finally:
            del self._awaited[number]

    def tell(self, name: str, *arguments: Any) -> None:
        self._send(notice(name, *arguments))

    async def serve(self, handlers: Handlers) -> None:
        """Answer calls, several at once, until the other side is gone."""
        try:
            with suppress(ConnectionError):
                while (line := await self._reader.readline()).endswith(b"\n"):
                    self._receive(handlers, *json.loads(line))
        finally:
            self._writer.close()
            for number in self._awaited:
                self._resolve(number, None)

    def _receive(self, handlers: Handlers, number: int, name: str | None, content: Any) -> None:
        if name is None:
            self._resolve(number, content)
        else:
            task = asyncio.create_task(
                self._answer(number, name, partial(handlers[name], *content))
            )
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    def _resolve(self, number: int, result: Any) -> None:
        if (answer := self._awaited.get(number)) and not answer.done():
            answer.set_result(result)

    async def _answer(self, number: int | None, name: str, work: Callable[[], Any]) -> None:
        try:
            if inspect.isawaitable(result := work()):
                result = await result
        except Exception as error:
            result = None
            logs.bug(f"{name} failed", error)
        if number is not None:
            self._send(_encode([number, None, result]))

    def _send(self, line: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(line)


def _encode(message: list[Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"
