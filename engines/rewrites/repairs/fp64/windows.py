"""Convolutions and pools, as sums over strided slices of their input."""

import itertools
import math
import sys
from collections.abc import Callable, Sequence

import onnx_ir as ir

from engines.rewrites.repairs.fp64.terms import Term

_MOST_TAPS = 1024  # Each position of a window takes a few nodes.
_Shapes = Sequence[Sequence[object] | None]


def _pads(node: ir.Node, kernel: Sequence[int]) -> list[int] | None:
    """None where they depend on the input's size, or the window is too large."""
    attributes, rank = node.attributes, len(kernel)
    mode = attributes.get_string("auto_pad", "NOTSET")
    if math.prod(kernel) > _MOST_TAPS or attributes.get_int("ceil_mode"):
        return None
    if not mode.startswith("SAME"):
        return list(attributes.get_ints("pads", [0] * 2 * rank))
    if any(stride > 1 for stride in attributes.get_ints("strides", ())):
        return None
    dilations = attributes.get_ints("dilations", [1] * rank)
    totals = [(size - 1) * gap for size, gap in zip(kernel, dilations, strict=True)]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if mode == "SAME_UPPER" else more + less


def _taps(node: ir.Node, x: Term, kernel: Sequence[int], pads: list[int]) -> list[Term]:
    """For each position in the window, the elements that it meets."""
    rank = len(kernel)
    strides = node.attributes.get_ints("strides", [1] * rank)
    dilations = node.attributes.get_ints("dilations", [1] * rank)
    padded = x.apply("Pad", [0, 0, *pads[:rank], 0, 0, *pads[rank:]])
    axes = [
        [(tap * gap, (tap + 1 - size) * gap or sys.maxsize) for tap in range(size)]
        for size, gap in zip(kernel, dilations, strict=True)
    ]
    return [
        padded.apply("Slice", *zip(*bounds, strict=True), range(2, 2 + rank), strides)
        for bounds in itertools.product(*axes)
    ]


def _sum(terms: list[Term]) -> Term:
    return terms[0].apply("Sum", *terms[1:])


def _conv(node: ir.Node, terms: list[Term], shapes: _Shapes, opset: int) -> Term | None:
    x, weights, *bias = terms
    sizes = [size for size in shapes[1] or () if isinstance(size, int)]
    if not sizes or len(sizes) != len(shapes[1] or ()):
        return None
    filters, channels, *kernel = sizes
    if (pads := _pads(node, kernel)) is None:
        return None
    groups, taps = node.attributes.get_int("group", 1), _taps(node, x, kernel, pads)
    # Each group's channels and taps go on one axis, and all positions of the result on the last.
    flat = [tap.apply("Reshape", [0, 0, -1]) for tap in taps]
    columns = flat[0].apply("Concat", *flat[1:], axis=2)
    columns = columns.apply("Reshape", [0, groups, channels * len(taps), -1])
    product = weights.apply("Reshape", [groups, filters // groups, -1]).apply("MatMul", columns)
    extent = taps[0].apply("Shape").apply("Slice", [2], [sys.maxsize])
    y = product.apply("Reshape", x.lift([0, filters]).apply("Concat", extent, axis=0))
    return y + bias[0].apply("Reshape", [-1] + [1] * len(kernel)) if bias else y


def _average_pool(node: ir.Node, terms: list[Term], shapes: _Shapes, opset: int) -> Term | None:
    (x,), kernel = terms, node.attributes.get_ints("kernel_shape", ())
    if (pads := _pads(node, kernel)) is None:
        return None
    total = _sum(_taps(node, x, kernel, pads))
    if node.attributes.get_int("count_include_pad") or not any(pads):
        return total / math.prod(kernel)
    return total / _sum(_taps(node, x.lift(1).apply("Expand", x.apply("Shape")), kernel, pads))


def _global_pool(node: ir.Node, terms: list[Term], shapes: _Shapes, opset: int) -> Term | None:
    if shapes[0] is None:
        return None
    axes = list(range(2, len(shapes[0])))
    op = "ReduceMax" if node.op_type == "GlobalMaxPool" else "ReduceMean"
    return terms[0].apply(op, axes) if opset >= 18 else terms[0].apply(op, axes=axes)


WINDOWS: dict[str, Callable[[ir.Node, list[Term], _Shapes, int], Term | None]] = {
    "AveragePool": _average_pool,
    "Conv": _conv,
    "GlobalAveragePool": _global_pool,
    "GlobalMaxPool": _global_pool,
}
