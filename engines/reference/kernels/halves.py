"""How a node is computed in a wider type than that of its tensors."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from engines.operators.schemas import type_variables
from engines.operators.traits import (
    CASTS,
    CONTROL_FLOW,
    MEASURES,
    MOVES,
    QDQ,
    UNARY_LAYER,
    op_of,
    ops,
)
from engines.reference.floats import FP64, is_float

# These take half types as they are: they do no arithmetic, or round by themselves.
_AS_THEY_ARE = MOVES | MEASURES | UNARY_LAYER | CASTS | CONTROL_FLOW | QDQ | ops("""
    BitCast EyeLike Optional OptionalGetElement RandomNormalLike RandomUniformLike
    SequenceConstruct SequenceInsert SequenceMap Sigmoid SplitToSequence
""")  # fmt: skip


def type_sources(node: ir.Node, version: int) -> list[int | None] | None:
    """For each output, an input of the same type. None if the node takes halves as they are."""
    if op_of(node) in _AS_THEY_ARE or not (variables := type_variables(node, version)):
        return None
    given = [
        name if value else None for name, value in zip(variables.inputs, node.inputs, strict=True)
    ]
    return [given.index(name) if name in given else None for name in variables.outputs]


def in_doubles(node: ir.Node, version: int, inputs: Sequence[Any]) -> Sequence[Any]:
    """The inputs, with those that have the type of the first result in FP64."""
    variables = type_variables(node, version)
    if not variables or node.op_type == "Range":  # Its length hangs on the rounding.
        return inputs
    return [
        x.astype(FP64) if name == variables.outputs[0] and is_float(x) else x
        for name, x in zip(variables.inputs, inputs, strict=True)
    ]


def without_halves(node: ir.Node) -> ir.Node:
    """A stand-in for a Cast to a half type, which casts to FP32. Other nodes are their own."""
    halves = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
    if op_of(node) != "Cast" or node.attributes.get_int("to") not in halves:
        return node
    stand_in = ir.node("Cast", [ir.Value(name="x")], {"to": int(ir.DataType.FLOAT)})
    stand_in.outputs[0].name = "y"
    return stand_in
