"""Gives a graph its faster INT8 weights back, on a processor that multiplies them exactly.

On x86 without VNNI, ONNX Runtime sums products of UINT8 and INT8 in pairs in 16 bits, which
saturates. So a stored graph shifts INT8 factors to UINT8: see engines/rewrites/repairs/unsigned.py.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import onnx

# The doc string of each node of a shift. Such a node passes its first input on, in another type.
SHIFT_MARK = "tensorgate: needed only where products of UINT8 and INT8 saturate"

_PROBE = """<ir_version: 8, opset_import: ["" : 13]>
g (uint8[8, 64] a, int8[64, 16] b) => (int32[8, 16] y) { y = MatMulInteger(a, b) }"""


def for_this_processor(model: Path | bytes) -> Path | bytes:
    """The model without its shifts where that gives the same results, or else as it is."""
    stored = model if isinstance(model, bytes) else model.read_bytes()
    if SHIFT_MARK.encode() not in stored or saturates():
        return model
    import onnx

    proto = onnx.load_model_from_string(stored)
    for graph in _graphs(proto.graph):
        _remove_shifts(graph)
    return proto.SerializeToString()


@functools.cache
def saturates() -> bool:
    """The kernel is asked, since a processor's flags do not say which one the runtime chooses."""
    import onnx
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    probe = onnx.parser.parse_model(_PROBE).SerializeToString()
    session = ort.InferenceSession(probe, options, ["CPUExecutionProvider"])
    factors = {"a": np.full((8, 64), 255, np.uint8), "b": np.full((64, 16), -128, np.int8)}
    return bool((session.run(None, factors)[0] != 64 * 255 * -128).any())


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _remove_shifts(graph: onnx.GraphProto) -> None:
    """A shift stands in the same graph as its reader, and before it."""
    sources: dict[str, str] = {}
    for node in graph.node:
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.doc_string == SHIFT_MARK:
            sources[node.output[0]] = node.input[0]
    for index in reversed(range(len(graph.node))):
        if graph.node[index].doc_string == SHIFT_MARK:
            del graph.node[index]
