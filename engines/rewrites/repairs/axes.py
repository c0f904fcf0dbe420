"""Adds the operators whose axes or sizes were attributes before opset 13, and are inputs since."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch

INPUTS_SINCE = 13


def integers(patch: Patch, *numbers: int) -> ir.Value:
    return patch.constant(np.array(numbers, np.int64))


def on_axes(
    op: str, value: ir.Value | None, axes: Sequence[int], opset: int, patch: Patch
) -> ir.Value:
    """Add a Squeeze or an Unsqueeze."""
    if opset < INPUTS_SINCE:
        return patch.add(op, value, axes=list(axes))
    return patch.add(op, value, integers(patch, *axes))


def stack(values: Sequence[ir.Value | None], axis: int, opset: int, patch: Patch) -> ir.Value:
    """Join tensors of one shape along a new axis."""
    lifted = [on_axes("Unsqueeze", value, [axis], opset, patch) for value in values]
    return patch.add("Concat", *lifted, axis=axis)
