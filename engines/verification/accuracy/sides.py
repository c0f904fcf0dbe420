"""One side of a comparison: an engine, fed as a request would feed it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from engines.backends.base import Engine
from engines.datatypes import Array
from engines.records.signature import Signature, misfit, shapes_of


@dataclass(frozen=True)
class Side:
    engine: Engine
    signature: Signature

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        """Inputs that it does not have are left out, and its defaults fill in."""
        given = self.signature.default_inputs() | dict(inputs)
        feed = {port.name: given[port.name] for port in self.signature.inputs}
        return dict(zip(outputs, self.engine.run(feed, outputs), strict=True))


def admits(signature: Signature, inputs: Mapping[str, Array]) -> bool:
    """Whether a request with these inputs has the declared shapes, within the user's ranges."""
    sizes: dict[str, int] = {}
    for port in signature.inputs:
        if port.shape is None or port.name not in inputs:
            continue
        if len(shape := inputs[port.name].shape) != len(port.shape):
            return False
        for dim, size in zip(port.shape, shape, strict=True):
            if size != (sizes.setdefault(dim, size) if isinstance(dim, str) else dim or size):
                return False
    shapes, axes = shapes_of(inputs), signature.bounded_axes
    return not all(misfit(each, shapes, inputs, axes) for each in signature.profiles or [{}])
