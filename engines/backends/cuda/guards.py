"""Makes a request fail where a CPU would refuse it and a GPU would not notice.

Given an index that is out of range, CUDA's kernels answer with zeros, clamp it, skip it or read
foreign memory, which can ruin the process. So each index that a request could push out of range is
first compared with its bounds on the GPU. Reshape, which is checked on the host, raises the alarm.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from engines.backends.cuda.alarm import ALARM
from engines.datatypes import Array
from engines.graph.editing import Patch, origin
from engines.graph.names import Names
from engines.operators.traits import op_of
from engines.records.report import Rewrite
from engines.rewrites.division import guard_divisions
from engines.rules import Facts, infer
from engines.text import quote

_T = ir.DataType
_INTEGERS_COMPARE_FROM = 9


class _Indexing(NamedTuple):
    """Which input holds the indices, and into which axis of which other input they point."""

    indices: int
    data: int = 0
    attribute: str | None = None  # The one that names the axis, which is otherwise the first.
    from_the_end: bool = True  # Whether an index may be negative.
    are_lengths: bool = False  # Whether one may equal the size.
    are_tuples: bool = False  # Whether they point into that axis and those after it.


_INDEXING = {
    "Gather": _Indexing(1, attribute="axis"),
    "GatherElements": _Indexing(1, attribute="axis"),
    "Scatter": _Indexing(1, attribute="axis"),
    "ScatterElements": _Indexing(1, attribute="axis"),
    "GatherND": _Indexing(1, attribute="batch_dims", are_tuples=True),
    "ScatterND": _Indexing(1, are_tuples=True),
    "RoiAlign": _Indexing(2, from_the_end=False),
    "RotaryEmbedding": _Indexing(3, data=1, from_the_end=False),
    "ReverseSequence": _Indexing(1, attribute="time_axis", from_the_end=False, are_lengths=True),
}


def guard(model: ir.Model) -> tuple[ir.Model, list[Rewrite]]:
    """Return a guarded copy, or the model itself where it needs nothing."""
    # That guard is a lookup which goes out of range, so it needs one of ours in turn.
    divided, divisions = guard_divisions(model)
    message = "A request that divides by 0 or overflows here gets an error."
    rewrites = [rewrite.model_copy(update={"message": message}) for rewrite in divisions]
    if not any(map(_indexing_of, divided.graph.all_nodes())):
        return divided, rewrites
    guarded = divided.clone()
    facts, names = infer(guarded), Names.of(guarded)
    older = {node.name for node in model.graph.all_nodes()}
    nodes = [
        (node, indexing)
        for node in guarded.graph.all_nodes()
        if (indexing := _indexing_of(node)) and not _is_safe(node, indexing, facts)
    ]
    for node, indexing in nodes:
        fault = "has an index out of range" if node.name in older else "divides by 0, or overflows"
        alarm = names.fresh(ALARM.format(f"the node {quote(origin(node))} {fault}"))
        _guard(node, indexing, facts, Patch(node, names), alarm, guarded.opset_imports[""])
        if node.name in older:
            message = "Its indices are checked first, since the CUDA kernel does not."
            rewrites.append(Rewrite(code="guarded-index", node=origin(node), message=message))
    return (guarded if nodes else divided), rewrites


def _indexing_of(node: ir.Node) -> _Indexing | None:
    indexing = _INDEXING.get(op_of(node))
    return indexing if indexing and any(node.inputs[indexing.indices :][:1]) else None


def _axis(node: ir.Node, indexing: _Indexing) -> int:
    return node.attributes.get_int(indexing.attribute, 0) if indexing.attribute else 0


def _known_sizes(node: ir.Node, indexing: _Indexing, facts: Facts) -> Array | None:
    """The size that the indices must stay under: a scalar, or one for each place in a tuple."""
    shape, axis = facts[node.inputs[indexing.data]].shape, _axis(node, indexing)
    if not shape or not -len(shape) <= axis < len(shape):
        return None
    if not indexing.are_tuples:
        return np.array(shape[axis], np.int64) if isinstance(shape[axis], int) else None
    length = (facts[node.inputs[indexing.indices]].shape or (None,))[-1]
    if not isinstance(length, int):
        return None
    sizes = shape[axis : axis + length]
    return np.array(sizes, np.int64) if all(isinstance(size, int) for size in sizes) else None


def _is_safe(node: ir.Node, indexing: _Indexing, facts: Facts) -> bool:
    indices = facts[node.inputs[indexing.indices]].constant
    if indices is None or (sizes := _known_sizes(node, indexing, facts)) is None:
        return False
    lowest = -sizes if indexing.from_the_end else 0
    return bool(np.all((indices >= lowest) & (indices < sizes + indexing.are_lengths)))


def _sizes(node: ir.Node, indexing: _Indexing, facts: Facts, patch: Patch) -> ir.Value:
    if (known := _known_sizes(node, indexing, facts)) is not None:
        return patch.constant(known)
    shape, axis = patch.add("Shape", node.inputs[indexing.data]), _axis(node, indexing)
    if not indexing.are_tuples:
        return patch.add("Gather", shape, patch.constant(np.array(axis, np.int64)))
    first, last = (patch.constant(np.array([place], np.int64)) for place in (axis, -1))
    length = patch.add("Gather", patch.add("Shape", node.inputs[indexing.indices]), last)
    return patch.add("Slice", shape, first, patch.add("Add", first, length))


def _guard(
    node: ir.Node, indexing: _Indexing, facts: Facts, patch: Patch, alarm: str, opset: int
) -> None:
    """Add a 0 to the indices. It is reshaped from one 0, and one more for each index at fault.

    The shape that it gets is a constant. Otherwise ONNX Runtime would know no shape downstream,
    and give up fusions there.
    """
    indices, wide = node.inputs[indexing.indices], _T.INT64
    assert indices
    sizes, compared = _sizes(node, indexing, facts, patch), indices
    if opset < _INTEGERS_COMPARE_FROM:
        wide = _T.DOUBLE
        sizes = patch.cast(sizes, wide)
    if facts[indices].dtype != wide:
        compared = patch.cast(indices, wide)
    zero, one = (patch.constant(np.array(number, wide.numpy())) for number in (0, 1))
    lowest = patch.add("Sub", zero, sizes) if indexing.from_the_end else zero
    highest = sizes if indexing.are_lengths else patch.add("Sub", sizes, one)
    below, above = patch.add("Less", compared, lowest), patch.add("Greater", compared, highest)
    faults = patch.add("ReduceSum", patch.cast(patch.add("Or", below, above), _T.FLOAT), keepdims=0)
    length = patch.add("Add", patch.cast(faults, _T.INT64), patch.constant(np.ones(1, np.int64)))
    zeros = patch.add("Tile", patch.constant(np.zeros(1, np.int64)), length)
    nothing = patch.add("Reshape", zeros, patch.constant(np.zeros(0, np.int64)))
    reshape = nothing.producer()
    assert reshape
    reshape.name = alarm
    if facts[indices].dtype != _T.INT64:
        indices = patch.cast(indices, _T.INT64)
    node.replace_input_with(indexing.indices, patch.add("Add", indices, nothing))
