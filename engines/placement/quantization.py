"""Reads the scales of Q/DQ nodes as dynamic ranges, the only INT8 that TensorRT 10's DLA knows."""

import onnx_ir as ir

from engines.graph.editing import Patch, prune
from engines.graph.names import Names
from engines.operators.traits import (
    CONVOLUTIONS,
    DEQUANTIZE,
    INTEGER_MATRIX_PRODUCTS,
    MATRIX_PRODUCTS,
    QDQ,
    RESHAPES,
    op_of,
    ops,
)
from engines.rewrites.repairs.constants import Constants, fold
from engines.rules import Facts

_INT8_LIMIT = 127
_BYTES = ir.DataType.INT8, ir.DataType.UINT8
# Clipping these operators' input to a range is the same as clipping their output to it.
_COMMUTING = RESHAPES | ops("Cast Clip Concat GlobalMaxPool MaxPool Relu Slice Transpose")
# Their output stays within the range of their input.
_CONTAINED = (_COMMUTING - {"Clip", "Concat"}) | {"AveragePool", "Resize", "Split"}
FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16)


def int8_range(node: ir.Node, facts: Facts, constants: Constants) -> float | None:
    """The largest magnitude that a Q or DQ node can hold, if it is symmetric, per-tensor INT8."""
    if node.domain or op_of(node) not in QDQ:
        return None
    source, scale_input, zero_input = (*node.inputs, None, None)[:3]
    stored = node.outputs[0] if node.op_type == "QuantizeLinear" else source
    scale, zero = constants.array(scale_input), constants.array(zero_input)
    if stored is None or facts[stored].dtype != ir.DataType.INT8:
        return None
    if scale is None or scale.size != 1 or (zero_input and (zero is None or zero.any())):
        return None
    return _INT8_LIMIT * float(scale.item()) if scale.item() > 0 else None


def multiplies_int8(node: ir.Node, facts: Facts) -> bool:
    """Whether it is a convolution or a matrix product whose factors are both 8-bit integers."""
    if op_of(node) in INTEGER_MATRIX_PRODUCTS | {"ConvInteger", "QLinearConv"}:
        return True
    makers = (value.producer() if value else None for value in node.inputs[:2])
    return op_of(node) in CONVOLUTIONS | MATRIX_PRODUCTS and all(
        maker and op_of(maker) in DEQUANTIZE and facts[maker.inputs[0]].dtype in _BYTES
        for maker in makers
    )


def dynamic_ranges(model: ir.Model, facts: Facts, constants: Constants) -> dict[ir.Value, float]:
    """The range of each tensor that is quantized, or that one of those decides."""
    ranges: dict[ir.Value, float] = {}
    nodes = [node for node in model.graph if not constants.computes(node)]
    for node in nodes:
        if (limit := int8_range(node, facts, constants)) is not None:
            value = node.inputs[0] if node.op_type == "QuantizeLinear" else node.outputs[0]
            assert value is not None
            ranges[value] = max(limit, ranges.get(value, 0.0))
    for node in reversed(nodes):
        if op_of(node) in _COMMUTING and node.outputs[0] in ranges:
            for value in filter(None, node.inputs):
                is_private = len(value.uses()) == 1 and not value.is_graph_output()
                if is_private and facts[value].dtype in FLOATS and value not in constants:
                    ranges.setdefault(value, ranges[node.outputs[0]])
    for node in nodes:
        if op_of(node) in _CONTAINED and (source := node.inputs[0]) and source in ranges:
            for value in node.outputs:
                if facts[value].dtype in FLOATS:
                    ranges.setdefault(value, ranges[source])
    return ranges


def strip_quantization(model: ir.Model, facts: Facts) -> dict[str, float]:
    """Take the Q/DQ nodes out, in place, and return the ranges that stand for them, by tensor.

    TensorRT ignores ranges in a network that has any Q/DQ node. So where one cannot be taken out,
    all stay, and there are no ranges.
    """
    constants = Constants(model, facts)
    nodes = [node for node in model.graph.all_nodes() if op_of(node) in QDQ]
    paired = dict.fromkeys(node for node in nodes if not constants.computes(node))
    if not paired or not all(_is_paired(node, model, facts, constants) for node in paired):
        return {}
    ranges, names = dynamic_ranges(model, facts, constants), Names.of(model)
    weights = [n.outputs[0] for n in nodes if n not in paired and n.op_type == "DequantizeLinear"]
    fold({value: tensor for value in weights if (tensor := constants.tensor(value))}, names)
    for node in paired:
        if node.op_type == "DequantizeLinear":
            _bypass(node, facts, names)
    return {value.name or "": limit for value, limit in ranges.items() if _is_present(value)}


def _is_paired(node: ir.Node, model: ir.Model, facts: Facts, constants: Constants) -> bool:
    limit = int8_range(node, facts, constants)
    if limit is None or node.graph is not model.graph:
        return False
    if node.op_type == "QuantizeLinear":
        result = node.outputs[0]
        return not result.is_graph_output() and all(
            reader.op_type == "DequantizeLinear" for reader in result.consumers()
        )
    quantize = node.inputs[0].producer() if node.inputs[0] else None
    return quantize is not None and int8_range(quantize, facts, constants) == limit


def _bypass(dequantize: ir.Node, facts: Facts, names: Names) -> None:
    source, result = dequantize.predecessors()[0].inputs[0], dequantize.outputs[0]
    assert source is not None
    dtype = facts[result].dtype
    if dtype and (facts[source].dtype != dtype or result.is_graph_output()):
        Patch(dequantize, names).become("Cast", source, to=int(dtype))
    else:
        result.replace_all_uses_with(source)
        prune([result])


def _is_present(value: ir.Value) -> bool:
    producer = value.producer()
    return value.is_graph_input() or (producer is not None and producer.graph is not None)
