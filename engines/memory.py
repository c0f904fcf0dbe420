"""Measures this process's memory, and returns to the system what its allocators have kept."""

import ctypes
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_LARGEST_POOLED, _MOST_KEPT = 32 << 20, 256 << 20

# For each allocator above the heap, a function that frees what it does not use.
POOLS: list[Callable[[], None]] = []


class _Usage(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena _1 _2 _3 mapped _5 _6 allocated _8 _9".split()  # noqa: SIM905
    ]


def pool_memory() -> None:
    """Keep freed blocks for the next request, until `give_back_memory`. Fresh pages are slow.

    Call it before threads start: trimming never shortens the heaps that they would get.
    """
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)
        _LIBC.mallopt(_M_MMAP_THRESHOLD, _LARGEST_POOLED)
        _LIBC.mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)


def give_back_memory() -> None:
    for shrink in POOLS:
        with suppress(Exception):  # Shrinking takes a little memory too.
            shrink()
    if _IS_GLIBC:
        _LIBC.malloc_trim(ctypes.c_size_t(0))


def bytes_in_use(files: Container[str]) -> int:
    """What is allocated, and what is mapped of the files with these names. 0 before glibc 2.33."""
    if not hasattr(_LIBC, "mallinfo2"):
        return 0
    give_back_memory()
    _LIBC.mallinfo2.restype = _Usage
    usage = _LIBC.mallinfo2()
    total: int = usage.allocated + usage.mapped
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        if line.rpartition("/")[2] in files:
            start, end = line.split()[0].split("-")
            total += int(end, 16) - int(start, 16)
    return total
