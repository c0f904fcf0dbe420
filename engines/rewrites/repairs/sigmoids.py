"""ONNX Runtime's Sigmoid is off by up to 1e-7, which leaves no right digit below -16."""

import numpy as np
import onnx_ir as ir

from engines.comparison.tails import delicate_sigmoids
from engines.graph.editing import Patch, origin
from engines.graph.names import Names
from engines.records.report import Rewrite
from engines.rules import Facts

_MESSAGE = "ONNX Runtime's Sigmoid loses the digits of small results, so it is spelled out."


def spell_out_sigmoids(model: ir.Model, facts: Facts) -> list[Rewrite]:
    """Change the model in place. Gates keep the runtime's kernel, which is faster."""
    if not (delicate := delicate_sigmoids(model)):
        return []
    names, rewrites = Names.of(model), []
    for node in [node for node in model.graph.all_nodes() if node in delicate]:
        patch, x = Patch(node, names), node.inputs[0]
        if not (dtype := facts[x].dtype or facts[node.outputs[0]].dtype):
            continue
        # exp(min(x, 0)) / (1 + exp(-|x|)), in which nothing overflows. Min broadcasts from opset 8.
        top = patch.add("Exp", patch.add("Neg", patch.add("Relu", patch.add("Neg", x))))
        small = patch.add("Exp", patch.add("Neg", patch.add("Abs", x)))
        bottom = patch.add("Add", small, patch.constant(np.ones((), dtype.numpy())))
        rewrites.append(Rewrite(code="respelled", node=origin(node), message=_MESSAGE))
        patch.replace(patch.add("Div", top, bottom))
    return rewrites
