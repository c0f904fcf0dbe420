"""Takes the dilation out of a ConvTranspose, by writing zeros between the weights of its kernel."""

import math

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import Patch, prune
from engines.graph.names import Names
from engines.operators.traits import op_of
from engines.rewrites.repairs.axes import integers
from engines.rules import Facts

_MOST_WEIGHTS = 2**26


def can_spread(node: ir.Node, facts: Facts) -> bool:
    if op_of(node) != "ConvTranspose" or facts[node.inputs[1]].static_shape is None:
        return False
    is_dilated = max(node.attributes.get_ints("dilations") or [1]) > 1
    return is_dilated and math.prod(_spread_shape(node, facts)) <= _MOST_WEIGHTS


def spread_the_kernel(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    patch, weights, shape = Patch(node, names), node.inputs[1], _spread_shape(node, facts)
    dilations = node.attributes.pop("dilations").as_ints()
    assert weights

    def spread(data: Array) -> Array:
        result = np.zeros(shape, data.dtype)
        result[tuple(slice(None, None, step) for step in (1, 1, *dilations))] = data
        return result

    if (stored := ir.convenience.get_const_tensor(weights)) is not None:
        kernel = patch.derived(stored, stored.dtype, shape, spread)
    else:
        kernel, dtype = weights, (facts[weights].dtype or ir.DataType.FLOAT).numpy()
        for axis, step in enumerate(dilations, 2):
            nearest = integers(patch, *(place // step for place in range(shape[axis])))
            kernel = patch.add("Gather", kernel, nearest, axis=axis)
        is_weight = spread(np.ones(facts[weights].static_shape or (), bool))[0, 0]
        zero = patch.constant(np.zeros((), dtype))
        kernel = patch.add("Where", patch.constant(is_weight), kernel, zero)
    node.replace_input_with(1, kernel)
    node.attributes.add(ir.AttrInt64s("kernel_shape", shape[2:]))
    prune([weights])
    return f"Its dilations became zeros in a kernel of {shape[2:]}."


def _spread_shape(node: ir.Node, facts: Facts) -> list[int]:
    shape = facts[node.inputs[1]].static_shape or ()
    pairs = zip(shape[2:], node.attributes.get_ints("dilations") or (), strict=False)
    return [*shape[:2], *((size - 1) * step + 1 for size, step in pairs)]
