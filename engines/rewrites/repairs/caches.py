"""Writes TensorScatter, which has no function body, with ScatterElements."""

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.rules import Facts


def scatter_elements(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    patch, (cache, update, starts) = Patch(node, names), (*node.inputs, None)[:3]
    rank = len(facts[cache].shape or ())
    axis = node.attributes.get_int("axis", -2) % rank

    def integers(values: int | list[int]) -> ir.Value:
        return patch.constant(np.array(values, np.int64))

    def along(value: ir.Value, kept: int) -> ir.Value:
        return patch.add("Unsqueeze", value, integers([i for i in range(rank) if i != kept]))

    shape = patch.add("Shape", update)
    length = patch.add("Gather", shape, integers(axis))
    places = along(patch.add("Range", integers(0), length, integers(1)), axis)
    if starts is not None:
        places = patch.add("Add", places, along(starts, 0))
    if node.attributes.get_string("mode") == "circular":
        room = patch.add("Gather", patch.add("Shape", cache), integers(axis))
        places = patch.add("Mod", places, room)
    patch.become("ScatterElements", cache, patch.add("Expand", places, shape), update, axis=axis)
    return "TensorScatter became ScatterElements, which copies the cache."
