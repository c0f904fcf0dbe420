"""Keeps one request from ending the process that serves on a CPU.

A processor traps when it divides an integer by 0, or the lowest one by -1. ONNX Runtime lets the
second through, and its older releases the first as well.
"""

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.operators.traits import op_of
from engines.records.report import Rewrite
from engines.rules import Facts, infer

_MESSAGE = "On a CPU, a request that divides by 0 or overflows here gets an error."


def guard_divisions(model: ir.Model) -> tuple[ir.Model, list[Rewrite]]:
    """Return a guarded copy, or the model itself where it needs nothing."""
    if not any(map(_divides, model.graph.all_nodes())):
        return model, []
    guarded = model.clone()
    facts, names = infer(guarded), Names.of(guarded)
    nodes = [
        node for node in guarded.graph.all_nodes() if _divides(node) and _may_trap(node, facts)
    ]
    for node in nodes:
        _guard(node, facts, names)
    rewrites = [Rewrite(code="guarded-division", node=n.name, message=_MESSAGE) for n in nodes]
    return (guarded if nodes else model), rewrites


def _divides(node: ir.Node) -> bool:
    return op_of(node) in ("Div", "Mod")


def _may_trap(node: ir.Node, facts: Facts) -> bool:
    divisor = facts[node.inputs[1]]
    if divisor.dtype is None or not divisor.dtype.is_integer():
        return False
    return divisor.constant is None or bool(np.isin(divisor.constant, (0, -1)).any())


def _guard(node: ir.Node, facts: Facts, names: Names) -> None:
    """Multiply the divisor by a 1 that is looked up, with an index that fails where it would."""
    patch, wide, dtype = Patch(node, names), ir.DataType.INT64, facts[node.inputs[1]].dtype
    assert dtype
    dividend, divisor = (patch.cast(value, wide) for value in node.inputs if value)

    def equals(value: ir.Value, number: int) -> ir.Value:
        return patch.add("Equal", value, patch.constant(np.array(number, np.int64)))

    traps = equals(divisor, 0)
    if dtype.is_signed():
        overflows = patch.add("And", equals(divisor, -1), equals(dividend, int(dtype.min)))
        traps = patch.add("Or", traps, overflows)
    one = patch.add("Gather", patch.constant(np.ones(1, np.int64)), patch.cast(traps, wide))
    lookup = one.producer()
    assert lookup
    lookup.name = names.fresh(f"{node.name}: division by zero, or overflow")  # The error cites it.
    node.replace_input_with(1, patch.cast(patch.add("Mul", divisor, one), dtype))
