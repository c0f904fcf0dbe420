"""Triton's raw requests, whose body is nothing but the bytes of the model's one input."""

import base64
import math

from engines.datatypes import NUMPY_TYPES
from engines.records.report import ReportedDim
from engines.text import format_shape, quote, quote_all
from service.errors import BadRequest
from service.protocol.messages import (
    InferenceRequest,
    InputParameters,
    InputTensor,
    RequestParameters,
)
from service.serving.contract import Contract, Input

_RAW = "A raw request (Inference-Header-Content-Length: 0)"


def describe_raw(body: bytes | memoryview, contract: Contract) -> InferenceRequest:
    """The head that the request would have had."""
    required = [name for name in contract.inputs if name not in contract.defaults]
    if len(required) != 1:
        raise BadRequest(f"{_RAW} needs a model with one input, but it has {quote_all(required)}.")
    port = contract.inputs[required[0]]
    dims = [dim if isinstance(dim, int) else None for dim in _dims(port)]
    if port.datatype == "BYTES":
        shape = _fill(dims, 1)
        if math.prod(shape) != 1:
            raise _misfit(port, "holds one string")
        element = base64.b64encode(body).decode() if port.is_binary else _text(body)
        tensor = InputTensor(port.name, "BYTES", shape, data=[element])
    else:
        if dims.count(None) > 1 and dims[0] is None and contract.max_batch_size > 0:
            dims[0] = 1
        shape = _shape_for(len(body), dims, port)
        tensor = InputTensor(port.name, port.datatype, shape, InputParameters(len(body)))
    return InferenceRequest([tensor], parameters=RequestParameters(binary_data_output=True))


def _shape_for(size: int, dims: list[int | None], port: Input) -> tuple[int, ...]:
    if dims.count(None) > 1:
        raise _misfit(port, "allows one variable axis besides the batch")
    unit = math.prod(_fill(dims, 1)) * NUMPY_TYPES[port.datatype].itemsize
    if None not in dims or not unit:
        if size != unit:
            raise _misfit(port, f"has {size:,} bytes here and needs {unit:,}")
        return _fill(dims, 1)
    if size % unit:
        raise _misfit(port, f"has {size:,} bytes here and needs a multiple of {unit:,}")
    return _fill(dims, size // unit)


def _dims(port: Input) -> list[ReportedDim]:
    return [None] if port.dims is None else port.dims


def _fill(dims: list[int | None], size: int) -> tuple[int, ...]:
    return tuple(size if dim is None else dim for dim in dims)


def _text(body: bytes | memoryview) -> str:
    try:
        return str(body, "utf-8")
    except UnicodeDecodeError:
        raise BadRequest(
            f"ONNX strings are UTF-8, but the body starts with {bytes(body[:24])!r} and is not."
        ) from None


def _misfit(port: Input, rule: str) -> BadRequest:
    shape = format_shape(_dims(port))
    return BadRequest(f"{_RAW} {rule}: input {quote(port.name)} is {port.datatype} {shape}.")
