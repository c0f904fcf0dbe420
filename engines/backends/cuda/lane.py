"""A stream with its buffers, which carries one request's tensors to and from the GPU.

The provider computes on streams of its own, so these copies overlap other requests' work.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from engines.backends.base import DeviceArray
from engines.backends.gpu.buffers import DeviceBuffer, PinnedBuffer
from engines.backends.gpu.runtime import checked, cudart
from engines.datatypes import Array

_Kind = cudart.cudaMemcpyKind


class Lane:
    def __init__(self) -> None:
        self._host: defaultdict[str, PinnedBuffer] = defaultdict(PinnedBuffer)
        self._device: defaultdict[str, DeviceBuffer] = defaultdict(DeviceBuffer)
        flags = cudart.cudaStreamNonBlocking
        self._stream = checked(cudart.cudaStreamCreateWithFlags(flags), "creating a stream")

    def upload(self, arrays: Mapping[str, Array]) -> dict[str, DeviceArray]:
        """The copies are finished, and valid until the next upload."""
        uploaded = {}
        for name, array in arrays.items():
            host, address = self._host[name], self._device[name].reserve(array.nbytes)
            np.copyto(host.view(array.shape, array.dtype), array)
            self._copy(address, host.address, array.nbytes, _Kind.cudaMemcpyHostToDevice)
            uploaded[name] = DeviceArray(address, array.shape, array.dtype)
        if arrays:
            self.synchronize()
        return uploaded

    def download(self, tensors: Mapping[str, DeviceArray]) -> dict[str, Array]:
        """Arrays that the caller owns."""
        staged = {}
        for name, tensor in tensors.items():
            host = self._host[name]
            staged[name] = view = host.view(tensor.shape, tensor.dtype)
            self._copy(host.address, tensor.address, view.nbytes, _Kind.cudaMemcpyDeviceToHost)
        if tensors:
            self.synchronize()
        return {name: view.copy() for name, view in staged.items()}

    def synchronize(self) -> None:
        """A sticky error surfaces here, whichever stream caused it."""
        checked(cudart.cudaStreamSynchronize(self._stream), "running the model")

    def close(self) -> None:
        """Free everything, even if some of it fails."""
        with ExitStack() as stack:
            stack.callback(lambda: checked(cudart.cudaStreamDestroy(self._stream), "unloading"))
            for buffer in (*self._host.values(), *self._device.values()):
                stack.callback(buffer.free)

    def _copy(self, to: int, source: int, size: int, kind: "cudart.cudaMemcpyKind") -> None:
        if size:
            checked(cudart.cudaMemcpyAsync(to, source, size, kind, self._stream), "copying")
