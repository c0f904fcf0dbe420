"""A file from which the next process learns whether a version took this one down.

It starts with slots, mapped into memory, that say which thread is inside which version. The rest is
written only as the process dies of a fault, so a kill from outside leaves nobody to blame.
"""

import faulthandler
import fcntl
import logging
import mmap
import os
import re
import struct
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import BinaryIO

from service import logs
from service.errors import Unwritable
from service.store.catalog import Crash

_SLOT = struct.Struct("Q312s")  # A thread, or 0, and a label.
_SLOTS = 512
_SIZE = _SLOTS * _SLOT.size
_ROOM_FOR_DUMP = 1 << 16
_FAULT = re.compile(r"Fatal Python error: (.+)")
_FAULTY_THREAD = re.compile(r"Current thread (0x[0-9a-f]+)")
_ACCUSATION = re.compile(r"Accused: ([0-9a-f]+) (.+)")


def label_of(name: str, number: int, source_key: str) -> bytes:
    return os.fsencode(f"{number} {source_key} {name}")


def in_request(label: bytes) -> bytes:
    """The label for a version's runs. The plain one is for its loads."""
    return b"+" + label


class CrashLog:
    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / uuid.uuid4().hex
        self._free = list(range(0, _SIZE, _SLOT.size))
        self._has_accused = False
        self._file: BinaryIO | None = None
        try:
            self._file = _create(self._path)
            self._slots = mmap.mmap(self._file.fileno(), _SIZE)
            faulthandler.enable(self._file)
        except OSError as error:
            logs.event("crashes go unrecorded", logging.WARNING, error=error.strerror)
            self._slots = mmap.mmap(-1, _SIZE)
            with suppress(OSError):
                self._path.unlink()

    def enter(self, thread: int, label: bytes) -> int | None:
        """Return the slot to leave, or None if they are all taken."""
        try:
            slot = self._free.pop()
        except IndexError:
            return None
        _SLOT.pack_into(self._slots, slot, thread, label)
        return slot

    def leave(self, slot: int | None) -> None:
        if slot is not None:
            self._slots[slot : slot + 8] = b"\0\0\0\0\0\0\0\0"
            self._free.append(slot)

    def accuse(self, label: bytes, cause: str) -> None:
        """Name the version for whose sake the process is about to end. The first one counts."""
        if self._file and not self._has_accused:
            self._has_accused = True
            with suppress(OSError):
                self._file.write(f"Accused: {label.hex()} {cause}\n".encode())

    def read_crashes(self, record: Callable[[str, Crash], None]) -> None:
        """Pass each crash that ended processes have logged to `record`, and remove their logs."""
        for path in self._folder.glob("*"):
            # A living process has its lock. What cannot be recorded now is read again later.
            with suppress(OSError, Unwritable), path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for name, crash in _crashes(path, file.read()):
                    record(name, crash)
                path.unlink()

    def close(self) -> None:
        if self._file:
            faulthandler.disable()
            if not self._has_accused:
                self._path.unlink(missing_ok=True)
            self._file.close()
            self._file = None


def _create(path: Path) -> BinaryIO:
    path.parent.mkdir(exist_ok=True)
    while True:
        file = path.open("w+b", buffering=0)
        fcntl.flock(file, fcntl.LOCK_EX)
        if path.exists():  # Before the lock, another process may have taken it for a dead one's.
            break
        file.close()
    # Real blocks: on a full disk, touching a hole through the mapping would be fatal.
    blank = memoryview(bytes(_SIZE + _ROOM_FOR_DUMP))
    while blank:
        blank = blank[file.write(blank) :]
    file.seek(_SIZE)
    return file


def _crashes(path: Path, content: bytes) -> list[tuple[str, Crash]]:
    dump = content[_SIZE:].rstrip(b"\0").decode(errors="replace")
    labels, cause = _blame(content[:_SIZE], dump)
    time = datetime.fromtimestamp(path.stat().st_mtime, timezone.utc)
    crashes = []
    for label in labels:
        number, source, name = os.fsdecode(label).split(" ", 2)
        facts = {"time": time, "cause": cause, "by_request": number.startswith("+")}
        crash = Crash(id=path.name, version=int(number), source=source, **facts)
        crashes.append((name, crash))
    if cause:
        blamed = [{"model": name, "version": crash.version} for name, crash in crashes]
        logs.event("earlier crash", logging.ERROR, cause=cause, blamed=blamed, dump=dump)
    return crashes


def _blame(slots: bytes, dump: str) -> tuple[set[bytes], str]:
    if accusation := _ACCUSATION.search(dump):
        return {bytes.fromhex(accusation[1])}, accusation[2]
    if not (fault := _FAULT.search(dump)):
        return set(), ""
    inside = {thread: label.rstrip(b"\0") for thread, label in _SLOT.iter_unpack(slots) if thread}
    # Only Python's threads are named. A backend's own serve any run, so theirs counts against all.
    faulty = _FAULTY_THREAD.search(dump)
    blamed = {
        label for thread, label in inside.items() if not faulty or thread == int(faulty[1], 16)
    }
    return blamed, f"a native fault ({fault[1]})"
