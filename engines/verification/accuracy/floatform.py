"""A model without its FP16, its BF16 and its quantization."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from engines.graph.editing import origin_op
from engines.graph.topology import data_dependent
from engines.verification.accuracy.dequantizing import dequantize

_FLOAT = ir.DataType.FLOAT
_HALVES = ir.DataType.FLOAT16, ir.DataType.BFLOAT16
_TYPE_ATTRIBUTES = "to", "dtype", "output_dtype", "output_datatype", "precision"
_ROUNDS = "QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention", "QEmbed", "QOrder"
_READS_STEPS = "DequantizeLinear", "MatMulNBits", "MatMulBnb4", "GatherBlockQuantized"


@dataclass(frozen=True)
class FloatForm:
    """`model` is None if nothing could be taken out.

    Attributes:
        rounded_weights: Whether the file has weights whose float values it no longer holds.
        left: The operators that still quantize what the model computes.
    """

    model: ir.Model | None
    rounded_weights: bool
    left: list[str]


def has_halves(model: ir.Model) -> bool:
    values = (v for graph in model.graphs() for v in (*graph.inputs, *graph.initializers.values()))
    return any(_dtype(value) in _HALVES for value in values) or any(
        True for node in model.graph.all_nodes() for _ in _half_attributes(node)
    )


def float_form(model: ir.Model) -> FloatForm:
    """Its inputs and outputs are FP32 where the model's are FP16 or BF16."""
    halves = has_halves(model)
    quantized = any(n.op_type.startswith(_ROUNDS + _READS_STEPS) for n in model.graph.all_nodes())
    unpacked = any(origin_op(n).startswith(_READS_STEPS[1:]) for n in model.graph.all_nodes())
    if not (halves or quantized or unpacked):
        return FloatForm(None, False, [])
    weights = [v for graph in model.graphs() for v in graph.initializers.values()]
    rounded = any(_dtype(value) in _HALVES for value in weights) or _has_integer_weights(model)
    rounded |= unpacked
    form = model.clone()
    if halves:
        _widen(form)
    changed = dequantize(form) if quantized else 0
    left = _rounding_nodes(form)
    return FloatForm(form if halves or changed else None, rounded, left)


def _dtype(value: ir.Value) -> ir.DataType | None:
    return value.dtype if value.const_value is None else value.const_value.dtype


def _half_attributes(node: ir.Node) -> Iterator[ir.Attr]:
    for name, attribute in list(node.attributes.items()):
        if attribute.type == ir.AttributeType.TENSOR:
            if attribute.value.dtype in _HALVES:
                yield attribute
        elif name in _TYPE_ATTRIBUTES and attribute.value in _HALVES:
            yield attribute


def _widen(model: ir.Model) -> None:
    values = [v for graph in model.graphs() for v in (*graph.inputs, *graph.initializers.values())]
    for node in model.graph.all_nodes():
        values += node.outputs
        for attribute in _half_attributes(node):
            if attribute.type == ir.AttributeType.TENSOR:
                wide = ir.AttrTensor(attribute.name, _widened(attribute.value))
            else:
                wide = ir.AttrInt64(attribute.name, int(_FLOAT))
            node.attributes[attribute.name] = wide
    for value in values:
        if value.const_value is not None and value.const_value.dtype in _HALVES:
            value.const_value = _widened(value.const_value)
        if value.dtype in _HALVES:  # A clone shares its types with the model.
            tensor = ir.TensorType(_FLOAT)
            value.type = ir.SequenceType(tensor) if type(value.type) is ir.SequenceType else tensor


def _widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    def compute() -> ir.TensorProtocol:
        return ir.tensor(tensor.numpy().astype(np.float32))

    return ir.LazyTensor(compute, _FLOAT, ir.Shape(tensor.shape.numpy()), name=tensor.name)


def _has_integer_weights(model: ir.Model) -> bool:
    kinds = (*_ROUNDS, *_READS_STEPS, "MatMulInteger", "ConvInteger")
    nodes = [node for node in model.graph.all_nodes() if node.op_type.startswith(kinds)]
    # The other inputs of Q and DQ are a scale and a zero point.
    read = [n.inputs[: 1 if n.op_type.endswith("uantizeLinear") else None] for n in nodes]
    tensors = [value.const_value for inputs in read for value in inputs if value]
    return any(each is not None and each.size > 1 and each.dtype.bitwidth < 32 for each in tensors)


def _rounding_nodes(form: ir.Model) -> list[str]:
    """Not those that only make an output of steps, nor those whose scale alone is still read."""
    varying = data_dependent(form.graph)
    nodes = [node for node in form.graph.all_nodes() if node.op_type.startswith(_ROUNDS)]
    return sorted({n.op_type for n in nodes if n.outputs[0] in varying and n.outputs[0].uses()})
