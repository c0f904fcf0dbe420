"""What a rule sees of a node, and the one relation that most rules are stated in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import onnx_ir as ir

from engines.batching.states import SHARED, SIZES, Rows, State, Unproved
from engines.rules import Dim, Expr, Fact, Facts, symbols_of
from engines.rules.dims import exact_quotient
from engines.rules.values import as_dims
from engines.text import format_shape, quote

# For each axis of an input, the axis of the result that it runs along. None where the operator
# reads across it.
Axes: TypeAlias = Sequence[int | None]


@dataclass(eq=False)
class Tensor:
    value: ir.Value
    fact: Fact
    state: State

    def __str__(self) -> str:
        return quote(self.value.name)

    @property
    def shape(self) -> "tuple[Dim | None, ...]":
        if self.fact.shape is None:
            raise Unproved(f"has {self}, whose rank is unknown")
        return self.fact.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def sizes(self) -> list[Dim]:
        sizes = [dim for dim in self.shape if dim is not None]
        if len(sizes) < self.rank:
            raise Unproved(f"has {self}, whose shape is known only as {format_shape(self.shape)}")
        return sizes

    @property
    def elements(self) -> list[Dim]:
        if self.fact.value is None:
            raise Unproved(f"depends on {self}, which is known only at run time")
        return as_dims(self.fact.value)

    @property
    def integers(self) -> list[int]:
        if self.fact.constant is None:
            raise Unproved(f"depends on {self}, which is not a constant")
        return [int(element) for element in self.fact.constant.flat]

    def index(self, axis: int) -> int:
        return axis + self.rank if axis < 0 else axis

    def across(self, *axes: int) -> Axes:
        """Every axis stays in its place, and these are read across."""
        read = set(map(self.index, axes))
        return [None if axis in read else axis for axis in range(self.rank)]

    def leading(self, count: int) -> Axes:
        """The axes before this one stay in their places, and the rest are read across."""
        return self.across(*range(max(self.index(count), 0), self.rank))

    def aligned(self, rank: int) -> Axes:
        """As broadcasting lines it up with a result of this rank."""
        return range(rank - self.rank, rank)


class Scope(Protocol):
    batch: Expr
    facts: Facts

    def tensor(self, value: ir.Value) -> Tensor: ...

    def follow(self, graph: ir.Graph, inputs: Sequence[State]) -> list[State]: ...


class Site:
    """One node. An input that its rule says nothing of must be shared."""

    def __init__(self, node: ir.Node, scope: Scope) -> None:
        self.node, self.scope = node, scope
        self.inputs = [None if value is None else scope.tensor(value) for value in node.inputs]
        self.out = Tensor(node.outputs[0], scope.facts[node.outputs[0]], SHARED)
        self._explained: set[Tensor | None] = {None}

    def carry(self, *operands: tuple[Tensor | None, Axes], broadcasts: bool = False) -> Rows:
        """Each index of a result's axis is computed from the same index of the inputs' axes."""
        given = [(x, axes) for x, axes in operands if x is not None]
        self.explain(*(x for x, _ in given if isinstance(x.state, Rows)))
        self.require_shared(x for x, _ in given)
        found = {}
        for x, axes in given:
            if isinstance(x.state, Rows):
                target = axes[x.state.axis] if x.state.axis < len(axes) else None
                if target is None or axes.count(target) > 1:
                    raise Unproved(f"works across axis {x.state.axis} of {x}, which holds the rows")
                found[Rows(target, x.state.outer), x.shape[x.state.axis]] = x
        if not found:
            self.require_shared(self.inputs)
        if len(found) != 1:
            names = " and ".join(map(str, found.values()))
            raise Unproved(f"pairs different rows of {names}")
        ((rows, _),) = found
        for x, axes in given:
            if x.state is SHARED and rows.axis in axes:
                size = x.shape[axes.index(rows.axis)]
                if size != 1 or not broadcasts:
                    raise Unproved(f"gives each place in the batch its own part of {x}")
        return rows

    def rows_of(self, x: Tensor) -> Rows:
        return self.carry((x, x.across()))

    def unchanged(self, x: Tensor, rows: Rows) -> Rows:
        """The result has as many places on the rows' axis as `x`."""
        if self.out.shape[rows.axis] != x.shape[rows.axis]:
            raise Unproved(f"changes the size of axis {rows.axis} of {x}, which holds the rows")
        return rows

    def batch_axis(self, x: Tensor) -> tuple[int, Dim]:
        """The one axis that grows with the batch, and how many of its places a row takes."""
        axes = [axis for axis, dim in enumerate(x.shape) if self.has_batch(dim)]
        size = x.shape[axes[0]] if len(axes) == 1 else None
        share = None if size is None else exact_quotient(size, self.scope.batch)
        if share is None or self.has_batch(share):
            raise Unproved(f"gives {x} the shape {format_shape(x.shape)}, with no one axis of rows")
        return axes[0], share

    def has_batch(self, dim: "Dim | None") -> bool:
        return str(self.scope.batch) in symbols_of(dim)

    def as_sizes(self, *tensors: Tensor | None) -> None:
        """These inputs only say what shape the result has, so the batch size may be in them."""
        self.explain(*(x for x in tensors if x is not None and x.state is SIZES))
        self.require_shared(tensors)

    def only_at(self, sizes: Tensor | None, index: int | None) -> None:
        """No other element of these sizes has the batch size in it."""
        self.as_sizes(sizes)
        if sizes is not None and sizes.state is SIZES:
            count = len(sizes.elements)
            for place, element in enumerate(sizes.elements):
                if index not in (place, place - count) and self.has_batch(element):
                    raise Unproved(f"applies the batch size in {sizes} to an axis without rows")

    def explain(self, *tensors: Tensor | None) -> None:
        """The rule has accounted for these inputs, whatever their state."""
        self._explained.update(tensors)

    def require_shared(self, tensors: Iterable[Tensor | None]) -> None:
        for x in tensors:
            if x is None or x.state is SHARED or x in self._explained:
                continue
            if x.state is SIZES:
                raise Unproved(f"computes with the batch size, which is in {x}")
            raise Unproved(f"applies {x}, which depends on the rows, to all of them")
