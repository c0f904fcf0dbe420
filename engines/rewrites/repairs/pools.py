"""Writes a pool that rounds its size up as one that rounds down, over a longer padding."""

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.rules import Facts

_PADS_AS_INPUT = 11  # The opset from which Pad takes them so.


def can_round_down(node: ir.Node, opset: int) -> bool:
    attributes = node.attributes
    return (
        node.op_type in ("AveragePool", "LpPool", "MaxPool")
        and bool(attributes.get_int("ceil_mode"))
        and attributes.get_string("auto_pad", "NOTSET") == "NOTSET"
        and {*attributes.get_ints("dilations", ())} <= {1}
        and (opset >= _PADS_AS_INPUT or not attributes.get_int("count_include_pad"))
    )


def round_down(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    """A padding shorter than the window leaves out just those windows that would start in it."""
    attributes = node.attributes
    window = attributes["kernel_shape"].as_ints()
    rank = len(window)
    pads = list(attributes.get_ints("pads", [0] * 2 * rank))
    strides = attributes.get_ints("strides", [1] * rank)
    axes = zip(pads[rank:], strides, window, strict=True)
    longer = pads[:rank] + [min(pad + stride, size) - 1 for pad, stride, size in axes]
    if attributes.get_int("count_include_pad") and longer != pads:
        # The file's own padding counts toward the mean, and what is added here must not.
        patch, widths = Patch(node, names), [0, 0, *pads[:rank], 0, 0, *pads[rank:]]
        node.replace_input_with(
            0, patch.add("Pad", node.inputs[0], patch.constant(np.array(widths)))
        )
        longer = [more - own for more, own in zip(longer, pads, strict=True)]
        del attributes["count_include_pad"]
    del attributes["ceil_mode"]
    attributes.add(ir.AttrInt64s("pads", longer))
    return f"Its ceil_mode gave way to the pads {longer}, which give the same windows."
