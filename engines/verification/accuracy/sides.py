"""One side of a comparison: an engine, fed as a request would feed it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from engines.backends.base import Engine
from engines.datatypes import NUMPY_TYPES, Array
from engines.records.report import Profile
from engines.records.signature import Signature


@dataclass(frozen=True)
class Side:
    engine: Engine
    signature: Signature

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> dict[str, Array]:
        """Inputs that it does not have are left out, and its defaults fill in."""
        given = defaults_of(self.signature) | dict(inputs)
        feed = {port.name: given[port.name] for port in self.signature.inputs}
        return dict(zip(outputs, self.engine.run(feed, outputs), strict=True))


def defaults_of(signature: Signature) -> dict[str, Array]:
    types = {port.name: NUMPY_TYPES[str(port.datatype)] for port in signature.inputs}
    return {
        name: np.frombuffer(bytes.fromhex(default.hex), types[name]).reshape(default.shape)
        for name, default in signature.defaults.items()
    }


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
    return any(_is_within(each, signature, inputs) for each in signature.profiles or [{}])


def _is_within(profile: Profile, signature: Signature, inputs: Mapping[str, Array]) -> bool:
    for name in profile.keys() & inputs.keys():
        bounds, array = profile[name], inputs[name]
        for axis in signature.bounded_axes.get(name, ()):
            if axis >= array.ndim or not bounds.min[axis] <= array.shape[axis] <= bounds.max[axis]:
                return False
        if values := bounds.values:
            flat = array.ravel()
            if len(flat) != len(values.min) or ((flat < values.min) | (flat > values.max)).any():
                return False
    return True
