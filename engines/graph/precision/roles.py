"""Nodes that stay in FP32 for what they do, whatever a trace shows."""

import onnx_ir as ir

from engines.graph.topology import MEASURES, MOVES, data_dependent, downstream
from engines.reference.tolerances import QUANTISERS
from engines.rules import Facts


def kept_by_role(model: ir.Model, facts: Facts) -> dict[ir.Node, str]:
    kept = dict.fromkeys(
        _size_arithmetic(model, facts),
        "it computes with the sizes of tensors, which must stay exact at every shape",
    )
    for node in model.graph.all_nodes():
        if node.op_type == "Scan":
            reason = "it reads a slice that a Scan takes, and TensorRT fails on a cast of that"
            kept |= dict.fromkeys(_slice_readers(node), reason)
        producers = [value.producer() for value in node.inputs if value]
        if node.op_type in QUANTISERS or any(
            producer and producer.op_type == "DequantizeLinear" for producer in producers
        ):
            kept[node] = "it is quantised, and a cast would keep TensorRT from running it in INT8"
    return kept


def _slice_readers(scan: ir.Node) -> list[ir.Node]:
    """The nodes that move a scanned slice about, and the first that compute with it."""
    body = scan.attributes["body"].as_graph()
    slices = set(body.inputs[-scan.attributes.get_int("num_scan_inputs", 1) :])
    readers = []
    for node in body.all_nodes():
        if not slices.isdisjoint(node.inputs):
            readers.append(node)
            slices.update(node.outputs if node.op_type in MOVES else ())
    return readers


def _size_arithmetic(model: ir.Model, facts: Facts) -> list[ir.Node]:
    """Casts of sizes and positions to a float, and what follows before any data joins in."""
    graph = model.graph
    measures = [
        node
        for node in graph
        if node.op_type in MEASURES and facts[node.outputs[0]].constant is None
    ]
    sizes = downstream(graph, measures).keys() - data_dependent(graph)
    casts = [
        node
        for node in graph
        if node.op_type in ("Cast", "CastLike") and node.inputs[0] in sizes
        if facts[node.inputs[0]].dtype in (ir.DataType.INT32, ir.DataType.INT64)
        if (dtype := facts[node.outputs[0]].dtype) and dtype.is_floating_point()
    ]
    return [node for v in downstream(graph, casts) if v in sizes and (node := v.producer())]
