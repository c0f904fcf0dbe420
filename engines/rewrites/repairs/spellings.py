"""Says the same in another way, where TensorRT takes only one of ONNX's ways."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch, is_read, prune, schema_of
from engines.graph.names import Names
from engines.rewrites.repairs import caches, deconvolutions, pools, powers, recurrent
from engines.rewrites.repairs.axes import on_axes
from engines.rules import Facts
from engines.support.conditions.recurrent import trailing_axis_states
from engines.support.conditions.reversal import LEAST_END, overflows

# Changes a node, given the facts and the opset, and says what it did.
Edit = Callable[[ir.Node, Facts, int, Names], str]

_ALONG_AN_AXIS = ("ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "Softmax")
# The presence of a further output changes what these compute.
_COUNTING_OUTPUTS = ("BatchNormalization", "Split")


def respelling(node: ir.Node, facts: Facts, opset: int) -> Edit | None:
    """The edit that suits this node, if any does."""
    schema = schema_of(node, opset)
    if schema is None or not node.inputs:
        return None
    op, data = node.op_type, facts[node.inputs[0]]
    if recurrent.has_batch_first(node):
        return _put_time_first
    if trailing_axis_states(node, facts):
        return recurrent.gather_states
    if deconvolutions.can_spread(node, facts):
        return deconvolutions.spread_the_kernel
    has_spare = len(node.outputs) > max(schema.min_output, 1) and not is_read(node.outputs[-1])
    if has_spare and len(node.outputs) <= len(schema.outputs) and op not in _COUNTING_OUTPUTS:
        return _drop_output
    if op in _ALONG_AN_AXIS and data.shape is not None and len(data.shape) == 1:
        return _add_a_row
    if op == "Slice" and overflows(node, facts):
        return _end_nearer
    if op == "Slice" and len(node.inputs) >= 3 and not any(node.inputs[3:4]):
        return _name_the_axes if facts[node.inputs[1]].static_shape else None
    if op == "Relu" and data.dtype in (ir.DataType.INT32, ir.DataType.INT64):
        return _maximum
    if pools.can_round_down(node, opset):
        return pools.round_down
    if op == "TensorScatter" and data.shape:
        return caches.scatter_elements
    return _for_older_releases(node, facts)


def _for_older_releases(node: ir.Node, facts: Facts) -> Edit | None:
    attributes, inputs = node.attributes, [facts[value] for value in node.inputs]
    match node.op_type:
        case "Pow" if powers.is_small_power_of_integer(node, facts):
            return powers.multiply_out
        case "Pow" if powers.has_integer_exponent(node, facts):
            return powers.cast_the_exponent
        case "ScatterND" if attributes.get_string("reduction") == "none":
            return partial(_drop_attribute, "reduction")
        case "DequantizeLinear" if attributes.get_int("output_dtype", -1) == inputs[1].dtype:
            return partial(_drop_attribute, "output_dtype")
        case "Conv" if "kernel_shape" not in attributes and inputs[1].static_shape:
            return _name_the_kernel
        case "BatchNormalization" if len({fact.dtype for fact in inputs}) > 1:
            return _normalize_in_fp32 if inputs[0].dtype else None
        case "RandomNormalLike" | "RandomUniformLike" if inputs[0].static_shape:
            return _name_the_shape if inputs[0].dtype else None
    return None


def _put_time_first(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    return recurrent.put_time_first(node, names)


def _drop_output(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    kept = max((index for index, value in enumerate(node.outputs) if is_read(value)), default=0)
    node.resize_outputs(kept + 1)
    return "Its optional outputs that nothing reads were dropped."


def _add_a_row(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    before, after, result = Patch(node, names), Patch(node, names, after=True), node.outputs[0]
    node.replace_input_with(0, on_axes("Unsqueeze", node.inputs[0], [0], opset, before))
    node.attributes.add(ir.AttrInt64("axis", 1))
    after.hand_over(result, on_axes("Squeeze", result, [0], opset, after))
    result.shape = None
    return "Its vector is treated as a matrix of one row."


def _name_the_axes(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    starts = facts[node.inputs[1]]
    assert starts.static_shape is not None
    axes = np.arange(starts.static_shape[0], dtype=(starts.dtype or ir.DataType.INT64).numpy())
    node.resize_inputs(max(len(node.inputs), 4))
    node.replace_input_with(3, Patch(node, names).constant(axes))
    return f"Its axes, which were left out, are given as {axes.tolist()}."


def _end_nearer(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    old, ends = node.inputs[2], facts[node.inputs[2]].constant
    assert ends is not None
    node.replace_input_with(2, Patch(node, names).constant(np.maximum(ends, LEAST_END // 2)))
    prune([old])
    return "Its end, the least INT64, was halved, and still lies before the first element."


def _maximum(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    patch, dtype = Patch(node, names), facts[node.inputs[0]].dtype
    assert dtype is not None
    patch.become("Max", node.inputs[0], patch.constant(np.zeros((), dtype.numpy())))
    return "Relu of integers became Max with 0."


def _drop_attribute(name: str, node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    del node.attributes[name]
    return f"Its {name}, which only states the default, was dropped."


def _name_the_kernel(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    window = list(facts[node.inputs[1]].static_shape or ())[2:]
    node.attributes.add(ir.AttrInt64s("kernel_shape", window))
    return f"Its kernel_shape, which was left out, is given as {window}."


def _normalize_in_fp32(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    before, after, result = Patch(node, names), Patch(node, names, after=True), node.outputs[0]
    dtype = facts[node.inputs[0]].dtype
    assert dtype is not None
    for index, value in enumerate(node.inputs):
        if value is not None and facts[value].dtype != ir.DataType.FLOAT:
            node.replace_input_with(index, before.cast(value, ir.DataType.FLOAT))
    if dtype != ir.DataType.FLOAT:
        after.hand_over(result, after.cast(result, dtype))
        result.type = None
    return "Its inputs differ in type, so it is computed in FP32."


def _name_the_shape(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    like, op = facts[node.inputs[0]], node.op_type.removesuffix("Like")
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    implied = {"dtype": int(like.dtype or 0), "shape": list(like.static_shape or ())}
    Patch(node, names).become(op, **(implied | given))
    return f"It became {op}, with the shape of its input."
