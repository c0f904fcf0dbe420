"""Finds the nodes whose results would change if FP64 were computed as FP32, as TensorRT does."""

import onnx_ir as ir

from engines.graph.topology import data_dependent
from engines.operators.traits import MEASURES, op_of
from engines.rules import Facts

_FP64 = ir.DataType.DOUBLE
_WITHIN_FP32 = {ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.BFLOAT16}


def need_fp64(model: ir.Model, facts: Facts) -> list[ir.Node]:
    """Those that a request's data reaches, or that give an FP64 output.

    Exporters also use FP64 for sizes, which fit FP32. Where such a node or a constant feeds one of
    these, it is repeated in that one's stage.
    """
    nodes = [
        node
        for node in model.graph.all_nodes()
        if any(facts[value].dtype == _FP64 for value in (*node.inputs, *node.outputs))
        if op_of(node) not in MEASURES and not _is_exact_cast(node, facts)
    ]
    varying = data_dependent(model.graph) if nodes else set()
    return [
        node
        for node in nodes
        if any(
            v in varying or (v.is_graph_output() and facts[v].dtype == _FP64) for v in node.outputs
        )
    ]


def echoes_fp64(model: ir.Model, facts: Facts) -> bool:
    """Whether an output is an FP64 input itself, which must not pass through a plan."""
    return any(v.is_graph_input() and facts[v].dtype == _FP64 for v in model.graph.outputs)


def _is_exact_cast(node: ir.Node, facts: Facts) -> bool:
    return node.op_type == "Cast" and any(
        facts[value].dtype in _WITHIN_FP32 for value in (*node.inputs, *node.outputs)
    )
