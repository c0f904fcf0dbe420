"""What a run of the reference costs, in a unit that is the same on every machine.

One unit of work is one floating-point operation of a matrix product. A core does about 5e10 a
second.
"""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.graph.topology import name_of
from engines.operators.traits import (
    INTEGER_MATRIX_PRODUCTS,
    MATRIX_PRODUCTS,
    RECURRENT,
    RESHAPES,
    op_of,
)
from engines.reference.evaluator import EvaluationError
from engines.rules import Dim, Facts, evaluate

_PER_NODE = 2e6
_PER_ELEMENT = 100.0
_PER_INPUT_ELEMENT = 1e3  # To draw it.
_PER_SAMPLED_ELEMENT = 5e3
# These take as long as so many plain passes over their results.
_PASSES = {"Conv": 4, "Erf": 6, "Gelu": 6, "MaxPool": 8, "Resize": 8, "Sigmoid": 4, "Upsample": 8}
# `onnx.reference` computes these element by element in Python.
_PER_SLOW_ELEMENT = 1e6
_SLOW = {"Col2Im", "DeformConv", "MaxRoiPool", "MaxUnpool", "RoiAlign"}
_MOST_ELEMENTS = 2**28  # In one tensor: 1 GiB of FP32.

_Shape = Sequence[int]
_Dims = tuple["Dim | None", ...]


class OverBudget(EvaluationError):
    def __init__(self) -> None:
        super().__init__("The run is beyond the reference's budget.")


class Workload:
    """The work for inputs of given shapes, as far as the facts tell. `Meter` sees to the rest.

    A model repeats its layers, so nodes with the same operator and shapes are priced once.
    """

    def __init__(self, model: ir.Model, facts: Facts) -> None:
        def shapes(values: Sequence[ir.Value | None]) -> tuple[_Dims, ...]:
            return tuple(tuple(facts[value].shape or ()) if value else () for value in values)

        inputs = model.graph.inputs
        self._inputs = dict(zip(map(name_of, inputs), shapes(inputs), strict=True))
        self._nodes = Counter(
            (op_of(node), shapes(node.inputs[:4]), shapes(node.outputs))
            for node in model.graph.all_nodes()
        )

    def __call__(self, shapes: Mapping[str, _Shape]) -> float:
        sizes = {
            str(dim): size
            for name, dims in self._inputs.items()
            for dim, size in zip(dims, shapes[name], strict=False)
        }

        @functools.cache
        def size_of(dim: "Dim | None") -> int:
            size = evaluate(dim, sizes)
            return 1 if size is None else max(size, 0)

        def sized(tensors: Sequence[_Dims]) -> list[_Shape]:
            return [[*map(size_of, dims)] for dims in tensors]

        if any(math.prod(shape) > _MOST_ELEMENTS for shape in shapes.values()):
            return math.inf
        return _PER_INPUT_ELEMENT * sum(map(math.prod, shapes.values())) + sum(
            count * _work(op_type, sized(inputs), sized(outputs))
            for (op_type, inputs, outputs), count in self._nodes.items()
        )


def estimate(model: ir.Model, facts: Facts, shapes: Mapping[str, _Shape]) -> float:
    """For one set of shapes. To price several, keep a `Workload`."""
    return Workload(model, facts)(shapes)


class Meter:
    """An observer that stops a run whose loops or data-dependent sizes take it over a limit."""

    def __init__(self, limit: float) -> None:
        self._left = limit

    def __call__(self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]) -> None:
        self._left -= _work(op_of(node), _shapes(inputs), _shapes(results))
        if self._left < 0:
            raise OverBudget


def _shapes(values: Sequence[Any]) -> list[_Shape]:
    return [value.shape if isinstance(value, np.ndarray) else () for value in values]


def _work(op_type: str, inputs: Sequence[_Shape], outputs: Sequence[_Shape]) -> float:
    if op_type in RESHAPES:
        return _PER_NODE
    elements = sum(map(math.prod, outputs))
    if elements > _MOST_ELEMENTS:
        return math.inf
    # A recurrence loops in Python over its steps, in each direction.
    turns = 1
    if op_type in RECURRENT and len(inputs) > 1 and inputs[0] and inputs[1]:
        turns = max(inputs[0][0] * inputs[1][0], 1)
    return turns * _PER_NODE + elements * _price(op_type) + 2 * _products(op_type, inputs, elements)


def _price(op: str) -> float:
    """Of one element of its results."""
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
