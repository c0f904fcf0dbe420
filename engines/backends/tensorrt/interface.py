"""Maps the ONNX file's inputs and outputs onto those of a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from engines.backends.base import DeviceArray
from engines.backends.tensorrt.library import datatype_of, trt
from engines.backends.tensorrt.plans import file_name
from engines.datatypes import NUMPY_TYPES, Array
from engines.errors import ModelRefused, OutOfRange, StalePlan
from engines.records.report import InputRange, Port, Profile, Range
from engines.text import format_shape, quote, quote_all

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Tensor:
    """An input or an output of a plan, with -1 for each size that varies, and its ONNX twin."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    on_host: bool
    decides_shapes: bool
    file_name: str
    file_dtype: np.dtype[Any]
    # Set where a reshape at the graph's edge was cut off and is left to us.
    file_shape: Shape | None

    def lies_on_device_as(self, dtype: np.dtype[Any]) -> bool:
        """Whether only the GPU touches it, and in this datatype, so that the host has no part."""
        return not (self.on_host or self.decides_shapes) and dtype == self.dtype


class Interface:
    def __init__(
        self,
        engine: "trt.ICudaEngine",
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        profiles: Sequence[Profile],
        edges: Mapping[str, Sequence[int]],
    ) -> None:
        self.inputs: list[Tensor] = []
        self.outputs: dict[str, Tensor] = {}
        sources, results = ({port.name: port for port in ports} for ports in (inputs, outputs))
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                port = sources.get(file_name(name, sources))
                self.inputs.append(_describe(engine, name, port, edges))
            else:
                self.outputs[name] = _describe(engine, name, results.get(name), edges)
        if missing := results.keys() - self.outputs.keys():
            raise StalePlan(f"The plan lacks the model's outputs {quote_all(sorted(missing))}.")
        variable = [t for t in self.inputs if t.decides_shapes or -1 in t.shape]
        if variable and (
            len(profiles) != engine.num_optimization_profiles
            or any(t.file_name not in profile for t in variable for profile in profiles)
        ):
            raise StalePlan("The plan was built with other profiles than the model's.")
        self._profiles = profiles if variable else [{}]

    def needed_on_host(self, inputs: Mapping[str, Array | DeviceArray]) -> dict[str, DeviceArray]:
        """The inputs on the device that the plan cannot read where they are."""
        return {
            tensor.file_name: array
            for tensor in self.inputs
            if isinstance(array := inputs[tensor.file_name], DeviceArray)
            # An empty one may have a null address, which TensorRT refuses.
            if 0 in array.shape or not tensor.lies_on_device_as(array.dtype)
        }

    def feed(
        self, inputs: Mapping[str, Array | DeviceArray]
    ) -> tuple[int, list[Array | DeviceArray]]:
        """The first profile that fits a request, and the plan's inputs in its order and shapes.

        None of them may be `needed_on_host`.
        """
        arrays = [_as_planned(tensor, inputs[tensor.file_name]) for tensor in self.inputs]
        misfits = []
        for index, profile in enumerate(self._profiles):
            misfit = self._misfit(profile, arrays)
            if misfit is None:
                return index, arrays
            misfits.append(misfit)
        if len(misfits) == 1:
            raise OutOfRange(f"Input {misfits[0]}.")
        listed = " ".join(f"In profile {i}, input {text}." for i, text in enumerate(misfits))
        raise OutOfRange(f"The inputs fit none of the {len(misfits)} profiles. {listed}")

    def examples(self) -> list[tuple[int, list[Array]]]:
        """The same for a request of zeros in each profile's usual shapes."""
        return [
            (index, [_example(tensor, profile.get(tensor.file_name)) for tensor in self.inputs])
            for index, profile in enumerate(self._profiles)
        ]

    def _misfit(self, profile: Profile, arrays: list[Array | DeviceArray]) -> str | None:
        for tensor, array in zip(self.inputs, arrays, strict=True):
            if -1 in tensor.shape and not _within(array.shape, profile[tensor.file_name]):
                return _outside(tensor, "shape", array.shape, profile[tensor.file_name])
            if tensor.decides_shapes and (allowed := profile[tensor.file_name].values):
                values = shape_values(array)
                if not _within(values, allowed):
                    return _outside(tensor, "values", values, allowed)
        return None


def shape_values(array: Array | DeviceArray) -> list[int]:
    """The values of a tensor that decides shapes."""
    assert not isinstance(array, DeviceArray)
    return array.ravel().tolist()


def _describe(
    engine: "trt.ICudaEngine", name: str, port: Port | None, edges: Mapping[str, Sequence[int]]
) -> Tensor:
    if port is None:
        raise StalePlan(f"The plan has a tensor {quote(name)} that the model does not.")
    kind = datatype_of(engine.get_tensor_dtype(name))
    dtype = NUMPY_TYPES.get(kind)
    if dtype is None:
        raise ModelRefused(f"Tensor {quote(port.name)} is {kind}, which no request can carry.")
    # Other formats are padded, so that a buffer sized by the shape would be overrun.
    if (layout := engine.get_tensor_format(name)) != trt.TensorFormat.LINEAR:
        raise ModelRefused(f"Tensor {quote(port.name)} has the format {layout.name}, not LINEAR.")
    is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
    return Tensor(
        name=name,
        dtype=dtype,
        shape=tuple(engine.get_tensor_shape(name)),
        on_host=engine.get_tensor_location(name) == trt.TensorLocation.HOST,
        decides_shapes=is_input and engine.is_shape_inference_io(name),
        file_name=port.name,
        file_dtype=NUMPY_TYPES.get(port.datatype or "", dtype),
        file_shape=tuple(edges[port.name]) if port.name in edges else None,
    )


def _as_planned(tensor: Tensor, array: Array | DeviceArray) -> Array | DeviceArray:
    if -1 in tensor.shape:
        return array
    expected = tensor.shape if tensor.file_shape is None else tensor.file_shape
    if array.shape != expected:
        raise OutOfRange(
            f"Input {quote(tensor.file_name)} has the shape {format_shape(array.shape)}, "
            f"but the engine was built for {format_shape(expected)} only."
        )
    if isinstance(array, DeviceArray):
        return replace(array, shape=tensor.shape)
    return array.reshape(tensor.shape)


def _within(found: Sequence[int], allowed: Range) -> bool:
    return len(found) == len(allowed.min) and all(
        low <= value <= high
        for low, value, high in zip(allowed.min, found, allowed.max, strict=True)
    )


def _outside(tensor: Tensor, what: str, found: Sequence[int], allowed: Range) -> str:
    return (
        f"{quote(tensor.file_name)} has the {what} {format_shape(found)}, but the engine was "
        f"built for {format_shape(allowed.min)} to {format_shape(allowed.max)}"
    )


def _example(tensor: Tensor, sizes: InputRange | None) -> Array:
    shape = sizes.opt if sizes and -1 in tensor.shape else tensor.shape
    if tensor.decides_shapes and sizes and sizes.values:
        return np.array(sizes.values.opt, tensor.dtype).reshape(shape)
    return np.zeros(shape, tensor.dtype)
