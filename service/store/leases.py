"""Objects that count only while their writer keeps renewing them."""

import threading
import time
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress

from service.errors import StoreDown
from service.store.s3 import Objects, Stored
from service.store.storage import Entry

LEASE_SECONDS = 15.0
CLAIM_SECONDS = 300.0
_BEAT_SECONDS = 3.0


class Lease:
    """A lock. Its first line names its holder, and the others say what it is for."""

    def __init__(self, objects: Objects, key: str, subjects: Collection[str] = ()) -> None:
        self._objects, self._key, self._subjects = objects, key, subjects
        self._holder, self._token = uuid.uuid4().hex, ""
        self._renewed = -LEASE_SECONDS
        self._mutex, self._released = threading.Lock(), threading.Event()

    @property
    def is_fresh(self) -> bool:
        """Whether there is time for another request before anyone could take it over."""
        return bool(self._token) and time.monotonic() - self._renewed < LEASE_SECONDS / 2

    def acquire(self) -> bool:
        with self._mutex:
            if self._released.is_set():
                return False
            found = self._objects.get(self._key)
            if found and is_running(found.entry) and not self._is_ours(found):
                return False
            if not self._write(found.entry.token if found else None):
                return False
        _beat(self._renew, self._released)
        return True

    def release(self) -> None:
        """In an outage the lease is left to run out."""
        self._released.set()
        with self._mutex, suppress(StoreDown):
            was_held, self._token = self._token, ""
            if was_held and self._is_ours(self._objects.get(self._key)):
                self._objects.delete(self._key)

    def _renew(self) -> None:
        with self._mutex:
            if self._token and not self._write(self._token):
                # Either it was taken over, or an earlier write got through and its answer did not.
                found = self._objects.get(self._key)
                self._token = found.entry.token if found and self._is_ours(found) else ""

    def _write(self, token: str | None) -> bool:
        began = time.monotonic()
        content = _lines(f"{self._holder} {began}", self._subjects)  # Each write has a new token.
        if written := self._objects.swap(self._key, content, token):
            self._token, self._renewed = written, began
        return bool(written)

    def _is_ours(self, found: Stored | None) -> bool:
        return found is not None and found.content.startswith(self._holder.encode())


class Claims:
    """`pins/PROCESS`: what this process has claimed, for other machines to see."""

    def __init__(self, objects: Objects, current: Callable[[], set[str]]) -> None:
        self._objects, self._current, self._key = objects, current, f"pins/{uuid.uuid4().hex}"
        self._published: set[str] = set()
        self._due = 0.0
        self._mutex, self._closed = threading.Lock(), threading.Event()
        _beat(self.publish, self._closed)

    def publish(self) -> None:
        """Writes to the bucket only if the claims have changed, or are due to be renewed."""
        with self._mutex:
            names = set() if self._closed.is_set() else self._current()
            if names == self._published and not (names and time.monotonic() > self._due):
                return
            self._published = {"unknown"}  # A write that fails may still have happened.
            if names:
                self._objects.put(self._key, _lines(self._key, names))
            else:
                self._objects.delete(self._key)
            self._published, self._due = names, time.monotonic() + CLAIM_SECONDS / 10

    def of_everyone(self) -> set[str]:
        """Also removes the claims of processes that have stopped renewing them."""
        names = set()
        for key, entry in self._objects.listing("pins").items():
            if entry.age > CLAIM_SECONDS:
                self._objects.delete(key)
            elif key != self._key and (found := self._objects.get(key)):
                names |= subjects_of(found)
        return names

    def close(self) -> None:
        self._closed.set()
        with suppress(StoreDown):
            self.publish()


def is_running(lease: Entry) -> bool:
    return lease.age <= LEASE_SECONDS


def subjects_of(found: Stored) -> set[str]:
    return set(found.content.decode(errors="replace").splitlines()[1:])


def _lines(first: str, others: Collection[str]) -> bytes:
    return "\n".join([first, *sorted(others)]).encode()


def _beat(renew: Callable[[], None], stop: threading.Event) -> None:
    """On a thread of its own, so that neither a busy event loop nor a full pool delays it."""

    def run() -> None:
        while not stop.wait(_BEAT_SECONDS):
            with suppress(StoreDown):
                renew()

    threading.Thread(target=run, name="heartbeat", daemon=True).start()
