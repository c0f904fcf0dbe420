"""Writes `x[mask] = value` as a Where, so that no shape depends on the data.

Exporters write it as a ScatterND at the places that a NonZero finds.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.graph.topology import input_at
from engines.operators.traits import BROADCASTING, ELEMENTWISE, RESHAPES, op_of
from engines.rewrites.repairs.axes import integers, on_axes
from engines.rewrites.repairs.selections import Selections, Shape, made_by, same
from engines.rules import Facts, symbols_of

_T = ir.DataType
_REDUCTIONS = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_EACH_ALONE = (ELEMENTWISE | BROADCASTING) - {"BitCast", "Dropout"}
# In integers these fail on some of the elements that the mask is there to avoid.
_PARTIAL = ("Div", "Mod", "Pow")
_DEEPEST = 64
# Adds the nodes that compute a value, once all of a pattern is known to match.
_Make = Callable[[], ir.Value]


def assign_with_where(node: ir.Node, facts: Facts, opset: int, names: Names) -> bool:
    """Rewrite the node if it is such a ScatterND."""
    if op_of(node) != "ScatterND" or not (shape := facts[node.inputs[0]].shape):
        return False
    patch = Patch(node, names)
    if not (found := _Assignment(node, shape, facts, opset, patch).match()):
        return False
    data, (mask, values) = node.inputs[0], (make() for make in found)
    if reduction := _REDUCTIONS.get(node.attributes.get_string("reduction", "none")):
        values = patch.add(reduction, data, values)
    patch.become("Where", mask, values, data)
    return True


class _Assignment:
    def __init__(self, node: ir.Node, shape: Shape, facts: Facts, opset: int, patch: Patch) -> None:
        self._node, self._shape, self._facts = node, shape, facts
        self._opset, self._patch, self._selections = opset, patch, Selections(facts)
        self._spread: dict[ir.Value | None, _Make | None] = {}

    def match(self) -> tuple[_Make, _Make] | None:
        """The mask and the new values, both of which broadcast to the data's shape."""
        if mask := self._selections.mask_of(self._node):
            rows = self._selections.rows_of(mask)
            values = self._in_place(rows) or self._in_order(mask, rows)
            return values and (lambda: self._lifted(rows, 0), values)
        if (across := self._selections.across(self._node)) is None:
            return None
        source, is_stretched = self._source()
        adds_up = self._node.attributes.get_string("reduction", "none") != "none"
        if not (is_stretched and source) or adds_up:
            return None
        return lambda: self._lifted(*across), lambda: self._scalar(source)

    def _source(self, rank: int | None = None) -> tuple[ir.Value | None, bool]:
        """The updates before they were flattened and cut, and whether they were stretched too.

        That is, a single element in any way, or several to whole rows of this rank.
        """
        value = self._uncut(self._node.inputs[2])
        is_whole = value is self._node.inputs[2]
        while (node := made_by(value, "Cast", *RESHAPES)) and self._keeps_type(node):
            value = node.inputs[0]
        source = stretch.inputs[0] if (stretch := made_by(value, "Expand")) else None
        if source and (self._is_single(source) or (is_whole and self._rank(value) == rank)):
            return source, True
        return value, False

    def _keeps_type(self, node: ir.Node) -> bool:
        return self._facts[node.inputs[0]].dtype == self._facts[node.outputs[0]].dtype

    def _uncut(self, value: ir.Value | None) -> ir.Value | None:
        """The vector of which this is the beginning."""
        if (node := made_by(value, "Slice")) is None or self._rank(value) != 1:
            return value
        start, step = (self._facts[input_at(node, index)].constant for index in (1, 4))
        is_dense = input_at(node, 4) is None or (step is not None and (step == 1).all())
        return node.inputs[0] if start is not None and not start.any() and is_dense else value

    def _in_place(self, rows: ir.Value) -> _Make | None:
        """Values that are the same for each row, or computed from the elements in their place."""
        tail = self._shape[self._rank(rows) :]
        source, is_stretched = self._source(1 + len(tail))
        if source is None or (own := self._facts[source].shape) is None:
            return None
        if is_stretched and self._is_single(source):
            return lambda: self._scalar(source)
        inner = own[max(len(own) - len(tail), 0) :]
        while is_stretched and inner[:1] == (1,):
            inner = inner[1:]
        if not same(inner, tail[len(tail) - len(inner) :] if is_stretched else tail):
            return None
        make = self._everywhere(source, rows, 1 + len(tail), _DEEPEST)
        return make if is_stretched or self._follows_the_data(source) else None

    def _everywhere(
        self, value: ir.Value | None, rows: ir.Value, rank: int, depth: int
    ) -> _Make | None:
        """The value for all rows, where it has a first axis of the chosen ones."""
        if value not in self._spread:
            make = self._trace(value, rows, rank, depth) if value and depth else None
            self._spread[value] = make and cache(make)
        return self._spread[value]

    def _trace(self, value: ir.Value, rows: ir.Value, rank: int, depth: int) -> _Make | None:
        shape, node = self._facts[value].shape, value.producer()
        if shape is None or len(shape) > rank:
            return None
        if not self._follows_the_data(value):
            return (lambda: value) if len(shape) < rank or shape[0] == 1 else None
        if node is None or len(shape) != rank:
            return None
        if op_of(node) == "GatherND":
            mask, data = self._selections.mask_of(node), node.inputs[0]
            if not (mask and data and self._selections.rows_of(mask) is rows):
                return None
            return (lambda: data) if self._rank(mask) == self._rank(rows) else None
        dtype = self._facts[value].dtype
        if op_of(node) not in _EACH_ALONE or dtype is None:
            return None
        if node.op_type in _PARTIAL and dtype.is_integer():
            return None
        makes = {v: self._everywhere(v, rows, rank, depth - 1) for v in node.inputs if v}
        if not all(makes.values()):
            return None

        def make() -> ir.Value:
            operands = [made() if v and (made := makes[v]) else None for v in node.inputs]
            return self._patch.add(node.op_type, *operands, **node.attributes)

        return make

    def _in_order(self, mask: ir.Value, rows: ir.Value) -> _Make | None:
        """Values that are dealt out one after the other, as by masked_scatter."""
        source, is_stretched = self._source(1 + len(self._shape) - self._rank(rows))
        if is_stretched:
            mask = rows
        else:
            source = self._uncut(self._node.inputs[2])
        own, patch = self._facts[source].shape, self._patch
        if not own or self._follows_the_data(source):
            return None
        if not same(own[1:], self._shape[self._rank(mask) :]):
            return None

        def make() -> ir.Value:
            chosen = patch.cast(self._as_bool(mask), _T.INT32)
            flat, axis = patch.add("Reshape", chosen, integers(patch, -1)), np.zeros((), np.int64)
            counts = patch.add("CumSum", flat, patch.constant(axis))
            places = patch.add("Mul", counts, flat)
            if is_stretched:  # A single row serves for all.
                count = patch.add("Gather", patch.add("Shape", source), integers(patch, 0))
                is_single = patch.add("Equal", count, integers(patch, 1))
                places = patch.add("Where", is_single, flat, places)
            places = patch.add("Reshape", places, patch.add("Shape", chosen))
            # The places that the mask leaves out read a row of zeros, put in front.
            padded = patch.add("Pad", source, integers(patch, 1, *[0] * (2 * len(own) - 1)))
            return patch.add("Gather", padded, places, axis=0)

        return make

    def _lifted(self, mask: ir.Value, first_axis: int) -> ir.Value:
        rank, flags = self._rank(mask), self._as_bool(mask)
        axes = range(rank, len(self._shape) - first_axis)
        return on_axes("Unsqueeze", flags, axes, self._opset, self._patch) if axes else flags

    def _as_bool(self, mask: ir.Value) -> ir.Value:
        return mask if self._facts[mask].dtype == _T.BOOL else self._patch.cast(mask, _T.BOOL)

    def _scalar(self, value: ir.Value) -> ir.Value:
        is_scalar = self._facts[value].shape == ()
        return value if is_scalar else self._patch.add("Reshape", value, integers(self._patch))

    def _is_single(self, value: ir.Value) -> bool:
        shape = self._facts[value].shape
        return shape is not None and all(dim == 1 for dim in shape)

    def _rank(self, value: ir.Value | None) -> int:
        return len(self._facts[value].shape or ())

    def _follows_the_data(self, value: ir.Value | None) -> bool:
        """Whether its size may depend on the elements of a tensor."""
        return any(
            dim is None or not symbols_of(dim).isdisjoint(self._facts.data_dependent)
            for dim in self._facts[value].shape or ()
        )
