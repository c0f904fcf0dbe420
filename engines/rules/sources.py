"""The facts that inference starts from: graph inputs and weights."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from engines.datatypes import Array
from engines.rules import values
from engines.rules.facts import Fact
from engines.rules.proxies import Conflict, Proxy
from engines.rules.symbols import Symbols
from engines.text import format_shape, quote


def input_proxy(
    value: ir.Value, symbols: Symbols, shape: Sequence[int] | None, content: Array | None
) -> Proxy:
    """An input as it is declared, or as the caller has fixed its shape or its content."""
    if (container := container_type(value)) is not None:
        proxy = Proxy(value.name)
        proxy.container = container
        return proxy
    dtype, source = value.dtype or None, None
    if content is not None:
        shape = np.shape(content)
        if dtype not in (None, ir.DataType.STRING) and values.is_small(shape):
            source = values.as_type(content, dtype)
    declared = value.shape if shape is None else [int(size) for size in shape]
    dims = None
    if declared is not None:
        dims = tuple(symbols.for_input(value.name, *pair) for pair in enumerate(declared))
    return Proxy.of(Fact(dtype, dims, source), value.name, f"graph input {quote(value.name)}")


def tensor_fact(tensor: ir.TensorProtocol) -> Fact:
    """The fact of a weight. Nothing is read yet, and a large one never is."""
    shape = tuple(tensor.shape.numpy())
    try:
        dtype = tensor.dtype
    except ValueError:
        dtype = ir.DataType.UNDEFINED
    if dtype == ir.DataType.UNDEFINED or min(shape, default=0) < 0:
        reason = (
            f"the tensor {quote(tensor.name or '')} needs a known type and no negative size, "
            f"but is {dtype.name} {format_shape(shape)}"
        )
        raise Conflict(reason, code="bad-tensor")
    readable = values.is_small(shape) and dtype != ir.DataType.STRING
    return Fact(dtype, shape, tensor if readable else None)


def container_type(value: ir.Value) -> onnx.TypeProto | None:
    """The declared type of a sequence or an optional. Sizes in it are left out."""
    if not isinstance(value.type, ir.SequenceType | ir.OptionalType):
        return None
    proto = onnx.TypeProto()
    ir.serde.serialize_type_into(proto, value.type)
    return proto


def without_shapes(container: onnx.TypeProto) -> onnx.TypeProto:
    """The same type, for a container whose tensors may have changed their shapes."""
    result = inner = onnx.TypeProto()
    result.CopyFrom(container)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return result
