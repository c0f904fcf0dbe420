"""Nodes that stay in FP32 for what they do, whatever a trace shows."""

import onnx_ir as ir

from engines.operators.traits import DEQUANTIZE, MOVES, QUANTIZATION, SCATTERS, op_of
from engines.rewrites.precision.counts import angle_nodes, counting_nodes
from engines.rules import Facts


def need_digits(model: ir.Model, facts: Facts) -> dict[ir.Node, str]:
    """The nodes whose numbers can outgrow the digits of a low type."""
    angles = "it computes an angle from an input, and a large angle needs every digit"
    counts = "it computes with positions, sizes or other integers, which must stay exact"
    kept = {
        node: "it may add any number of terms into one place, and such a sum stalls"
        for node in model.graph.all_nodes()
        if op_of(node) in SCATTERS and node.attributes.get_string("reduction") == "add"
    }
    kept |= dict.fromkeys(angle_nodes(model, facts), angles)
    return kept | dict.fromkeys(counting_nodes(model, facts), counts)


def quantized(model: ir.Model) -> dict[ir.Node, str]:
    kept = {}
    for node in model.graph.all_nodes():
        producers = [value.producer() for value in node.inputs if value]
        if op_of(node) in QUANTIZATION or any(
            producer and op_of(producer) in DEQUANTIZE for producer in producers
        ):
            kept[node] = "it is quantized, and a cast would keep TensorRT from running it in INT8"
    return kept


def scanning(model: ir.Model) -> dict[ir.Node, str]:
    reason = "it reads a slice that a Scan takes, and TensorRT fails on a cast of that"
    scans = [node for node in model.graph.all_nodes() if op_of(node) == "Scan"]
    return {node: reason for scan in scans for node in _slice_readers(scan)}


def _slice_readers(scan: ir.Node) -> list[ir.Node]:
    """The nodes that move a scanned slice about, and the first that compute with it."""
    body = scan.attributes["body"].as_graph()
    slices = set(body.inputs[-scan.attributes.get_int("num_scan_inputs", 1) :])
    readers = []
    for node in body.all_nodes():
        if not slices.isdisjoint(node.inputs):
            readers.append(node)
            slices.update(node.outputs if op_of(node) in MOVES else ())
    return readers
