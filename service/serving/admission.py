"""Bounds the requests that one version holds, from their first byte to their answer."""

import asyncio

from engines.text import quote
from service.errors import QueueFull
from service.limits import MIB, RequestLimits
from service.serving.pace import SMOOTHING

# This many requests may wait however slow the model is, so a few busy clients are never refused.
_SHORT_QUEUE = 64


class Admission:
    def __init__(self, name: str, limits: RequestLimits, configured_size: int | None) -> None:
        self.requests = self.bytes = 0
        self.arriving = 0  # Requests whose body is on its way. They have no place yet.
        self.run_seconds = self._decode_seconds = 0.0  # What a request has lately cost.
        self._name, self._limits = name, limits
        self._most = configured_size or limits.queue_requests
        self._flag = "max_queue_size" if configured_size else "--max-queue"
        self._surely_fits = self._most if configured_size else min(_SHORT_QUEUE, self._most)
        self._emptied: asyncio.Event | None = None

    def is_long(self) -> bool:
        return 2 * self.requests >= self._surely_fits

    def expect(self, size: int) -> None:
        """Refuse a request before its body is read, if the queue will have no room for it.

        Other bodies that are on their way count too, but for no more requests than the queue has
        now. Otherwise stalled clients alone could fill it.
        """
        self._check(self.requests + min(self.arriving, self.requests), size)

    def hold(self, size: int, already_held: int) -> None:
        """Count a piece of a body. A request that is alone always has room."""
        if self.bytes > already_held and self.bytes + size > self._limits.queue_bytes:
            raise self._full_of_bytes()
        self.bytes += size

    def enter(self, size: int) -> None:
        self._check(self.requests, size)
        self.requests += 1
        self.bytes += size

    def leave(self) -> None:
        """Give up a place. The ticket gives back the bytes, which can outlast it."""
        self.requests -= 1
        if not self.requests:
            self._decode_seconds = 0
            if self._emptied:
                self._emptied.set()

    def note_decoding(self, seconds: float) -> None:
        known = self._decode_seconds or seconds
        self._decode_seconds = known + SMOOTHING * (seconds - known)

    async def emptied(self) -> None:
        if self.requests:
            self._emptied = self._emptied or asyncio.Event()
            await self._emptied.wait()

    def _check(self, requests: int, size: int) -> None:
        if requests >= self._surely_fits:
            if requests >= self._most:
                raise self._full(f"{self._most:,} requests ({self._flag})")
            seconds = self._limits.queue_seconds
            if requests * (self.run_seconds + self._decode_seconds) > seconds:
                raise self._full(f"over {seconds:g} s of work (--max-queue-wait)")
        if self.bytes and self.bytes + size > self._limits.queue_bytes:
            raise self._full_of_bytes()

    def _full_of_bytes(self) -> QueueFull:
        return self._full(f"{self._limits.queue_bytes // MIB:,} MiB (--max-queue-size)")

    def _full(self, limit: str) -> QueueFull:
        message = f"The queue of {quote(self._name)} is full, with {limit}. Try again soon."
        return QueueFull(message, self.is_long)
