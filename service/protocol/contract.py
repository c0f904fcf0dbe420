"""What one model accepts, laid out for checking every request quickly."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from engines.datatypes import NUMPY_TYPES, Array
from engines.report import InputRange, Port, Profile
from engines.signature import Default, Signature
from engines.text import format_shape, quote, quote_all
from service.errors import BadRequest
from service.limits import RequestLimits
from service.models.config import ModelConfig


class Input:
    __slots__ = ("datatype", "dims", "name", "static_shape")

    def __init__(self, port: Port) -> None:
        self.name, self.datatype, self.dims = port.name, port.datatype, port.shape
        is_static = port.shape is not None and all(isinstance(dim, int) for dim in port.shape)
        self.static_shape = tuple(port.shape or ()) if is_static else None

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if self.dims is None:
            return
        if len(shape) != len(self.dims) or any(
            size != dim for size, dim in zip(shape, self.dims, strict=True) if isinstance(dim, int)
        ):
            raise BadRequest(
                f"Input {quote(self.name)} must have the shape {format_shape(self.dims)}, but got "
                f"{format_shape(shape)}."
            )


class Contract:
    def __init__(self, signature: Signature, config: ModelConfig, limits: RequestLimits) -> None:
        self.limits, self.labels = limits, config.labels
        # As Triton's clients understand it: above 0, axis 0 of every tensor is the batch.
        batches = 0 < len(signature.batched_inputs) == len(signature.inputs)
        by_default = limits.batch_rows if batches else 0
        self.max_batch_size = by_default if config.max_batch_size is None else config.max_batch_size
        self.inputs = {port.name: Input(port) for port in signature.inputs}
        self.output_types = {port.name: str(port.datatype) for port in signature.outputs}
        self.output_names = list(self.output_types)
        self._defaults = {
            name: _to_array(default, str(self.inputs[name].datatype))
            for name, default in signature.defaults.items()
        }
        self._shared = _shared_symbols(signature.inputs)
        self._batched = signature.batched_inputs
        if len(self._batched) > 1:
            self._shared["batch"] = [(name, 0) for name in self._batched]
        self._bounded_axes = signature.bounded_axes
        bounded = any(signature.bounded_axes.values()) or any(
            bounds.values for profile in signature.profiles for bounds in profile.values()
        )
        self._profiles = signature.profiles if bounded else []
        self.relates_inputs = bool(self._shared or self._profiles)

    def fill_defaults(self, inputs: dict[str, Array]) -> None:
        for name, default in self._defaults.items():
            inputs.setdefault(name, default)
        if missing := [name for name in self.inputs if name not in inputs]:
            given = [name for name in inputs if name not in self._defaults]
            raise BadRequest(
                f"The request lacks the input {quote_all(missing)}; it has: {quote_all(given)}."
            )

    def check_relations(self, inputs: Mapping[str, Array]) -> None:
        """Check that axes with one name agree, and that the request is within a given range."""
        for symbol, places in self._shared.items():
            sent = [
                place for place in places if inputs[place[0]] is not self._defaults.get(place[0])
            ]
            for (first, first_axis), (name, axis) in pairwise(sent):
                size = inputs[first].shape[first_axis]
                if inputs[name].shape[axis] != size:
                    raise BadRequest(
                        f"The dim {symbol} is {size} in input {quote(first)}, so expected the same "
                        f"on axis {axis} of {quote(name)}, but got {inputs[name].shape[axis]}."
                    )
        breaches = [next(self._breaches(inputs, profile), None) for profile in self._profiles]
        if breaches and all(breaches):
            others_too = " No other profile fits either." if len(breaches) > 1 else ""
            raise BadRequest(f"{breaches[0]}{others_too}")

    def _breaches(self, inputs: Mapping[str, Array], profile: Profile) -> Iterator[str]:
        for name, bounds in profile.items():
            array = inputs[name]
            for axis in self._bounded_axes.get(name, ()):
                splits = axis == 0 and name in self._batched
                size = array.shape[axis]
                if size < bounds.min[axis] or (size > bounds.max[axis] and not splits):
                    yield (
                        f"Axis {axis} of input {quote(name)} must be in the range "
                        f"{bounds.min[axis]} to {bounds.max[axis]}, but got {array.shape[axis]}."
                    )
            yield from _value_breaches(name, array, bounds)


def _value_breaches(name: str, array: Array, bounds: InputRange) -> Iterator[str]:
    if values := bounds.values:
        given = array.ravel()[: len(values.min) + 1].tolist()
        if len(given) != len(values.min) or not all(
            low <= value <= high
            for low, value, high in zip(values.min, given, values.max, strict=True)
        ):
            yield (
                f"The values of input {quote(name)} must be in the range {values.min} to "
                f"{values.max}, but got {given}."
            )


def _shared_symbols(ports: list[Port]) -> dict[str, list[tuple[str, int]]]:
    places: dict[str, list[tuple[str, int]]] = {}
    for port in ports:
        for axis, dim in enumerate(port.shape or ()):
            if isinstance(dim, str):
                places.setdefault(dim, []).append((port.name, axis))
    return {symbol: axes for symbol, axes in places.items() if len(axes) > 1}


def _to_array(default: Default, datatype: str) -> Array:
    return np.frombuffer(bytes.fromhex(default.hex), NUMPY_TYPES[datatype]).reshape(default.shape)
