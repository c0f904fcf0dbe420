"""Turns a filled tensor that is added to a convolution's result into one number.

PyTorch writes `x + zeros_like(x)` that way, as in every WaveNet layer of VITS. TensorRT-RTX takes
the tensor for the convolution's bias, and then fails a check of its own.
"""

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch, origin, prune
from engines.graph.names import Names
from engines.operators.traits import CONVOLUTIONS, op_of
from engines.records.report import Rewrite
from engines.rules import Facts

_MESSAGE = "It adds one number, in place of a tensor that is filled with it."


def add_fills_as_numbers(model: ir.Model, facts: Facts) -> tuple[ir.Model, list[Rewrite]]:
    """A copy, or the model itself if it has no such sum."""
    places = [
        (place, side)
        for place, node in enumerate(model.graph.all_nodes())
        for side in ((0, 1) if op_of(node) == "Add" else ())
        if _is_fill_for(node.inputs[side], node.inputs[1 - side], facts)
    ]
    if not places:
        return model, []
    model = model.clone()
    nodes, names, rewrites = list(model.graph.all_nodes()), Names.of(model), []
    for place, side in places:
        node, fill = nodes[place], nodes[place].inputs[side]
        maker = fill.producer() if fill else None
        given = maker.attributes.get_tensor("value") if maker else None
        number = np.zeros((), np.float32) if given is None else given.numpy().reshape(())
        node.replace_input_with(side, Patch(node, names).constant(number))
        prune([fill])
        rewrites.append(Rewrite(code="respelled", node=origin(node), message=_MESSAGE))
    return model, rewrites


def _is_fill_for(fill: ir.Value | None, result: ir.Value | None, facts: Facts) -> bool:
    filler, layer = (value.producer() if value else None for value in (fill, result))
    shape = facts[fill].shape
    return bool(
        (filler and op_of(filler) == "ConstantOfShape")
        and (layer and op_of(layer) in CONVOLUTIONS)
        and (shape and None not in shape and shape == facts[result].shape)
    )
