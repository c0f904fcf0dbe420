"""Keeps nodes out of those fusions of ONNX Runtime that would take them for something else.

The fusions are worth having, but match loosely. A copy between two nodes hides the pattern.
"""

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch, origin
from engines.graph.names import Names
from engines.records.report import Rewrite
from engines.rewrites.repairs.hazards import floats, quantized
from engines.rules import Facts


def keep_unfused(model: ir.Model, facts: Facts) -> list[Rewrite]:
    """Rewrite in place."""
    hazards = [*floats.hazards(model, facts), *quantized.hazards(model, facts)]
    if not hazards:
        return []
    names, rewrites = Names.of(model), []
    for node, index, fault in hazards:
        value = node.inputs[index]
        node.replace_input_with(index, _copy(Patch(node, names), value, facts[value].dtype))
        message = f"ONNX Runtime would fuse it with its neighbors, and {fault}."
        rewrites.append(Rewrite(code="kept-unfused", node=origin(node), message=message))
    return list(dict.fromkeys(rewrites))


def _copy(patch: Patch, value: ir.Value | None, dtype: ir.DataType | None) -> ir.Value:
    """The runtime would remove an Identity, and the older opsets have no Max of integers."""
    if dtype and dtype.is_integer():
        return patch.add("Add", value, patch.constant(np.zeros((), dtype.numpy())))
    return patch.add("Max", value)
