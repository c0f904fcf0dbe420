"""Hands freed memory back to the system. Only glibc needs to be asked."""

import ctypes

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "malloc_trim")
_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """Call it before threads start: trimming never shortens the heaps that they would get."""
    if _IS_GLIBC:
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def give_back_memory() -> None:
    """Left alone, the allocator keeps the holes that a model's weights leave in its heap."""
    if _IS_GLIBC:
        _LIBC.malloc_trim(ctypes.c_size_t(0))
