"""Runs a model once on made-up inputs, so that no client pays for its first run."""

import threading
from contextlib import suppress
from math import prod

import numpy as np

from engines.backends.base import Engine, Interruptible
from engines.datatypes import NUMPY_TYPES, Array
from engines.errors import EngineError
from engines.records.report import InputRange, Port
from engines.records.signature import Signature

_MOST_SECONDS = 1
_MOST_ELEMENTS = 1 << 24


def warm_up(engine: Engine, signature: Signature) -> None:
    """A good model may refuse these inputs or loop on them, so nothing that comes of it counts."""
    if engine.traits.warms_itself or not isinstance(engine, Interruptible):
        return
    ranges = signature.profiles[0] if signature.profiles else {}
    given = [port for port in signature.inputs if port.name not in signature.defaults]
    shapes = {port.name: _smallest(port, ranges.get(port.name)) for port in given}
    if sum(map(prod, shapes.values())) > _MOST_ELEMENTS:
        return
    inputs = {port.name: _filled(port, shapes[port.name], ranges.get(port.name)) for port in given}
    inputs |= signature.default_inputs()

    deadline = threading.Timer(_MOST_SECONDS, engine.interrupt, [threading.get_ident()])
    deadline.start()
    try:
        with suppress(EngineError):
            engine.run(inputs, [port.name for port in signature.outputs])
    finally:
        deadline.cancel()
        deadline.join()


def _smallest(port: Port, bounds: InputRange | None) -> list[int]:
    if bounds:
        return [low or min(1, high) for low, high in zip(bounds.min, bounds.max, strict=True)]
    return [dim if isinstance(dim, int) else 1 for dim in port.shape or []]


def _filled(port: Port, shape: list[int], bounds: InputRange | None) -> Array:
    dtype = NUMPY_TYPES[str(port.datatype)]
    if bounds and bounds.values and len(bounds.values.min) == prod(shape):
        return np.array(bounds.values.min, dtype).reshape(shape)
    return np.full(shape, "" if port.datatype == "BYTES" else 0, dtype)
