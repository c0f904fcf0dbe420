"""The JSON part of an inference request. Unknown keys are ignored, as clients send their own."""

from contextlib import suppress
from typing import Annotated, Any

import msgspec

from service.errors import BadRequest
from service.protocol.json_text import check_nesting, parse_json

_Size = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class InputParameters(msgspec.Struct, gc=False):
    binary_data_size: _Size | None = None
    shared_memory_region: str | None = None


class InputTensor(msgspec.Struct, gc=False):
    """Has either `data`, flat or nested in row-major order, or a `binary_data_size`."""

    name: str
    datatype: str
    shape: tuple[_Size, ...]
    parameters: InputParameters | None = None
    data: Any = None


class OutputParameters(msgspec.Struct, gc=False):
    """`classification` asks for that many of the largest values, as `value:index[:label]`."""

    binary_data: bool | None = None
    classification: _Size = 0
    shared_memory_region: str | None = None


class RequestedOutput(msgspec.Struct, gc=False):
    name: str
    parameters: OutputParameters | None = None


class RequestParameters(msgspec.Struct, gc=False):
    """`timeout` is the microseconds that it may wait in the queue. Sequences are refused."""

    binary_data_output: bool = False
    timeout: Annotated[float, msgspec.Meta(ge=0, le=2.0**64)] = 0
    sequence_id: int | str = 0
    sequence_start: bool = False
    sequence_end: bool = False


class InferenceRequest(msgspec.Struct, gc=False):
    """With no `outputs`, all are returned."""

    inputs: list[InputTensor]
    outputs: list[RequestedOutput] | None = None
    parameters: RequestParameters | None = None
    id: str | None = None


_decode = msgspec.json.Decoder(InferenceRequest).decode


def parse_request(text: bytes, most_depth: int) -> InferenceRequest:
    check_nesting(text, most_depth)
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return _parse_slowly(text)


def _parse_slowly(text: bytes) -> InferenceRequest:
    """Take what a strict reader would not (NaN, an axis of 2.0), or say what is wrong."""
    try:
        document = parse_json(text)
    except ValueError as error:
        raise BadRequest(
            f"Expected a JSON request, but got {len(text):,} bytes that start with {text[:24]!r} "
            f"({error}). Binary tensors need the header Inference-Header-Content-Length, and an "
            f"image or a text needs a model that was uploaded with its preprocessor or tokenizer."
        ) from None
    with suppress(TypeError, KeyError):  # The conversion words these.
        for tensor in document["inputs"]:
            if isinstance(shape := tensor["shape"], list):
                tensor["shape"] = [_whole(size) for size in shape]
    try:
        request = msgspec.convert(document, InferenceRequest)
        (request.id or "").encode()  # It is sent back, so it cannot hold half a surrogate pair.
    except ValueError as error:
        raise BadRequest(f"The request is malformed: {error}.") from None
    return request


def _whole(size: Any) -> Any:
    return int(size) if isinstance(size, float) and size.is_integer() else size
