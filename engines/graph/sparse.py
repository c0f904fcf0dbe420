"""Sparse constants, which neither onnx-ir nor TensorRT takes, written out as dense ones."""

import math
from collections.abc import Iterable

import numpy as np
import onnx
import onnx_ir as ir

from engines.text import quote

_MOST_BYTES = 2**31 - 1  # In one protobuf message.


def densify(model: onnx.ModelProto) -> None:
    """Raises ValueError where the indices do not fit the values or the shape."""
    _in_graph(model.graph)
    for function in model.functions:
        _in_nodes(function.node)


def _in_graph(graph: onnx.GraphProto) -> None:
    graph.initializer.extend(map(_dense, graph.sparse_initializer))
    del graph.sparse_initializer[:]
    _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[onnx.NodeProto]) -> None:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _in_graph(attribute.g)
            elif node.op_type == "Constant" and attribute.HasField("sparse_tensor"):
                dense = _dense(attribute.sparse_tensor)
                attribute.CopyFrom(onnx.helper.make_attribute("value", dense))


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = (ir.from_proto(part).numpy() for part in (sparse.values, sparse.indices))
    if (size := math.prod(sparse.dims) * values.itemsize) > _MOST_BYTES:
        raise ValueError(
            f"the sparse tensor {quote(sparse.values.name)} stands for {size:,} bytes, but a "
            f"tensor inside a model can hold {_MOST_BYTES:,}"
        )
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    try:
        if indices.ndim == 2:  # A row of coordinates for each value.
            dense[tuple(indices.T)] = values
        else:
            dense.reshape(-1)[indices] = values
    except IndexError as error:
        raise ValueError(f"in the sparse tensor {quote(sparse.values.name)}, {error}") from None
    return onnx.numpy_helper.from_array(dense, sparse.values.name)
