"""Gives a Pad an amount for every axis.

ONNX Runtime moves a Transpose past a Pad as if the Pad named no axes, and then fails.
"""

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch, origin, prune
from engines.graph.names import Names
from engines.graph.topology import input_at
from engines.operators.traits import op_of
from engines.records.report import Rewrite
from engines.rewrites.repairs.axes import integers
from engines.rules import Facts


def pad_every_axis(model: ir.Model, facts: Facts) -> list[Rewrite]:
    """Rewrite in place."""
    nodes = list(model.graph.all_nodes())
    pads = [node for node in nodes if op_of(node) == "Pad" and input_at(node, 3)]
    if not (pads and any(op_of(node) == "Transpose" for node in nodes)):
        return []
    names, rewrites = Names.of(model), []
    for node in pads:
        rank, axes = len(facts[node.inputs[0]].shape or ()), facts[node.inputs[3]].constant
        if axes is None or not all(-rank <= axis < rank for axis in axes.flat):
            continue
        patch, given = Patch(node, names), node.inputs[3]
        places = np.full((2, rank), 2 * axes.size)  # That of a 0, put after the given amounts.
        places[:, axes.ravel()] = np.arange(2 * axes.size).reshape(2, -1)
        amounts = patch.add("Concat", node.inputs[1], integers(patch, 0), axis=0)
        node.replace_input_with(1, patch.add("Gather", amounts, integers(patch, *places.flat)))
        node.resize_inputs(3)
        prune([given])
        message = "It names no axes, since ONNX Runtime would mistake them beside a Transpose."
        rewrites.append(Rewrite(code="respelled", node=origin(node), message=message))
    return rewrites
