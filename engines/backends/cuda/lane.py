"""A stream with its buffers, which carries one request's tensors to and from the GPU.

The provider computes on streams of its own, so these copies overlap other requests' work.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from engines.backends.base import DeviceArray
from engines.backends.gpu.buffers import DeviceBuffer, PinnedBuffer
from engines.backends.gpu.runtime import Stream
from engines.datatypes import Array


class Lane:
    def __init__(self) -> None:
        self._host: defaultdict[str, PinnedBuffer] = defaultdict(PinnedBuffer)
        self._device: defaultdict[str, DeviceBuffer] = defaultdict(DeviceBuffer)
        self.stream = Stream()

    def upload(self, arrays: Mapping[str, Array]) -> dict[str, DeviceArray]:
        """The copies are finished, and valid until the next upload."""
        uploaded = {}
        for name, array in arrays.items():
            host, address = self._host[name], self._device[name].reserve(array.nbytes)
            np.copyto(host.view(array.shape, array.dtype), array)
            self.stream.upload(address, host.address, array.nbytes)
            uploaded[name] = DeviceArray(address, array.shape, array.dtype)
        if arrays:
            self.stream.synchronize()
        return uploaded

    def download(self, tensors: Mapping[str, DeviceArray]) -> dict[str, Array]:
        """Arrays that the caller owns."""
        staged = {}
        for name, tensor in tensors.items():
            host = self._host[name]
            staged[name] = view = host.view(tensor.shape, tensor.dtype)
            self.stream.download(host.address, tensor.address, view.nbytes)
        if tensors:
            self.stream.synchronize()
        return {name: view.copy() for name, view in staged.items()}

    def close(self) -> None:
        """Free everything, even if some of it fails."""
        with ExitStack() as stack:
            stack.callback(self.stream.close)
            for buffer in (*self._host.values(), *self._device.values()):
                stack.callback(buffer.free)
