"""Follows positions, timesteps and sizes from their integers to where they are bounded.

FP16 counts exactly up to 2,048 and BF16 up to 256, and no trace sees every count that may come.
"""

from collections.abc import Iterable
from enum import IntEnum

import onnx_ir as ir

from engines.graph.topology import data_dependent, subgraphs, upstream
from engines.operators.traits import (
    CASTS,
    MATRIX_PRODUCTS,
    MEASURES,
    MOVES,
    REDUCTIONS,
    RESIZES,
    op_of,
)
from engines.rewrites.precision.scales import is_mask
from engines.rules import Facts

_SUMS = frozenset({"CumSum", "ReduceSum"})
_PICKS = frozenset({"ArgMax", "ArgMin", "NonZero", "TopK"})
# The result of these is as unbounded as an input.
_PASSING = MOVES | CASTS | _SUMS | {
    "Abs", "Add", "Ceil", "Clip", "Div", "Exp", "Floor", "LeakyRelu", "Log", "Max", "Mean", "Min",
    "Mod", "Mul", "Neg", "Pow", "Range", "Reciprocal", "ReduceMax", "ReduceMean", "ReduceMin",
    "ReduceProd", "Relu", "Round", "ScatterElements", "ScatterND", "Sqrt", "Sub", "Sum",
}  # fmt: skip
_ONE_OPERAND = (MOVES - {"Concat"}) | CASTS | RESIZES | {"CumSum"}
_EXACT_UP_TO = 256


class _Kind(IntEnum):
    OTHER = 0
    FLAG = 1  # A mask's 0 or 1. Only a sum of these is unbounded.
    FRACTION = 2  # Something divided by a count, which is bounded once it has met the data.
    COUNT = 3


_INVERSES = {_Kind.COUNT: _Kind.FRACTION, _Kind.FRACTION: _Kind.COUNT}


def counting_nodes(model: ir.Model, facts: Facts) -> set[ir.Node]:
    """The nodes that compute with a float made from an unbounded integer."""
    inputs = {value: _kind_of_input(value) for value in model.graph.inputs}
    return _Flow(model, facts, inputs, from_sizes=True).nodes


def angle_nodes(model: ir.Model, facts: Facts) -> set[ir.Node]:
    """The nodes between an input, such as a timestep, or a table and its sine or cosine."""
    waves = [node for node in model.graph.all_nodes() if op_of(node) in ("Cos", "Sin")]
    if not waves:
        return set()
    inputs = dict.fromkeys(model.graph.inputs, _Kind.COUNT)
    reached = _Flow(model, facts, inputs, from_sizes=False).nodes
    return reached & upstream(node.outputs[0] for node in waves if node in reached)


class _Flow:
    def __init__(
        self, model: ir.Model, facts: Facts, inputs: dict[ir.Value, _Kind], *, from_sizes: bool
    ) -> None:
        self._facts, self._kinds, self._from_sizes = facts, inputs, from_sizes
        self._varying = data_dependent(model.graph)
        self.nodes: set[ir.Node] = set()
        self._walk(model.graph)

    def _walk(self, graph: ir.Graph) -> None:
        for node in graph:
            if subgraphs(node):
                self._enter(node)
                continue
            kind = self._result(node)
            for value in node.outputs:
                self._kinds[value] = self._of_type(value, kind, node)
            ends = [v for v in (*_operands(node), *node.outputs) if self._is_counted(v)]
            if ends and op_of(node) not in MEASURES:
                self.nodes.add(node)
                if kind >= _Kind.FRACTION:
                    self._add_factors(node)

    def _enter(self, node: ir.Node) -> None:
        for body in subgraphs(node):
            for outer, inner in zip(node.inputs[::-1], body.inputs[::-1], strict=False):
                self._raise(inner, outer)
            if op_of(node) == "Loop" and self._from_sizes:
                self._kinds[body.inputs[0]] = _Kind.COUNT
            carried = list(zip(body.inputs[op_of(node) == "Loop" :], body.outputs, strict=False))
            self._walk(body)
            # One trip's results are the next one's inputs.
            while behind := [(a, b) for a, b in carried if self._kind(a) < self._kind(b)]:
                for inner, result in behind:
                    self._raise(inner, result)
                self._walk(body)
            for result, value in zip(body.outputs[::-1], node.outputs[::-1], strict=False):
                self._raise(value, result)

    def _raise(self, value: ir.Value, like: ir.Value | None) -> None:
        self._kinds[value] = max(self._kind(value), self._kind(like))

    def _result(self, node: ir.Node) -> _Kind:
        op, operands = op_of(node), _operands(node)
        kinds = [self._kind(value) for value in operands]
        kind = max(kinds, default=_Kind.OTHER)
        if op in MEASURES:
            return _Kind.COUNT if self._from_sizes else _Kind.OTHER
        if kind == _Kind.OTHER and self._makes_positions(node):
            return _Kind.COUNT
        if not (op in _PASSING or self._is_outer_product(node)) or self._is_bounded(node):
            return _Kind.OTHER
        if kind == _Kind.FLAG:
            if any(not self._kind(value) and value in self._varying for value in operands):
                return _Kind.OTHER
            return _Kind.COUNT if op in _SUMS and self._from_sizes else kind
        if op == "Reciprocal" or (op == "Div" and kinds[0] < _Kind.COUNT):
            kind = max([*kinds[:-1], _INVERSES.get(kinds[-1], _Kind.OTHER)])
        meets_data = any(v in self._varying and not self._is_counted(v) for v in operands)
        return _Kind.OTHER if kind == _Kind.FRACTION and meets_data else kind

    def _of_type(self, value: ir.Value, kind: _Kind, node: ir.Node) -> _Kind:
        fact = self._facts[value]
        if fact.dtype == ir.DataType.BOOL:
            return _Kind.FLAG
        if kind >= _Kind.FRACTION and fact.constant is not None:
            return _Kind.OTHER
        if _is_float(fact.dtype) or fact.dtype is None:
            return kind
        if not fact.dtype.is_integer() or fact.dtype.itemsize <= 1:
            return kind if kind == _Kind.FLAG else _Kind.OTHER
        is_count = op_of(node) in _PICKS or kind >= _Kind.FRACTION
        return _Kind.COUNT if is_count and self._from_sizes else min(kind, _Kind.FLAG)

    def _makes_positions(self, node: ir.Node) -> bool:
        """Whether it counts up constants, or takes as much of a stored list as a request needs."""
        if op_of(node) not in ("CumSum", "Gather", "Slice") or node.inputs[0] in self._varying:
            return False
        if self._facts[node.outputs[0]].constant is not None:
            return False
        # A stored list of floats is an embedding, unless it leads to a sine.
        is_embedding = self._from_sizes and _is_float(self._facts[node.inputs[0]].dtype)
        return op_of(node) == "CumSum" or not is_embedding

    def _is_outer_product(self, node: ir.Node) -> bool:
        """Each position times each rate, with nothing summed."""
        if op_of(node) == "Einsum":
            given, arrow, made = node.attributes.get_string("equation", "").partition("->")
            letters = [letter for letter in given if letter.isalpha()]
            return all(x in made if arrow else letters.count(x) == 1 for x in letters)
        if op_of(node) not in MATRIX_PRODUCTS:
            return False
        first, second = (self._facts[value].shape or () for value in node.inputs[:2])
        if node.attributes.get_int("transA", 0):
            return first[:1] == (1,)
        return first[-1:] == (1,) or (op_of(node) == "MatMul" and second[-2:-1] == (1,))

    def _is_bounded(self, node: ir.Node) -> bool:
        if op_of(node) == "Clip" and len(node.inputs) == 3:
            return all(map(self._is_small, node.inputs[1:]))
        return op_of(node) == "Mod" and self._is_small(node.inputs[1])

    def _is_small(self, value: ir.Value | None) -> bool:
        constant = self._facts[value].constant
        return constant is not None and bool((abs(constant) <= _EXACT_UP_TO).all())

    def _add_factors(self, node: ir.Node) -> None:
        """A rate that is rounded to FP16 is as far off at a large position as the position."""
        pending = [v for v in _operands(node) if v not in self._varying]
        while pending:
            value = pending.pop()
            maker = value.producer()
            if maker and maker not in self.nodes and _is_float(self._facts[value].dtype):
                self.nodes.add(maker)
                pending += _operands(maker)

    def _kind(self, value: ir.Value | None) -> _Kind:
        return self._kinds.get(value, _Kind.OTHER) if value else _Kind.OTHER

    def _is_counted(self, value: ir.Value) -> bool:
        return self._kind(value) >= _Kind.FRACTION and _is_float(self._facts[value].dtype)


def _operands(node: ir.Node) -> list[ir.Value]:
    """The inputs whose numbers reach the result, and not those that give a shape or an index."""
    op = op_of(node)
    inputs: Iterable[ir.Value | None] = node.inputs
    if op == "Where":
        inputs = node.inputs[1:]
    elif op in ("ScatterElements", "ScatterND"):
        inputs = node.inputs[::2]
    elif op in _ONE_OPERAND or op in REDUCTIONS:
        inputs = node.inputs[:1]
    return [value for value in inputs if value]


def _kind_of_input(value: ir.Value) -> _Kind:
    dtype = value.dtype
    if is_mask(value) or dtype == ir.DataType.BOOL:
        return _Kind.FLAG
    return _Kind.COUNT if dtype and dtype.is_integer() and dtype.itemsize > 1 else _Kind.OTHER


def _is_float(dtype: ir.DataType | None) -> bool:
    return dtype is not None and dtype.is_floating_point()
