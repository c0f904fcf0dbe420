"""A store in an S3-compatible bucket, with a local cache of its blobs."""

import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from engines.records.files import sha256_of
from engines.text import quote
from service.errors import CannotStart, StoreDown
from service.store.disk import Disk, lock_name
from service.store.leases import Claims, Lease, is_running, subjects_of
from service.store.s3 import Objects
from service.store.storage import (
    MARKER,
    Entry,
    Lock,
    Storage,
    check_format,
    marker,
)

_COLLECTION = "locks/collection"


class Bucket(Storage):
    _POLL_SECONDS = 0.5

    def __init__(self, bucket: str, prefix: str, cache: Path) -> None:
        try:
            self._objects = Objects(bucket, prefix)
            self._claim_prefix()
            self._check_conditional_writes()
            self._objects.unfinished_uploads("blobs")  # If this is denied, collection never runs.
        except StoreDown as error:
            raise CannotStart(str(error)) from None
        except ValueError as error:  # Such as an endpoint that is no URL.
            raise CannotStart(f"The AWS settings are wrong: {str(error).rstrip('.')}.") from None
        try:
            # A folder for each store, so that trimming touches neither others' copies nor files.
            super().__init__(Disk(cache.absolute() / f"{bucket}-{lock_name(prefix)}"))
        except OSError as error:
            raise CannotStart(
                f"Cannot use {quote(cache)} as the cache (--cache): {error.strerror}."
            ) from None
        self._claims = Claims(self._objects, self._disk.own_claims)

    def close(self) -> None:
        self._claims.close()
        super().close()

    def read(self, key: str) -> bytes | None:
        found = self._objects.get(key)
        return found.content if found else None

    def create(self, key: str, content: bytes) -> bool:
        return self._objects.swap(key, content, None) is not None

    def replace(self, key: str, content: bytes) -> None:
        self._objects.put(key, content)

    def remove(self, key: str) -> None:
        self._objects.delete(key)

    def listing(self, prefix: str) -> dict[str, Entry]:
        return self._objects.listing(prefix)

    def is_intact(self, digest: str) -> bool:
        if self._disk.is_intact(digest):
            return True
        lock = self._disk.lock(f"download {digest}")  # Of those who share the cache, one fetches.
        try:
            while not lock.acquire():
                time.sleep(0.05)
            return self._disk.is_intact(digest) or self._download(digest)
        finally:
            lock.release()

    def claim(self, name: str, scratch: Path | None = None) -> None:
        """Publish, then look; a collection does the same, so one of the two sees the other."""
        super().claim(name, scratch)
        self._claims.publish()
        while self._is_condemned(name):
            time.sleep(self._POLL_SECONDS)

    def claimed(self) -> set[str]:
        return super().claimed() | self._claims.of_everyone()

    def sweep(self) -> None:
        self._disk.sweep()
        for key, entry in self._objects.listing("locks").items():
            if not is_running(entry):
                with self._trying(key):  # Taken first, so that nobody else has it when it goes.
                    pass
        if uploads := self._objects.unfinished_uploads("blobs"):
            claimed = self.claimed()  # After the listing, as an upload is claimed before it begins.
            for key, upload_id in uploads:
                if key.removeprefix("blobs/") not in claimed:
                    self._objects.abort_upload(key, upload_id)

    @contextmanager
    def condemn(self, keys: Collection[str]) -> Iterator[Callable[[], bool]]:
        with self._trying(_COLLECTION, keys) as lease:
            yield lambda: lease.is_fresh

    def trim_cache(self, needed: Collection[str], grace_seconds: float) -> None:
        with self._disk.guard("blobs"):
            kept = self._disk.claimed().union(needed)
            for path in self._disk.blobs.glob("*"):
                with suppress(FileNotFoundError):
                    if path.name not in kept and time.time() - path.stat().st_mtime > grace_seconds:
                        path.unlink()

    def _send(self, path: Path, digest: str) -> None:
        self._objects.upload(f"blobs/{digest}", path)

    def _lock(self, name: str) -> Lock:
        return Lease(self._objects, f"locks/{lock_name(name)}")

    @contextmanager
    def _trying(self, key: str, subjects: Collection[str] = ()) -> Iterator[Lease]:
        lease = Lease(self._objects, key, subjects)
        try:
            lease.acquire()
            yield lease
        finally:
            lease.release()

    def _download(self, digest: str) -> bool:
        with self.scratch() as scratch:
            path = scratch / "download"
            if not self._objects.download(f"blobs/{digest}", path) or sha256_of(path) != digest:
                return False
            self._disk.take(path, digest)
        return True

    def _is_condemned(self, name: str) -> bool:
        found = self._objects.get(_COLLECTION)
        if found is None or not is_running(found.entry):
            return False
        return any(name in key for key in subjects_of(found))

    def _claim_prefix(self) -> None:
        """Collection deletes objects, so it must never run under a prefix that is not ours."""
        is_empty = self._objects.is_empty()  # First, as another replica may be starting too.
        if (content := self.read(MARKER)) is not None:
            check_format(content, self._objects.url)
        elif is_empty:
            self.create(MARKER, marker())
        else:
            raise CannotStart(
                f"{quote(self._objects.url)} holds other objects and is not a store; choose a new "
                f"or empty prefix."
            )

    def _check_conditional_writes(self) -> None:
        objects, key = self._objects, f"locks/probe-{uuid.uuid4().hex}"
        stale = objects.swap(key, b"1", None)
        objects.put(key, b"2")
        is_ignored = objects.swap(key, b"3", None) or objects.swap(key, b"4", stale)
        objects.delete(key)
        if is_ignored:
            raise CannotStart(
                f"The server of {quote(objects.url)} ignores conditional writes (If-None-Match and "
                f"If-Match), so replicas could overwrite each other's versions; use one that "
                f"honours them."
            )
