"""The part of a store that is on this machine: blobs, scratch folders, claims and locks."""

import errno
import hashlib
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from engines.errors import NO_SPACE
from engines.records.files import sha256_of
from service.errors import Unwritable

_GUARDS = "blobs", "locks", "scratch"
_OUT_OF_MEANS = errno.EMFILE, errno.ENFILE, errno.ENOMEM


class Disk:
    """Processes may share it. Each has a folder under `tmp/`, locked for as long as it lives."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.blobs, self._temporary = root / "blobs", root / "tmp"
        self._own = self._temporary / uuid.uuid4().hex
        self._sweep_scratch()  # First, as that may be the only room on a full disk.
        with self.guard("scratch"):
            self._own.mkdir(parents=True)
            self._owner = FileLock(self._own / "owner", thread_local=False)
            self._owner.acquire()

    def close(self) -> None:
        with suppress(OSError), self.guard("scratch"):
            self._owner.release()
            shutil.rmtree(self._own, ignore_errors=True)

    def blob(self, digest: str) -> Path:
        return self.blobs / digest

    def is_intact(self, digest: str) -> bool:
        try:
            return sha256_of(self.blob(digest)) == digest
        except OSError as error:
            if error.errno in _OUT_OF_MEANS:  # That says nothing about the file.
                raise
            return False

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Name the store in a failure to write. A full disk has an error of its own."""
        try:
            yield
        except OSError as error:
            if error.errno in NO_SPACE:
                raise
            cause = error.strerror or "it is gone"
            raise Unwritable(f"The store at {self.root} cannot be written: {cause}.") from None

    def take(self, path: Path, digest: str) -> None:
        """Move a scratch file among the blobs."""
        with self.writing():
            os.utime(path)  # The grace period before collection starts now.
            sync(path)
            make_folder(self.blobs)
            path.replace(self.blob(digest))
            sync(self.blobs)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with self.writing():
            path = Path(tempfile.mkdtemp(dir=self._own))
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

    @contextmanager
    def staged(self, content: bytes) -> Iterator[Path]:
        """A durable file to move or link into place."""
        path = self._own / uuid.uuid4().hex
        try:
            path.write_bytes(content)
            sync(path)
            yield path
        finally:
            path.unlink(missing_ok=True)

    def claim(self, name: str, scratch: Path | None) -> None:
        with self.writing(), self.guard("blobs"):  # A collection that is under way ends first.
            ((scratch or self._own) / f"{name}.pin").touch()

    def claimed(self) -> set[str]:
        return _claims_below(self._temporary)

    def own_claims(self) -> set[str]:
        return _claims_below(self._own)

    def guard(self, name: str) -> BaseFileLock:
        """One of the few locks that are held only briefly, and whose files stay."""
        assert name in _GUARDS
        return FileLock(self._lock_file(name), thread_local=False)

    def lock(self, name: str) -> "LocalLock":
        return LocalLock(self._lock_file(name), self.guard("locks"))

    def sweep(self) -> None:
        with self.writing():
            self._sweep_scratch()
        with self.writing(), self.guard("locks"):
            for path in set((self.root / "locks").iterdir()) - set(map(self._lock_file, _GUARDS)):
                with suppress(Timeout, OSError), FileLock(path, blocking=False):
                    path.unlink()

    def _sweep_scratch(self) -> None:
        with self.guard("scratch"):
            for path in self._temporary.glob("*"):
                with suppress(Timeout, OSError), FileLock(path / "owner", blocking=False):
                    shutil.rmtree(path)

    def _lock_file(self, name: str) -> Path:
        return self.root / "locks" / lock_name(name)


class LocalLock:
    """Taken only under a guard, so that a sweep never removes a file that is about to be locked."""

    def __init__(self, path: Path, guard: BaseFileLock) -> None:
        self._file, self._guard = FileLock(path, thread_local=False), guard
        self._mutex, self._released = threading.Lock(), False

    def acquire(self) -> bool:
        with self._mutex, suppress(Timeout), self._guard.acquire(blocking=False):
            if not self._released:
                self._file.acquire(blocking=False)
        return self._file.is_locked

    def release(self) -> None:
        with self._mutex:
            self._released = True
            self._file.release()


def lock_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def make_folder(path: Path) -> None:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _claims_below(folder: Path) -> set[str]:
    names = (name for _, _, files in os.walk(folder) for name in files)
    return {name.removesuffix(".pin") for name in names if name.endswith(".pin")}
