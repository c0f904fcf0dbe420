"""Indices that count rows, as in `mask[arange(batch), keys]`.

Such a tensor differs with a row's place, so it is at fault wherever else it goes. As an index it
is harmless if it provably stays inside the row that it stands for.
"""

from dataclasses import dataclass

import onnx_ir as ir

from engines.batching.site import Site, Tensor
from engines.batching.states import SHARED, Rows, Unproved
from engines.operators.traits import op_of
from engines.rules import Dim, symbols_of
from engines.rules.ordering import at_least, maximum, minimum

_INDEX_TYPES = ir.DataType.INT32, ir.DataType.INT64
_KEEPS_ELEMENTS = "Cast", "Expand", "Identity", "Squeeze", "Transpose", "Unsqueeze"
_MOST_STEPS = 64


@dataclass(frozen=True)
class _Span:
    """In row i, each element is `i * step` plus what it is for that row alone: `low` to `high`."""

    step: Dim
    low: Dim
    high: Dim


def own_row(s: Site, indices: Tensor, share: Dim) -> int:
    """The axis of `indices` along which each row names only its own `share` of the places."""
    span = _Reader(s).span(indices)
    if not (span.step == share and at_least(span.low, 0) and at_least(share - 1, span.high)):
        raise Unproved(f"may reach other rows with {indices}")
    return s.batch_axis(indices)[0]


def picks_own_row(s: Site, indices: Tensor, share: Dim) -> int:
    """The same for tuples of indices, of which the first names the row."""
    node = indices.value.producer()
    if node is None or op_of(node) != "Concat":
        raise Unproved(f"may reach other rows with {indices}")
    first, *others = [s.scope.tensor(value) for value in node.inputs if value is not None]
    axis = own_row(s, first, share)
    by_last_axis = first.index(node.attributes.get_int("axis", 1)) == first.rank - 1
    if not by_last_axis or first.shape[-1] != 1 or any(x.state != Rows(axis) for x in others):
        raise Unproved(f"may reach other rows with {indices}")
    return axis


class _Reader:
    """Works back from an index to the ranges and constants that it is made of."""

    def __init__(self, s: Site) -> None:
        self._s, self._steps = s, 0

    def span(self, x: Tensor) -> _Span:
        self._steps += 1
        if self._steps > _MOST_STEPS or x.fact.dtype not in _INDEX_TYPES:
            raise Unproved(f"cannot be followed back through {x}")
        # With one place for each row on one axis, no step below can move an element to another row.
        if x.state is not SHARED and (self._s.batch_axis(x)[1] != 1 or self._has_loose_size(x)):
            raise Unproved(f"has no one place for each row in {x}")
        if x.state is SHARED and x.fact.value is not None:
            return _Span(0, minimum(*x.elements), maximum(*x.elements))
        if (node := x.value.producer()) is None or node.domain:
            raise Unproved(f"takes indices from {x}, which may hold anything")
        inputs = [self._s.scope.tensor(value) for value in node.inputs if value is not None]
        return self._of_node(node, x, *inputs)

    def _has_loose_size(self, x: Tensor) -> bool:
        """Whether data decides a size, and so perhaps the rows do."""
        loose = self._s.scope.facts.data_dependent.keys()
        return any(not loose.isdisjoint(symbols_of(size)) for size in x.sizes)

    def _of_node(self, node: ir.Node, out: Tensor, first: Tensor, *others: Tensor) -> _Span:
        op = node.op_type
        if op in _KEEPS_ELEMENTS or (op == "Reshape" and _long_axes(first) == _long_axes(out)):
            return self.span(first)
        if op == "Range" and first.elements == [0] and others[1].elements == [1]:
            (limit,) = others[0].elements
            if out.state is SHARED:
                return _Span(0, 0, limit - 1)
            if limit == self._s.scope.batch:
                return _Span(1, 0, 0)
        if op in ("ArgMax", "ArgMin") and isinstance(out.state, Rows):
            return _Span(0, 0, first.sizes[node.attributes.get_int("axis", 0)] - 1)
        if op in ("Add", "Mul") and not node.attributes:
            a, b = self.span(first), self.span(others[0])
            if op == "Add":
                return _Span(a.step + b.step, a.low + b.low, a.high + b.high)
            for span, factor in (a, b), (b, a):
                if factor.step == 0 and factor.low == factor.high and at_least(factor.low, 0):
                    return _Span(*(dim * factor.low for dim in (span.step, span.low, span.high)))
        raise Unproved(f"cannot be followed back through {out}")


def _long_axes(x: Tensor) -> list[Dim]:
    return [size for size in x.sizes if size != 1]
