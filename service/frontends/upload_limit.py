"""Counts the uploads and checks that are under way, for --max-uploads."""

from collections.abc import Iterator
from contextlib import contextmanager

from service.errors import QueueFull


class UploadLimit:
    def __init__(self, most: int) -> None:
        self._most, self._taken = most, 0

    @contextmanager
    def slot(self) -> Iterator[None]:
        """Nobody waits for a slot: the client can keep its file at less cost than the server."""
        if self._taken >= self._most:
            raise QueueFull(
                f"The server is at its limit of {self._most} uploads and checks at once "
                f"(--max-uploads); try again shortly."
            )
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1
