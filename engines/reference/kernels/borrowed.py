"""Kernels of `onnx.reference`, each run as a function of a single node."""

import functools
import warnings
import zlib
from typing import Any

import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from engines.graph.topology import name_of, subgraphs
from engines.operators.traits import ML, RANDOM, op_of
from engines.reference.kernels.classical import amend
from engines.reference.kernels.registry import OBSOLETE_ATTRIBUTE, Kernel

# It has no kernel for these below the given opset, whose definition only adds to the older ones.
_EARLIEST = {"Clip": 6, "Gemm": 6, "Split": 2}
_SMALL = 256  # Bytes of a node. A larger one holds weights, and is not worth remembering.


def borrow(node: ir.Node, version: int) -> Kernel | None:
    if subgraphs(node):
        return None
    if node.domain == ML:
        return amend(node, functools.partial(_borrow, node, version))
    return _borrow(node, version)


def _borrow(node: ir.Node, version: int, *without: str) -> Kernel | None:
    proto = _standalone(node, {OBSOLETE_ATTRIBUTE, *without})
    if node.op_type == "RoiAlign" and version < 16:  # It would take the later default.
        mode = onnx.helper.make_attribute("coordinate_transformation_mode", "output_half_pixel")
        proto.attribute.append(mode)
        version = 16
    if node.domain == "":
        version = max(version, _EARLIEST.get(node.op_type, 1))
        version = min(version, onnx.defs.onnx_opset_version())
    if op_of(node) in RANDOM and "seed" not in node.attributes:
        # A run repeats itself, and two nodes still draw different numbers.
        seed = float(zlib.crc32(name_of(node).encode()) % 2**24)
        proto.attribute.append(onnx.helper.make_attribute("seed", seed))
    if proto.ByteSize() > _SMALL:
        return _as_function(proto, version)
    return _shared(proto.SerializeToString(), version)


@functools.lru_cache(maxsize=1024)
def _shared(serialized: bytes, version: int) -> Kernel | None:
    """A model repeats its layers, and such nodes can have one kernel."""
    return _as_function(onnx.NodeProto.FromString(serialized), version)


def _as_function(proto: onnx.NodeProto, version: int) -> Kernel | None:
    names, outputs = list(proto.input), list(proto.output)
    opsets = [onnx.helper.make_opsetid(proto.domain, version)]
    inputs = [name for name in names if name]
    try:
        function = onnx.helper.make_function("", "f", inputs, outputs, [proto], opsets)
        evaluator = ReferenceEvaluator(function)
    except Exception:  # It has a different error for each way to lack an operator.
        return None

    def run(*arrays: Any) -> tuple[Any, ...]:
        feed = {name: array for name, array in zip(names, arrays, strict=True) if name}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results: tuple[Any, ...] = tuple(evaluator.run(None, feed, attributes={}))
        if proto.op_type == "ReduceMean" and results[0].size and not arrays[0].size:
            raise ValueError("ONNX does not define the mean of nothing")
        return results

    return run


def _standalone(node: ir.Node, without: set[str]) -> onnx.NodeProto:
    """A copy of the node that reads `in0`, `in1`... and writes `out0`, `out1`..."""
    inputs = ["" if value is None else f"in{i}" for i, value in enumerate(node.inputs)]
    count = max((i + 1 for i, value in enumerate(node.outputs) if value.name), default=1)
    proto = onnx.helper.make_node(
        node.op_type, inputs, [f"out{i}" for i in range(count)], domain=node.domain
    )
    proto.attribute.extend(
        ir.serde.serialize_attribute(attribute)
        for name, attribute in node.attributes.items()
        if name not in without
    )
    return proto
