"""What a store needs of the place that holds it, be that a folder or a bucket."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AbstractContextManager, asynccontextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from engines.records.files import sha256_of
from engines.text import quote
from service.errors import CannotStart
from service.store.disk import Disk

FORMAT = 1
MARKER = "format.json"


class Entry(NamedTuple):
    token: str  # Changes when the content does.
    age: float  # Seconds since it was written, by the store's own clock.


class Lock(Protocol):
    def acquire(self) -> bool:
        """Try once. A lock that was released is never taken again."""

    def release(self) -> None:
        """Safe from any thread, and whether or not the lock is held."""


class Storage(ABC):
    """Small records under keys, and blobs under their hashes, shared by any number of processes.

    Each write is whole or absent, and durable when it returns. Only `blob`, `scratch` and `hold`
    may be called on the event loop: the rest may wait for a network, and raise StoreDown.
    """

    _POLL_SECONDS = 0.1

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self.root = disk.root  # Local, and it outlives the process: the store, or its cache.

    def close(self) -> None:
        self._disk.close()

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def create(self, key: str, content: bytes) -> bool:
        """Write a record unless it exists, and say whether this call wrote it."""

    @abstractmethod
    def replace(self, key: str, content: bytes) -> None: ...

    @abstractmethod
    def remove(self, key: str) -> None: ...

    @abstractmethod
    def listing(self, prefix: str) -> dict[str, Entry]:
        """Everything below a prefix such as `models`, at any depth, by its whole key.

        What cannot be looked at has a slash at the end of its key.
        """

    def blob(self, digest: str) -> Path:
        """Where a blob lies on this machine, once `is_intact` has said so or it has been added."""
        return self._disk.blob(digest)

    def is_intact(self, digest: str) -> bool:
        """Bring a blob to this machine if need be, and say whether it matches its hash."""
        return self._disk.is_intact(digest)

    def add_blob(self, path: Path, digest: str | None = None) -> str:
        """Move a scratch file into the store, claimed. It replaces its twin, which mends that."""
        digest = digest or sha256_of(path)
        self.claim(digest, path.parent)
        self._send(path, digest)
        self._disk.take(path, digest)
        return digest

    def scratch(self) -> AbstractContextManager[Path]:
        """An empty local folder, removed afterwards."""
        return self._disk.scratch()

    def claim(self, name: str, scratch: Path | None = None) -> None:
        """Keep a blob, or the outcomes of a source or a host, while the scratch folder lasts.

        With no folder, it lasts as long as this process.
        """
        self._disk.claim(name, scratch)

    def claimed(self) -> set[str]:
        """What any process has claimed."""
        return self._disk.claimed()

    @asynccontextmanager
    async def hold(self, name: str) -> AsyncIterator[None]:
        """Wait for a lock that all processes respect, and that dies with its holder."""
        lock = self._lock(name)
        try:
            with self._disk.writing():
                while not await asyncio.to_thread(lock.acquire):
                    await asyncio.sleep(self._POLL_SECONDS)
            yield
        finally:
            await asyncio.shield(asyncio.to_thread(lock.release))

    @abstractmethod
    def sweep(self) -> None:
        """Remove what processes that have died left behind."""

    @abstractmethod
    def condemn(self, keys: Collection[str]) -> AbstractContextManager[Callable[[], bool]]:
        """Make new claims on these wait. The block gets a function that says if they still do."""

    @abstractmethod
    def trim_cache(self, needed: Collection[str], grace_seconds: float) -> None:
        """Remove the local copies of all other blobs."""

    @abstractmethod
    def _send(self, path: Path, digest: str) -> None:
        """Put a blob where other machines find it."""

    @abstractmethod
    def _lock(self, name: str) -> Lock: ...


def marker() -> bytes:
    return json.dumps({"format": FORMAT}).encode()


def check_format(content: bytes, location: object) -> None:
    try:
        found = json.loads(content)["format"]
    except (ValueError, KeyError, TypeError):
        found = "unknown"
    if found != FORMAT:
        raise CannotStart(
            f"The store {quote(location)} has format {found}, but this release reads format "
            f"{FORMAT}; use the release that wrote it, or a later one."
        )
