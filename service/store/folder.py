"""A store in a folder, which processes on one machine may share."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from engines.text import quote
from service.errors import CannotStart, StoreDown, Unwritable
from service.store.disk import Disk, make_folder, sync
from service.store.storage import MARKER, Entry, Lock, Storage, check_format, marker


class Folder(Storage):
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        try:
            is_new = self._is_new()
            super().__init__(Disk(self.root))
            if is_new:
                self.create(MARKER, marker())
            make_folder(self._disk.blobs)
        except OSError as error:
            raise CannotStart(f"Cannot use {quote(root)} as the store: {error.strerror}.") from None
        except Unwritable as error:
            raise CannotStart(str(error)) from None

    def read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    def create(self, key: str, content: bytes) -> bool:
        with self._disk.writing():
            try:
                self._write(key, content, os.link)
            except FileExistsError:
                return False
        return True

    def replace(self, key: str, content: bytes) -> None:
        with self._disk.writing():
            self._write(key, content, os.replace)

    def remove(self, key: str) -> None:
        with self._disk.writing(), suppress(FileNotFoundError):
            (self.root / key).unlink()
            sync((self.root / key).parent)

    def listing(self, prefix: str) -> dict[str, Entry]:
        is_inner = "/" in prefix  # No key has more than two folders.
        try:
            entries = _entries(self.root / prefix)
        except OSError:
            if not is_inner:
                raise
            return {f"{prefix}/": Entry("", 0)}
        found: dict[str, Entry] = {}
        for entry in entries:
            key = f"{prefix}/{entry.name}"
            try:
                if not is_inner and entry.is_dir():
                    found |= self.listing(key)
                else:
                    file = entry.stat(follow_symlinks=False)
                    token = f"{file.st_ino} {file.st_mtime_ns} {file.st_size}"
                    found[key] = Entry(token, time.time() - file.st_mtime)
            except FileNotFoundError:
                # Its successor came too late to be listed, and a reader must see one of the two.
                found[key] = Entry("", 0)
            except OSError:
                found[f"{key}/"] = Entry("", 0)
        if not found:
            self._check_present(MARKER)
        return found

    def is_intact(self, digest: str) -> bool:
        if not (is_intact := super().is_intact(digest)):
            self._check_present("blobs")
        return is_intact

    def sweep(self) -> None:
        self._disk.sweep()
        for parent in "models", "outcomes":
            for entry in _entries(self.root / parent):
                with suppress(OSError):  # Only an empty folder gives way.
                    Path(entry).rmdir()

    @contextmanager
    def condemn(self, keys: Collection[str]) -> Iterator[Callable[[], bool]]:
        with self._disk.guard("blobs"):
            yield lambda: True

    def trim_cache(self, needed: Collection[str], grace_seconds: float) -> None:
        """The local blobs are the store's own, so there are no copies."""

    def _send(self, path: Path, digest: str) -> None:
        """No other machine reads a folder."""

    def _lock(self, name: str) -> Lock:
        return self._disk.lock(name)

    def _check_present(self, key: str) -> None:
        """A volume that is not mounted looks like a store that has lost everything."""
        if not os.access(self.root / key, os.F_OK):
            raise StoreDown(f"The store at {self.root} cannot be read: its {quote(key)} is gone.")

    def _write(self, key: str, content: bytes, place: Callable[[Path, Path], None]) -> None:
        path = self.root / key
        with self._disk.staged(content) as staged:
            while True:
                make_folder(path.parent)
                try:
                    place(staged, path)
                    break
                except FileNotFoundError:  # A sweep may have taken the folder while it was empty.
                    if not staged.exists():
                        raise
        sync(path.parent)

    def _is_new(self) -> bool:
        """Collection deletes files, so it must never run in a folder that is not ours."""
        names = {entry.name for entry in _entries(self.root) if not entry.name.startswith(".")}
        # Read after the listing, as another process may be making the store right now.
        if names and (content := self.read(MARKER)) is not None:
            check_format(content, self.root)
            return False
        if names - {"lost+found", "locks"} - ({"tmp"} if "locks" in names else set()):
            raise CannotStart(
                f"{quote(self.root)} holds other files and is not a store; choose a new or "
                f"empty folder."
            )
        return True


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
