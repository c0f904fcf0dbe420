"""How much further each sum runs at the profiles' largest shapes than in one run."""

import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.graph.topology import data_dependent, name_of
from engines.operators.traits import CASTS, MATRIX_PRODUCTS, MOVES, op_of
from engines.records.report import Profile
from engines.reference.floats import is_float
from engines.rules import Dim, Facts, evaluate

# The power of the length that each result grows with, if the longer input repeats the shorter.
_POWERS: dict[str, float] = {
    "CumSum": 1, "DFT": 1, "Einsum": 1, "Gemm": 1, "MatMul": 1, "ReduceL1": 1, "ReduceL2": 0.5,
    "ReduceSum": 1, "ReduceSumSquare": 1, "LpNormalization": -1, "GlobalLpPool": 1,
}  # fmt: skip
# A backend may add up the terms of these one by one in the node's own type.
_ACCUMULATING = frozenset({
    "CumSum", "LpNormalization", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMean", "ReduceSum",
    "ReduceSumSquare",
})  # fmt: skip
# In FP16 a sum of 2,048 like terms no longer grows at all, and drifts long before. A layer's width
# is let off the lower limit, or no normalisation could be narrowed.
_MOST_TERMS, _MOST_FREE_TERMS = 2048, 256
_BEFORE_AN_AVERAGE = MOVES | CASTS | {"Dropout"}
_PRODUCTS = MATRIX_PRODUCTS | {"Einsum"}


class Lengths:
    def __init__(self, model: ir.Model, facts: Facts, profiles: Sequence[Profile]) -> None:
        self._facts, self._opset = facts, model.opset_imports.get("", 1)
        self._varying = data_dependent(model.graph)
        self._sizes = [
            {
                str(dim): size
                for value in model.graph.inputs
                if (found := profile.get(name_of(value)))
                for dim, size in zip(facts[value].shape or (), found.max, strict=False)
            }
            for profile in profiles
        ]
        # For an axis of which nothing is known, such as the result of NonZero.
        self._longest = max(
            (size for sizes in self._sizes for dim, size in sizes.items() if not dim.isdigit()),
            default=0,
        )
        self._sums = {
            node
            for node in model.graph.all_nodes()
            if op_of(node) in _POWERS and not _is_average(node)
        }

    def growth(self, node: ir.Node, inputs: Sequence[Any]) -> float:
        """The factor by which the node's result can change."""
        if node not in self._sums or not is_float(inputs[0]):
            return 1
        power = _POWERS[op_of(node)]
        if "Lp" in op_of(node):
            power /= node.attributes.get_int("p", 2)
        return float((self.terms(node, inputs) / max(self._count(node, inputs), 1)) ** power)

    def terms(self, node: ir.Node, inputs: Sequence[Any]) -> int:
        """The most numbers that the node adds up for one of its results."""
        axes, counts = self._axes(node, inputs), [1, self._count(node, inputs)]
        for sizes in self._sizes:
            known = [evaluate(dim, sizes) for dim, _ in axes]
            pairs = zip(known, axes, strict=True)
            count = math.prod(seen if size is None else size for size, (_, seen) in pairs)
            counts.append(max(count, self._longest) if None in known else count)
        return max(counts)

    def is_long(self, node: ir.Node, inputs: Sequence[Any]) -> bool:
        """Whether the node has more terms than a low type can add up."""
        if op_of(node) not in _ACCUMULATING:
            return False
        is_fixed = all(isinstance(dim, int) for dim, _ in self._axes(node, inputs))
        return self.terms(node, inputs) > (_MOST_TERMS if is_fixed else _MOST_FREE_TERMS)

    def stretch(self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        """An observer that makes each sum what it would be at the largest shapes."""
        factor = self.growth(node, inputs)
        return [x if factor == 1 else np.asarray(x * factor, x.dtype) for x in results]

    def _count(self, node: ir.Node, inputs: Sequence[Any]) -> int:
        return math.prod(inputs[0].shape[axis] for axis in _summed_axes(node, inputs, self._opset))

    def _axes(self, node: ir.Node, inputs: Sequence[Any]) -> list[tuple["Dim | None", int]]:
        """Each axis that may be summed: what is known of its size, and its size in this run."""
        dims, shape = self._facts[node.inputs[0]].shape or (), inputs[0].shape
        pairs = list(zip(dims if len(dims) == len(shape) else repeat(None), shape, strict=False))
        if op_of(node) not in _PRODUCTS and not self._varying.isdisjoint(node.inputs[1:]):
            return pairs  # A request names the axes.
        return [pairs[axis] for axis in _summed_axes(node, inputs, self._opset)]


def _summed_axes(node: ir.Node, inputs: Sequence[Any], opset: int) -> set[int]:
    """Of the first input. A kernel may accept an axis that is out of range, or named twice."""
    rank = inputs[0].ndim
    return {axis % rank for axis in _named_axes(node, inputs, opset)} if rank else set()


def _named_axes(node: ir.Node, inputs: Sequence[Any], opset: int) -> Sequence[int]:
    op, rank, attributes = op_of(node), inputs[0].ndim, node.attributes
    second, third = [*inputs, None, None][1:3]
    if op == "MatMul":
        return [-1]
    if op == "Gemm":
        return [0 if attributes.get_int("transA", 0) else 1]
    if op == "Einsum":
        return _contracted(attributes.get_string("equation", "").replace(" ", ""))
    if op in ("LogSoftmax", "Softmax") and opset < 13:
        return range(attributes.get_int("axis", 1) % rank, rank)
    if op in ("LogSoftmax", "LpNormalization", "Softmax"):
        return [attributes.get_int("axis", -1)]
    if op == "GlobalLpPool":
        return range(2, rank)
    if op == "DFT":
        return [attributes.get_int("axis", -2)] if third is None else np.ravel(third).tolist()
    axes = attributes.get_ints("axes") if second is None else np.ravel(second).tolist()
    return axes or ([] if attributes.get_int("noop_with_empty_axes", 0) else range(rank))


def _contracted(equation: str) -> list[int]:
    given, arrow, made = equation.partition("->")
    before, _, after = given.split(",")[0].partition("...")
    places = [*enumerate(before), *enumerate(after, -len(after))]
    return [axis for axis, x in places if (x not in made if arrow else given.count(x) > 1)]


def _is_average(node: ir.Node) -> bool:
    """Whether it multiplies by a Softmax, whose weights add up to 1 at any length."""
    pending = list(node.inputs[:1]) if op_of(node) in _PRODUCTS else []
    seen = set()
    while pending:
        maker = value.producer() if (value := pending.pop()) else None
        if maker and op_of(maker) == "Softmax":
            return True
        if maker and op_of(maker) in _BEFORE_AN_AVERAGE and maker not in seen:
            seen.add(maker)
            pending += maker.inputs[1:] if op_of(maker) == "Where" else maker.inputs[:1]
    return False
