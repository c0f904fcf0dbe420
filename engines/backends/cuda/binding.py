"""Runs a session on tensors that are already where it wants them, so that it copies nothing."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import onnxruntime as ort

from engines.backends.base import DeviceArray
from engines.backends.onnxruntime.session import BF16, BF16_ONNX_CODE
from engines.datatypes import NUMPY_TYPES, Array, datatype_name


def can_bind(session: "ort.InferenceSession") -> bool:
    """Strings cannot be bound."""
    dtypes = map(_dtype_of, (*session.get_inputs(), *session.get_outputs()))
    return all(dtype is not None and not dtype.hasobject for dtype in dtypes)


class BoundSession:
    """`device_inputs` are those that the GPU reads. The others decide shapes, or feed the CPU."""

    def __init__(self, session: "ort.InferenceSession", gpu: int) -> None:
        self._session, self._gpu = session, gpu
        self.device_inputs = _on_device(session.get_inputs(), session.get_input_memory_infos())
        self._device_outputs = _on_device(session.get_outputs(), session.get_output_memory_infos())
        self._dtypes = {port.name: _dtype_of(port) for port in session.get_outputs()}

    def run(
        self,
        inputs: Mapping[str, Array | DeviceArray],
        outputs: Sequence[str],
        options: "ort.RunOptions",
        held: ExitStack,
    ) -> dict[str, Array | DeviceArray]:
        """All work has ended when it returns. Outputs on the GPU are valid until `held` closes."""
        binding = self._session.io_binding()
        held.callback(binding.clear_binding_outputs)
        # The binding has only their addresses, so this keeps them alive.
        placed = {name: _readable(tensor) for name, tensor in inputs.items()}
        for name, tensor in placed.items():
            dtype = BF16_ONNX_CODE if tensor.dtype == BF16 else tensor.dtype
            if isinstance(tensor, DeviceArray):
                binding.bind_input(name, "cuda", self._gpu, dtype, tensor.shape, tensor.address)
            else:
                binding.bind_input(name, "cpu", 0, dtype, tensor.shape, tensor.ctypes.data)
        # With no address, the provider allocates an output once it knows the shape.
        for name in outputs:
            if name in self._device_outputs:
                binding.bind_output(name, "cuda", self._gpu)
            else:
                binding.bind_output(name, "cpu")
        self._session.run_with_iobinding(binding, options)
        values = zip(outputs, binding.get_outputs(), strict=True)
        return {name: _unwrap(value, np.dtype(self._dtypes[name])) for name, value in values}

    def close(self) -> None:
        self._session = None


def _dtype_of(port: "ort.NodeArg") -> np.dtype[Any] | None:
    return NUMPY_TYPES.get(datatype_name(port.type.removeprefix("tensor(")[:-1].upper()))


def _on_device(ports: Sequence["ort.NodeArg"], places: Sequence["ort.OrtMemoryInfo"]) -> set[str]:
    return {port.name for port, place in zip(ports, places, strict=True) if place.name == "Cuda"}


def _readable(tensor: Array | DeviceArray) -> Array | DeviceArray:
    if isinstance(tensor, DeviceArray):
        return tensor
    return np.require(tensor, requirements=["C", "A"])


def _unwrap(value: "ort.OrtValue", dtype: np.dtype[Any]) -> Array | DeviceArray:
    shape = tuple(value.shape())
    if not (size := math.prod(shape) * dtype.itemsize):  # It has no address.
        return np.empty(shape, dtype)
    if value.device_name() == "cuda":
        return DeviceArray(value.data_ptr(), shape, dtype)
    # Its own `numpy` knows no BF16, and gives a view.
    memory = memoryview((ctypes.c_char * size).from_address(value.data_ptr()))
    return np.ndarray(shape, dtype, memory).copy()
