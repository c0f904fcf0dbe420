"""What the searches have in common."""

from collections.abc import Container
from typing import NamedTuple

import onnx_ir as ir

# The runtime removes these, or a fusion looks through them.
PASSING = frozenset({"Cast", "Dropout", "Identity"})


class Hazard(NamedTuple):
    """The node must not be fused with whatever makes its input at this position."""

    node: ir.Node
    position: int
    fault: str  # What the fused kernel would do.


def source(value: ir.Value | None, op: str, through: Container[str] = PASSING) -> ir.Node | None:
    """The node of that operator which makes the value, with only such others in between."""
    node = value.producer() if value else None
    while node and node.op_type != op and node.op_type in through:
        node = first.producer() if (first := node.inputs[0]) else None
    return node if node and node.op_type == op else None


def given(node: ir.Node, position: int) -> ir.Value | None:
    return node.inputs[position] if position < len(node.inputs) else None
