"""Writes Pow without integers, which the older releases of TensorRT do not take there."""

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.rules import Facts

_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
# Any higher power of 2 overflows INT64.
_HIGHEST_POWER = 62
_EXACT_IN_FP32 = 1 << 24


def is_small_power_of_integer(node: ir.Node, facts: Facts) -> bool:
    base, exponent = facts[node.inputs[0]], facts[node.inputs[1]].constant
    return (
        base.dtype in _INTEGERS
        and exponent is not None
        and exponent.size == 1
        and exponent.ndim <= len(base.shape or ())
        and exponent.item() in range(1, _HIGHEST_POWER + 1)
    )


def multiply_out(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    """Square and multiply. A cast to FP32 would round every result above 2**24."""
    patch, base, exponent = Patch(node, names), node.inputs[0], facts[node.inputs[1]].constant
    assert exponent is not None
    power, product = int(exponent.item()), base
    for bit in f"{power:b}"[1:]:
        product = patch.add("Mul", product, product)
        if bit == "1":
            product = patch.add("Mul", product, base)
    patch.become("Identity", product)
    return f"Its integer base is raised to the power of {power} with Mul."


def has_integer_exponent(node: ir.Node, facts: Facts) -> bool:
    base, exponent = facts[node.inputs[0]], facts[node.inputs[1]]
    known = exponent.constant
    return (
        base.dtype is not None
        and base.dtype.is_floating_point()
        and exponent.dtype in _INTEGERS
        and (known is None or bool((np.abs(known.astype(float)) <= _EXACT_IN_FP32).all()))
    )


def cast_the_exponent(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    """A half holds few integers, so a base of that type is widened with the exponent."""
    before, after = Patch(node, names), Patch(node, names, after=True)
    (base, exponent), result = node.inputs, node.outputs[0]
    assert base is not None
    assert exponent is not None
    dtype = facts[base].dtype
    assert dtype is not None
    if dtype in _HALVES:
        node.replace_input_with(0, before.cast(base, ir.DataType.FLOAT))
        after.hand_over(result, after.cast(result, dtype))
        result.type = None
        dtype = ir.DataType.FLOAT
    node.replace_input_with(1, before.cast(exponent, dtype))
    return "Its integer exponent is cast to a float."
