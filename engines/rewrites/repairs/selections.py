"""Finds the mask that the indices of a GatherND or a ScatterND were made from."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from engines.graph.topology import input_at
from engines.operators.traits import RESHAPES, op_of
from engines.rules import Dim, Facts

Shape = tuple["Dim | None", ...]


class _Column(NamedTuple):
    """Where a mask is true, along one of its axes."""

    mask: ir.Value
    axis: int


def made_by(value: ir.Value | None, *wanted: str) -> ir.Node | None:
    node = value.producer() if value else None
    return node if node and op_of(node) in wanted else None


def same(one: Shape | None, other: Shape | None) -> bool:
    return one is not None and one == other and None not in one


class Selections:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def mask_of(self, node: ir.Node) -> ir.Value | None:
        """The mask over the first axes of the node's data, if it takes just those places."""
        shape, columns = self._facts[node.inputs[1]].shape, self._columns(node.inputs[1])
        if not (columns and shape and shape[1:] == (len(columns),)) or node.attributes.get_int(
            "batch_dims"
        ):
            return None
        mask = columns[0].mask
        own, whole = self._facts[mask].shape or (), self._facts[node.inputs[0]].shape or ()
        is_complete = columns == [_Column(mask, axis) for axis in range(len(own))]
        return mask if is_complete and same(own, whole[: len(own)]) else None

    def rows_of(self, mask: ir.Value) -> ir.Value:
        """The mask as it was before an exporter stretched it over the data's further axes."""
        node, shape = made_by(mask, "Cast", "Expand", *RESHAPES), self._facts[mask].shape or ()
        if node is None or not (source := node.inputs[0]):
            return mask
        before = self._facts[source].shape or ()
        if node.op_type == "Cast" and self._facts[source].dtype != ir.DataType.BOOL:
            return mask
        if node.op_type == "Expand" and len(before) == len(shape):
            rows = self.rows_of(source)
            own = self._facts[rows].shape or ()
            return rows if same(own, shape[: len(own)]) else mask
        is_kept = before and same(before, shape[: len(before)]) and node.op_type != "Expand"
        return self.rows_of(source) if is_kept else mask

    def across(self, node: ir.Node) -> tuple[ir.Value, int] | None:
        """For `x[:, mask]`, where the other indices take whole axes: the vector and its axis."""
        join, whole = made_by(node.inputs[1], "Concat"), self._facts[node.inputs[0]].shape or ()
        shape = self._facts[node.inputs[1]].shape or ()
        if join is None or not shape or not shape[-1] == len(join.inputs) <= len(whole):
            return None
        found: list[tuple[ir.Value, int]] = []
        spans: set[int] = set()
        for axis, part in enumerate(join.inputs):
            lift = made_by(part, "Unsqueeze")
            stretch = lift and made_by(lift.inputs[0], "Expand")
            if not stretch or (self._facts[part].shape or [0])[-1] != 1:
                return None
            source = stretch.inputs[0]
            dims = self._facts[source].shape or ()
            long = [place - len(dims) for place, dim in enumerate(dims) if dim != 1]
            # Two indices along one axis would be taken in pairs.
            if len(long) > 1 or spans & set(long):
                return None
            spans.update(long)
            if columns := self._columns(source):
                if len(columns) > 1 or not same(self._facts[columns[0].mask].shape, (whole[axis],)):
                    return None
                found.append((columns[0].mask, axis))
            elif not self._counts_to(source, whole[axis]):
                return None
        return found[0] if len(found) == 1 else None

    def _counts_to(self, value: ir.Value | None, size: "Dim | None") -> bool:
        """Whether its elements are 0, 1, 2... for a whole axis of that size."""
        if (known := self._facts[value].constant) is not None:
            return known.size == size and bool((known.ravel() == np.arange(known.size)).all())
        while node := made_by(value, *RESHAPES):
            value = node.inputs[0]
        if not ((node := made_by(value, "Range")) and same(self._facts[value].shape, (size,))):
            return False
        start, step = (self._facts[node.inputs[index]].constant for index in (0, 2))
        return start is not None and step is not None and (start.item(), step.item()) == (0, 1)

    def _columns(self, value: ir.Value | None) -> list[_Column]:
        """What each row of these indices holds. Empty if they are anything else."""
        if value is None or (node := value.producer()) is None or not node.inputs:
            return []
        op, source, shape = op_of(node), node.inputs[0], self._facts[value].shape or ()
        if op == "NonZero" and source and len(self._facts[source].shape or ()) == 1:
            return [_Column(source, 0)]
        if (
            op == "Transpose"
            and (found := made_by(source, "NonZero"))
            and (mask := found.inputs[0])
        ):
            is_turned = list(node.attributes.get_ints("perm") or [1, 0]) == [1, 0]
            axes = range(len(self._facts[mask].shape or ())) if is_turned else ()
            return [_Column(mask, axis) for axis in axes]
        if op == "Concat" and len(shape) == 2 and node.attributes["axis"].value in (1, -1):
            parts = [self._columns(each) for each in node.inputs]
            columns = [column for part in parts for column in part]
            return columns if all(parts) and len(columns) == shape[1] else []
        if op in ("Slice", "Split"):
            return self._cut(node, value)
        if op in RESHAPES | {"Expand"} and len(columns := self._columns(source)) == 1:
            before = self._facts[source].shape or (None,)
            sizes = [[dim for dim in dims if dim != 1] for dims in (before, shape)]
            return columns if same(tuple(sizes[0]), tuple(sizes[1])) else []
        return []

    def _cut(self, node: ir.Node, value: ir.Value) -> list[_Column]:
        """One column of several."""
        columns, before = self._columns(node.inputs[0]), self._facts[node.inputs[0]].shape or ()
        if len(before) != 2 or not same(self._facts[value].shape, (before[0], 1)):
            return []
        if node.op_type == "Split":
            is_even = len(node.outputs) == len(columns) == before[1]
            is_even &= all(self._facts[each].shape == (before[0], 1) for each in node.outputs)
            return [columns[node.outputs.index(value)]] if is_even else []
        start, axes = (self._facts[input_at(node, index)].constant for index in (1, 3))
        if start is None or axes is None or axes.tolist() not in ([1], [-1]):
            return []
        return columns[start.item() :][:1] if len(columns) == before[1] else []
