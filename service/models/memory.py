"""Hands freed memory back to the system."""

import ctypes

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it, and needs it.


def give_back_memory() -> None:
    """Left alone, the allocator keeps the holes that a model's weights leave in its heaps."""
    if _trim:
        _trim(ctypes.c_size_t(0))
