"""The JSON part of an inference request. Unknown keys are ignored, as clients send their own."""

import json
import math
from typing import Annotated, Any

import msgspec

from service.errors import BadRequest

MAX_RANK = 32
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"

_Size = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class InputParameters(msgspec.Struct, gc=False):
    binary_data_size: _Size | None = None
    shared_memory_region: str | None = None


class InputTensor(msgspec.Struct, gc=False):
    """Has either `data`, flat or nested in row-major order, or a `binary_data_size`."""

    name: str
    datatype: str
    shape: Annotated[tuple[_Size, ...], msgspec.Meta(max_length=MAX_RANK)]
    parameters: InputParameters | None = None
    data: Any = None


class OutputParameters(msgspec.Struct, gc=False):
    binary_data: bool | None = None
    classification: int = 0
    shared_memory_region: str | None = None


class RequestedOutput(msgspec.Struct, gc=False):
    name: str
    parameters: OutputParameters | None = None


class RequestParameters(msgspec.Struct, gc=False):
    binary_data_output: bool = False
    sequence_id: int | str = 0
    timeout: Annotated[int, msgspec.Meta(ge=0)] = 0


class InferenceRequest(msgspec.Struct, gc=False):
    """With no `outputs`, all are returned."""

    inputs: list[InputTensor]
    outputs: list[RequestedOutput] | None = None
    parameters: RequestParameters | None = None
    id: str | None = None


_decode = msgspec.json.Decoder(InferenceRequest).decode


def parse_request(text: bytes) -> InferenceRequest:
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return _parse_slowly(text)


def _parse_slowly(text: bytes) -> InferenceRequest:
    """Take what strict JSON lacks (NaN, Infinity, a byte-order mark), or say what is wrong."""
    try:
        document = json.loads(text.removeprefix(_BYTE_ORDER_MARK).decode(), parse_float=_finite)
    except RecursionError:
        raise BadRequest("The request's JSON is nested too deeply.") from None
    except ValueError as error:
        raise BadRequest(
            f"Expected a JSON request, but got {len(text):,} bytes that start with {text[:24]!r} "
            f"({error}). Binary tensors need the header Inference-Header-Content-Length."
        ) from None
    try:
        request = msgspec.convert(document, InferenceRequest)
        (request.id or "").encode()  # It is sent back, so it cannot hold half a surrogate pair.
    except ValueError as error:
        raise BadRequest(f"The request is malformed: {error}.") from None
    return request


def _finite(text: str) -> float:
    value = float(text)
    if math.isinf(value):
        raise BadRequest(f"The number {text[:40]} is too large for any datatype.")
    return value
