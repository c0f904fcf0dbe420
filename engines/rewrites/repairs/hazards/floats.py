"""Patterns outside quantization that only look like those which ONNX Runtime fuses."""

from collections.abc import Iterator

import onnx_ir as ir

from engines.operators.traits import op_of
from engines.rewrites.repairs.hazards.patterns import Hazard, source
from engines.rules import Facts


def hazards(model: ir.Model, facts: Facts) -> Iterator[Hazard]:
    for node in model.graph.all_nodes():
        if search := _SEARCHES.get(op_of(node)):
            yield from search(node, facts)


def _reciprocal(node: ir.Node, facts: Facts) -> Iterator[Hazard]:
    """(1 / a) * b becomes b / a, even for integers, and even if the 1 adds axes."""
    for position, value in enumerate(node.inputs):
        if (division := source(value, "Div")) and _is(division.inputs[0], 1, facts):
            one, divisor = (facts[operand] for operand in division.inputs)
            adds_axes = len(one.shape or ()) > len(divisor.shape or ())
            if adds_axes or (one.dtype and one.dtype.is_integer()):
                yield Hazard(node, position, "take (1 / a) * b for b / a")


def _padded_pool(node: ir.Node, facts: Facts) -> Iterator[Hazard]:
    if source(node.inputs[0], "Pad"):
        yield Hazard(node, 0, "may leave the padding out of the maximum")


def _norm_of_a_sum(node: ir.Node, facts: Facts) -> Iterator[Hazard]:
    rank, axis = len(facts[node.inputs[0]].shape or ()), node.attributes.get_int("axis", -1)
    if axis not in (-1, rank - 1) and source(node.inputs[0], "Add"):
        yield Hazard(node, 0, "normalize over the last axis alone")


def _spelled_out_norm(node: ir.Node, facts: Facts) -> Iterator[Hazard]:
    """A division that involves Sqrt(ReduceMean(Pow(a, b)) + c) is taken for a layer norm."""
    for position, value in enumerate(node.inputs):
        root = source(value, "Sqrt")
        total = root and source(root.inputs[0], "Add")
        for spread, epsilon in (total.inputs, total.inputs[::-1]) if total else ():
            mean = source(spread, "ReduceMean")
            if not mean or not (power := source(mean.inputs[0], "Pow")):
                continue
            small = facts[epsilon].constant
            if not (
                position == 1
                and _is(power.inputs[1], 2, facts)
                and _keeps_axes(mean)
                and small is not None
                and small.size == 1
                and facts[epsilon].dtype != ir.DataType.DOUBLE  # It would be rounded to FP32.
                and not any(map(_is_centered_oddly, (power.inputs[0], node.inputs[0])))
            ):
                yield Hazard(node, position, "take it for a layer normalization")
                break


def _is_centered_oddly(value: ir.Value | None) -> bool:
    if not (difference := source(value, "Sub")):
        return False
    first, second = (source(operand, "ReduceMean") for operand in difference.inputs)
    return bool(first or (second and not _keeps_axes(second)))


def _keeps_axes(node: ir.Node) -> bool:
    return bool(node.attributes.get_int("keepdims", 1))


def _is(value: ir.Value | None, number: int, facts: Facts) -> bool:
    known = facts[value].constant
    return known is not None and known.size == 1 and known.item() == number


_SEARCHES = {
    "Div": _spelled_out_norm,
    "LayerNormalization": _norm_of_a_sum,
    "MaxPool": _padded_pool,
    "Mul": _reciprocal,
}
