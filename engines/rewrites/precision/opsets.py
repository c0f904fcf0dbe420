"""Raises a model's opset, since most operators took BF16 only in opset 13, and Conv in 22."""

import onnx
import onnx_ir as ir
from onnx import version_converter

from engines.graph.names import all_values, name_nodes
from engines.operators.schemas import type_variables
from engines.rules import Facts

_BF16_OPSETS = (13, 14, 15, 16, 22)


def useful_opsets(model: ir.Model) -> list[int]:
    """The later opsets that let more of the nodes take BF16, the highest first."""
    opset = model.opset_imports.get("", _BF16_OPSETS[-1])
    useful: list[int] = []
    most = _takers(model, opset)
    for later in _BF16_OPSETS:
        if later > opset and (takers := _takers(model, later)) > most:
            useful.insert(0, later)
            most = takers
    return useful


def _takers(model: ir.Model, opset: int) -> int:
    found = (type_variables(node, opset) for node in model.graph.all_nodes() if not node.domain)
    return sum(
        variables.allows(name, ir.DataType.BFLOAT16)
        for variables in filter(None, found)
        for name in variables.inputs
    )


def upgrade(model: ir.Model, facts: Facts, opset: int) -> ir.Model | None:
    """A copy in that opset, or None if ONNX's converter cannot make one."""
    try:
        proto = version_converter.convert_version(ir.to_proto(_with_ranks(model, facts)), opset)
    except (
        RuntimeError,
        ValueError,
        version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ):
        return None
    upgraded = ir.from_proto(proto)
    upgraded.ir_version = max(model.ir_version, 10)
    before = {node.name: node for node in model.graph.all_nodes()}
    for node in upgraded.graph.all_nodes():
        if node.name in before:
            node.metadata_props.update(before[node.name].metadata_props)
    name_nodes(upgraded.graph.all_nodes())
    return upgraded


def _with_ranks(model: ir.Model, facts: Facts) -> ir.Model:
    """The converter wraps a Softmax of unknown rank in reshapes, and stops at a stale shape."""
    copy = model.clone()
    for value, twin in zip(all_values(model), all_values(copy), strict=True):
        fact = facts[value]
        if twin.producer() and fact.dtype and fact.shape is not None:
            twin.type, twin.shape = ir.TensorType(fact.dtype), ir.Shape([None] * len(fact.shape))
    return copy
