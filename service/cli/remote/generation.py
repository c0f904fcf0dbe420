"""Made-up inputs, to see that a model answers."""

import math
from collections.abc import Mapping

import numpy as np

from engines.datatypes import NUMPY_TYPES, Array
from engines.records.report import InputRange, Port, Report
from engines.text import format_shape, quote, quote_all
from service.cli.exits import Failure
from service.cli.remote.messages import Tensor, Value

_MOST_ELEMENTS = 1 << 30


def generate(
    ports: list[Tensor], report: Report | None, shapes: Mapping[str, list[int]], seed: int
) -> list[Value]:
    """Without a report, whose profile the graph is known to take, a variable axis is 1."""
    names = [port.name for port in ports]
    if unknown := [name for name in shapes if name not in names]:
        raise Failure(f"--shapes names {quote(unknown[0])}, but the inputs are {quote_all(names)}.")
    declared = {port.name: port for port in report.inputs} if report else {}
    profile = report.profiles[0] if report and report.profiles else {}
    # A size that was given for one input holds for the others that share its symbol.
    symbols = {
        dim: size
        for name, shape in shapes.items()
        for dim, size in zip(_dims(declared.get(name)), shape, strict=False)
        if isinstance(dim, str)
    }
    one_row = bool(report and report.batching.safe)
    rng, values = np.random.default_rng(seed), []
    for port in ports:
        own, bounds = declared.get(port.name), profile.get(port.name)
        if port.name in shapes:
            shape = shapes[port.name]
        elif own and own.optional:
            continue
        else:
            shape = _usual_shape(port, bounds, one_row)
            if len(dims := _dims(own)) == len(shape):
                shape = [symbols.get(str(d), size) for d, size in zip(dims, shape, strict=True)]
        values.append(Value(port.name, port.datatype, _draw(port, shape, bounds, rng)))
    return values


def _dims(port: Port | None) -> list[int | str | None]:
    return port.shape or [] if port else []


def _usual_shape(port: Tensor, bounds: InputRange | None, one_row: bool) -> list[int]:
    usual = [1] * len(port.shape)
    if bounds and len(bounds.opt) == len(usual):
        usual = list(bounds.opt)
        if one_row and usual:
            usual[0] = max(bounds.min[0], 1)
    return [other if size < 0 else size for size, other in zip(port.shape, usual, strict=True)]


def _draw(
    port: Tensor, shape: list[int], bounds: InputRange | None, rng: np.random.Generator
) -> Array:
    dtype = NUMPY_TYPES[port.datatype]
    if math.prod(max(size, 1) for size in shape) > _MOST_ELEMENTS or len(shape) > 32:
        raise Failure(
            f"{quote(port.name)} of shape {format_shape(shape)} is too large to generate."
        )
    if bounds and bounds.values and len(bounds.values.opt) == math.prod(shape):
        return np.array(bounds.values.opt, dtype).reshape(shape)
    if port.datatype == "BYTES":
        return np.full(shape, "1", dtype)
    if dtype.kind in "biu" or "mask" in port.name.lower():
        return np.ones(shape, dtype)  # It will do as a mask, a length, a divisor or a token.
    return rng.random(shape, np.float32).astype(dtype, copy=False)
