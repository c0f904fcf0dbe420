"""What a server must know to take requests for a model, with no need of the graph."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from engines.datatypes import NUMPY_TYPES, Array
from engines.errors import ModelRefused
from engines.records.adapters import EMBEDDING, Adapter
from engines.records.needs import Needs
from engines.records.report import Port, Profile, Record, unless_none
from engines.text import format_shape, quote

Shapes = Mapping[str, tuple[int, ...]]
_ITEMS = "items"


class Default(Record):
    """The value of an optional input, flat."""

    shape: list[int]
    hex: str

    def to_array(self, dtype: np.dtype[Any]) -> Array:
        return np.frombuffer(bytes.fromhex(self.hex), dtype).reshape(self.shape)


class Signature(Record):
    inputs: list[Port]
    outputs: list[Port]
    defaults: dict[str, Default] = {}
    profiles: list[Profile] = []
    # The axes of each input that the user bounded. These bind every backend, not only TensorRT.
    bounded_axes: dict[str, list[int]] = {}
    # Whether the inputs' shapes alone decide how long a run takes.
    predictable: bool = True
    # Empty unless batching is on, proved and confirmed. Then requests can be joined or split along
    # axis 0 of these inputs and of every output, as long as they agree on the other inputs.
    batched_inputs: list[str] = []
    needs: Needs = Needs()
    binary_inputs: list[str] = []  # Those of type BYTES whose elements are files, and not text.
    adapter: Adapter | None = unless_none()

    def as_served(self) -> "Signature":
        """What clients see: behind an adapter, one input with an element for each row."""
        if not (adapter := self.adapter):
            return self
        firsts = {1, *(port.shape[0] for port in self.inputs if port.shape)}
        outputs = [
            port.model_copy(update={"shape": [_ITEMS, *port.shape[1:]]})
            if port.shape and port.shape[0] in firsts
            else port
            for port in self.outputs
        ]
        if embedding := adapter.embedding:
            shape = next(port.shape for port in outputs if port.name == embedding.source)
            assert shape
            outputs = [Port(name=EMBEDDING, datatype="FP32", shape=[_ITEMS, shape[-1]])]
        return Signature(
            inputs=[Port(name=adapter.kind, datatype="BYTES", shape=[_ITEMS])],
            outputs=outputs,
            batched_inputs=[adapter.kind],
            binary_inputs=[adapter.kind] if adapter.images else [],
        )

    def default_inputs(self) -> dict[str, Array]:
        types = {port.name: str(port.datatype) for port in self.inputs}
        return {name: x.to_array(NUMPY_TYPES[types[name]]) for name, x in self.defaults.items()}

    def comes_in_rows(self, independent: Sequence[str]) -> bool:
        """Whether a sample may be cut along axis 0 of every input, given those with a proof."""
        is_single = all(port.shape and port.shape[0] == 1 for port in self.inputs)
        return is_single or {port.name for port in self.inputs} == set(independent)

    def splittable(self, shapes: Shapes) -> list[str]:
        """The inputs whose rows can be split. None can if they differ in rows, and so broadcast."""
        is_even = len({shapes[name][:1] for name in self.batched_inputs}) == 1
        return self.batched_inputs if is_even else []

    def check_servable(self) -> None:
        for port in self.inputs + self.outputs:
            if port.datatype not in NUMPY_TYPES:
                raise ModelRefused(
                    f"A request can carry tensors of {', '.join(NUMPY_TYPES)}, but "
                    f"{quote(port.name)} is {port.datatype or 'no tensor of a known type'}. Cast "
                    f"or unpack it inside the model."
                )


def shapes_of(inputs: Mapping[str, Array]) -> Shapes:
    return {name: array.shape for name, array in inputs.items()}


def misfit(
    profile: Profile,
    shapes: Shapes,
    values: Mapping[str, Array] | None = None,
    axes: Mapping[str, Sequence[int]] | None = None,
    split: Container[str] = (),
) -> str | None:
    """Why some inputs lie outside a profile, as a sentence, or None if they fit it.

    Args:
        shapes: Those of the inputs to look at.
        values: The inputs themselves, if those that decide other shapes are to be looked at too.
        axes: The axes of each input that the profile binds. By default it binds all.
        split: The inputs that may have too many rows, because they will be run in pieces.
    """
    for name, bounds in profile.items():
        if (shape := shapes.get(name)) is None:
            continue
        bound = range(len(bounds.min)) if axes is None else axes.get(name, ())
        if bound and len(shape) != len(bounds.min):
            return (
                f"Input {quote(name)} must have the {len(bounds.min)} axes of its range, but "
                f"got {format_shape(shape)}."
            )
        for axis in bound:
            size, low, high = shape[axis], bounds.min[axis], bounds.max[axis]
            if size < low or (size > high and (axis or name not in split)):
                return (
                    f"Axis {axis} of input {quote(name)} must be in the range {low} to {high}, "
                    f"but got {size}."
                )
        if values and (allowed := bounds.values):
            given = values[name].ravel()[: len(allowed.min) + 1].tolist()
            spans = zip(allowed.min, given, allowed.max, strict=False)
            if len(given) != len(allowed.min) or not all(a <= x <= b for a, x, b in spans):
                return (
                    f"The values of input {quote(name)} must be in the range {allowed.min} to "
                    f"{allowed.max}, but got {given}."
                )
    return None
