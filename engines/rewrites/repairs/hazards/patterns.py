"""What the searches have in common."""

from collections.abc import Container
from typing import NamedTuple

import onnx_ir as ir

from engines.operators.traits import op_of

# The runtime removes these, or a fusion looks through them.
PASSING = frozenset({"Cast", "Dropout", "Identity"})


class Hazard(NamedTuple):
    """The node must not be fused with whatever makes its input at this position."""

    node: ir.Node
    position: int
    fault: str  # What the fused kernel would do.


def source(
    value: ir.Value | None, *wanted: str, through: Container[str] = PASSING
) -> ir.Node | None:
    """The node of a `wanted` operator that makes the value, looking back `through` others."""
    node = value.producer() if value else None
    while node and op_of(node) not in wanted and op_of(node) in through:
        node = first.producer() if (first := node.inputs[0]) else None
    return node if node and op_of(node) in wanted else None
