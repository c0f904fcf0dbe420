"""Memory that is allocated once and reused, because allocating it stalls the whole GPU."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from engines.backends.gpu.runtime import checked, cudart
from engines.datatypes import Array
from engines.errors import OutOfMemory


class Buffer:
    """Grows on demand. Growing moves it and loses its content."""

    def __init__(self) -> None:
        self.address = 0
        self._size = 0

    def reserve(self, size: int) -> int:
        """Make room, and return the address. It is never null: TensorRT refuses that."""
        size = max(size, 1)
        if size > self._size:
            # Headroom keeps a slowly growing sequence length from moving it at every request.
            roomy = max(size, self._size * 3 // 2)
            self.free()
            try:
                self.address, self._size = self._allocate(roomy), roomy
            except OutOfMemory:
                if roomy == size:
                    raise
                self.address, self._size = self._allocate(size), size
        return self.address

    def free(self) -> None:
        address, self.address, self._size = self.address, 0, 0
        if address:
            self._release(address)

    def _allocate(self, size: int) -> int:
        raise NotImplementedError

    def _release(self, address: int) -> None:
        raise NotImplementedError


class DeviceBuffer(Buffer):
    def _allocate(self, size: int) -> int:
        return int(checked(cudart.cudaMalloc(size), f"allocating {size} bytes on the GPU"))

    def _release(self, address: int) -> None:
        checked(cudart.cudaFree(address), "freeing GPU memory")


class PinnedBuffer(Buffer):
    """Host memory that the GPU can copy to and from while it computes."""

    def view(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """Make room for an array. It is valid until the buffer next grows."""
        self.reserve(math.prod(shape) * dtype.itemsize)
        return np.ndarray(shape, dtype, self._memory)

    def _allocate(self, size: int) -> int:
        address = int(checked(cudart.cudaMallocHost(size), f"pinning {size} bytes"))
        self._memory = memoryview((ctypes.c_char * size).from_address(address))
        return address

    def _release(self, address: int) -> None:
        checked(cudart.cudaFreeHost(address), "freeing pinned memory")
