"""What a run of the reference costs, in a unit that is the same on every machine.

One unit of work is one floating-point operation of a matrix product. A core does about 5e10 a
second.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.operators.traits import (
    INTEGER_MATRIX_PRODUCTS,
    MATRIX_PRODUCTS,
    RECURRENT,
    RESHAPES,
    op_of,
)
from engines.reference.evaluator import EvaluationError
from engines.rules import Facts, evaluate

_PER_NODE = 2e6
_PER_ELEMENT = 100.0
_PER_INPUT_ELEMENT = 1e3  # To draw it.
_PER_SAMPLED_ELEMENT = 5e3
# These take as long as so many plain passes over their results.
_PASSES = {"Conv": 4, "Erf": 6, "Gelu": 6, "MaxPool": 8, "Resize": 8, "Sigmoid": 4, "Upsample": 8}
# `onnx.reference` computes these element by element in Python.
_PER_SLOW_ELEMENT = 1e6
_SLOW = {"Col2Im", "DeformConv", "MaxUnpool", "RoiAlign"}
_MOST_ELEMENTS = 2**28  # In one tensor: 1 GiB of FP32.

_Shape = Sequence[int]


class OverBudget(EvaluationError):
    def __init__(self) -> None:
        super().__init__("The run is beyond the reference's budget.")


def estimate(model: ir.Model, facts: Facts, shapes: Mapping[str, _Shape]) -> float:
    """The work for inputs of these shapes, as far as the facts tell. `Meter` sees to the rest."""
    sizes = {
        str(dim): size
        for value in model.graph.inputs
        for dim, size in zip(facts[value].shape or (), shapes[value.name or ""], strict=False)
    }

    @functools.cache
    def shape_of(value: ir.Value | None) -> _Shape:
        dims = facts[value].shape or () if value else ()
        known = [None if dim is None else evaluate(dim, sizes) for dim in dims]
        return [1 if size is None else max(size, 0) for size in known]

    if any(math.prod(shape) > _MOST_ELEMENTS for shape in shapes.values()):
        return math.inf
    return _PER_INPUT_ELEMENT * sum(map(math.prod, shapes.values())) + sum(
        _work(node, [*map(shape_of, node.inputs[:4])], [*map(shape_of, node.outputs)])
        for node in model.graph.all_nodes()
    )


class Meter:
    """An observer that stops a run whose loops or data-dependent sizes take it over a limit."""

    def __init__(self, limit: float) -> None:
        self._left = limit

    def __call__(self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        self._left -= _work(node, _shapes(inputs), _shapes(results))
        if self._left < 0:
            raise OverBudget


def _shapes(values: Sequence[Any]) -> list[_Shape]:
    return [value.shape if isinstance(value, np.ndarray) else () for value in values]


def _work(node: ir.Node, inputs: Sequence[_Shape], outputs: Sequence[_Shape]) -> float:
    if op_of(node) in RESHAPES:
        return _PER_NODE
    elements = sum(map(math.prod, outputs))
    if elements > _MOST_ELEMENTS:
        return math.inf
    return _PER_NODE + elements * _price(node) + 2 * _products(op_of(node), inputs, elements)


def _price(node: ir.Node) -> float:
    """Of one element of its results."""
    op = op_of(node)
    if op in _SLOW:
        return _PER_SLOW_ELEMENT
    return _PER_SAMPLED_ELEMENT if op == "GridSample" else _PER_ELEMENT * _PASSES.get(op, 1)


def _products(op_type: str, inputs: Sequence[_Shape], elements: int) -> int:
    if op_type == "QLinearConv" and len(inputs) > 3:
        return elements * math.prod(inputs[3][1:])
    if len(inputs) < 2 or not inputs[0] or not inputs[1]:
        return 0
    first, second = inputs[:2]
    if op_type in MATRIX_PRODUCTS | INTEGER_MATRIX_PRODUCTS | {"Einsum"}:
        return elements * first[-1]
    if op_type in ("Conv", "ConvInteger"):
        return elements * math.prod(second[1:])
    if op_type == "ConvTranspose":
        return math.prod(first) * math.prod(second[1:])
    if op_type in RECURRENT:
        return 2 * math.prod(first[:-1]) * math.prod(second)
    if op_type == "Attention" and len(second) > 1:
        return 2 * math.prod(first) * second[-2]
    return 0
