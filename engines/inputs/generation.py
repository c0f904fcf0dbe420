"""Inputs drawn from a seed, to suit the way in which the graph uses each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.comparison.differences import MASKED
from engines.datatypes import Array
from engines.graph.topology import name_of
from engines.operators.traits import GATHERS, MOVES, SCATTERS, op_of
from engines.rules import Facts


@dataclass(frozen=True)
class Style:
    """Bounds for numbers whose use says nothing of them. No bounds means normally distributed."""

    floats: tuple[float, float] | None
    integers: tuple[int, int]


# Tried in this order, until the graph runs without a NaN: Log needs the second, Acosh the third.
STYLES = (
    Style(None, (0, 9)),
    Style((0.1, 0.9), (1, 2)),
    Style((1.1, 2.0), (1, 1)),
    Style((0.1, 0.9), (0, 0)),
)
_INDEXED = GATHERS | SCATTERS
_PASSED_ON = MOVES | {"Cast"}
_WORDS = ("", "a", "Tensor", "gate", "two words", "naïve")


def generate(
    model: ir.Model,
    facts: Facts,
    shapes: Mapping[str, Sequence[int]],
    rng: np.random.Generator,
    style: Style = STYLES[0],
) -> dict[str, Array]:
    """One array for each input. Every input must be a tensor."""
    # The length of what a `lengths` input describes: the second axis of the first input with one.
    length = next((shape[1] for shape in shapes.values() if len(shape) > 1), 1)
    inputs = {}
    for value in model.graph.inputs:
        assert value.dtype is not None
        shape = tuple(shapes[name_of(value)])
        drawn = _draw(value, facts, shape, rng, style, length)
        inputs[name_of(value)] = np.asarray(drawn).astype(value.dtype.numpy())
    return inputs


def _draw(
    value: ir.Value,
    facts: Facts,
    shape: tuple[int, ...],
    rng: np.random.Generator,
    style: Style,
    length: int,
) -> Any:
    name, dtype = name_of(value).lower(), value.dtype
    assert dtype is not None
    if dtype == ir.DataType.STRING:
        words = _WORDS if style is STYLES[0] else ("1", "2", "30")
        return rng.choice(words, shape)
    if "mask" in name.replace("masked", "") or _masks_scores(value, facts):
        return _mask(shape, rng)
    if dtype == ir.DataType.BOOL:
        return rng.random(shape) < 0.5
    if style is not STYLES[-1] and (limit := min(index_limits(value, facts), default=None)):
        # An index may be moved by arithmetic on another path, so the later styles stay low.
        return rng.integers(0, limit if style is STYLES[0] else min(limit, 2), shape)
    if dtype.is_floating_point():
        if style.floats is None:
            return rng.standard_normal(shape, np.float32)
        return rng.uniform(*style.floats, shape)
    if style is STYLES[0] and dtype.itemsize == 1:
        return rng.integers(int(dtype.min), int(dtype.max), shape, endpoint=True)
    if style is STYLES[0] and "len" in name and len(shape) == 1:
        return np.full(shape, length)
    return rng.integers(*style.integers, shape, endpoint=True)


def _mask(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Rows of ones with padding at the end, as a tokenizer makes them. No row is all padding."""
    if not shape or shape[-1] < 2:
        return np.ones(shape, bool)
    kept = rng.integers(shape[-1] // 2, shape[-1], (*shape[:-1], 1))
    kept.reshape(-1)[1:2] = shape[-1]
    return np.asarray(np.arange(shape[-1]) < kept)


def _readers(value: ir.Value, through: frozenset[str]) -> Iterator[tuple[ir.Node, int]]:
    """The nodes that read a value, directly or through these operators, each with the position."""
    pending, seen = [value], {value}
    while pending:
        for node, position in pending.pop().uses():
            yield node, position
            if op_of(node) in through and not (op_of(node) in _INDEXED and position == 1):
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)


def _masks_scores(value: ir.Value, facts: Facts) -> bool:
    """Whether it is used as in `(1 - mask) * -3.4e38`."""
    factors = (
        facts[node.inputs[1 - position]].constant
        for node, position in _readers(value, _PASSED_ON | {"Sub"})
        if node.op_type == "Mul"
    )
    return any(x is not None and x.size == 1 and abs(x.item()) > -MASKED for x in factors)


def index_limits(value: ir.Value, facts: Facts) -> Iterator[int]:
    """The fixed sizes of the axes that this input indexes, after any casts and moves."""
    for node, position in _readers(value, _PASSED_ON):
        if op_of(node) in _INDEXED and position == 1:
            yield from _indexed_sizes(node, facts)


def _indexed_sizes(node: ir.Node, facts: Facts) -> list[int]:
    data = node.inputs[0]
    dims = facts[data].shape or () if data else ()
    if not node.op_type.endswith("ND"):
        dims = dims[node.attributes.get_int("axis", 0) :][:1]
    return [dim for dim in dims if isinstance(dim, int)]
