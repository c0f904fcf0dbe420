"""Repeats for each channel the one number that is added to the result of a 1-D convolution.

TensorRT-RTX takes that number for a bias, and then fails a check of its own. It may come as a
filled tensor: PyTorch writes `x + zeros_like(x)` that way, as in every WaveNet layer of VITS.
"""

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import Patch, origin, prune
from engines.graph.names import Names
from engines.operators.traits import CONVOLUTIONS, op_of
from engines.records.report import Rewrite
from engines.rules import Facts

_MESSAGE = "Its one number is repeated for each channel, as TensorRT's builder fails on it alone."


def spread_biases(model: ir.Model, facts: Facts) -> tuple[ir.Model, list[Rewrite]]:
    """A copy, or the model itself if it has no such sum."""
    columns = {
        (place, side): column
        for place, node in enumerate(model.graph.all_nodes())
        for side in ((0, 1) if op_of(node) in ("Add", "Sub") else ())
        if (column := _column(node.inputs[side], node.inputs[1 - side], facts)) is not None
    }
    if not columns:
        return model, []
    model = model.clone()
    nodes, names, rewrites = list(model.graph.all_nodes()), Names.of(model), []
    for (place, side), column in columns.items():
        node, before = nodes[place], nodes[place].inputs[side]
        node.replace_input_with(side, Patch(node, names).constant(column))
        prune([before])
        rewrites.append(Rewrite(code="respelled", node=origin(node), message=_MESSAGE))
    return model, rewrites


def _column(addend: ir.Value | None, result: ir.Value | None, facts: Facts) -> Array | None:
    maker, layer = (value.producer() if value else None for value in (addend, result))
    shape, dtype, number = facts[result].shape or (), facts[result].dtype, facts[addend].constant
    if not (layer and op_of(layer) in CONVOLUTIONS and dtype and len(shape) == 3):
        return None
    is_alike = None not in shape and facts[addend].shape == shape
    if maker and op_of(maker) == "ConstantOfShape" and is_alike:
        given = maker.attributes.get_tensor("value")
        number = np.zeros(()) if given is None else given.numpy()
    if number is None or number.size != 1 or number.ndim > 3 or not isinstance(shape[1], int):
        return None
    return np.full((1, shape[1], 1), number.item(), dtype.numpy())
