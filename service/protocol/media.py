"""Requests whose whole body is one image file or one text. They are answered in JSON."""

import re
from urllib.parse import parse_qs

import numpy as np
from python_multipart.multipart import parse_options_header

from engines.text import quote, quote_all
from service.errors import BadRequest
from service.protocol.heads import check_head
from service.protocol.inference import DecodedRequest
from service.protocol.messages import (
    InferenceRequest,
    InputParameters,
    InputTensor,
    OutputParameters,
    RequestedOutput,
)
from service.serving.contract import Contract

_USUAL_CLASSES = 5
_starts_as_image = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF.{4}WEBP", re.DOTALL).match
_starts_as_json = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]|\xff\xfe|\xfe\xff").match
_CHARSETS = r"utf-?(8|16|16le|16be)|(us-)?ascii|iso-8859-1|windows-1252"
# Whatever its label says. Browsers and some clients call JSON plain text.
_is_request = re.compile(rb'(\xef\xbb\xbf)?\s*\{.*?"inputs"\s*:\s*\[', re.DOTALL).match


def decode_media(
    body: bytes | memoryview, content_type: bytes, url: bytes, contract: Contract
) -> DecodedRequest | None:
    """None if the body is a request of the protocol's. An output with labels gives its classes."""
    if _is_request(body):
        return None
    kind = content_type.partition(b";")[0].strip().lower()
    required = [port for name, port in contract.inputs.items() if name not in contract.defaults]
    port = required[0] if len(required) == 1 and required[0].datatype == "BYTES" else None
    item: bytes | str
    if kind.startswith(b"image/") or (kind != b"text/plain" and _starts_as_image(body)):
        if not (port and port.is_binary):
            raise BadRequest(
                f"The body is an image, but the model takes {quote_all(contract.inputs)}. To take "
                f"images, it must be uploaded with its preprocessor."
            )
        item = bytes(body)
    elif port and not port.is_binary and kind == b"text/plain":
        item = _text(body, content_type)
    elif port and not _starts_as_json(body):
        how = (
            "a JPEG, PNG or WebP file" if port.is_binary else "a text with Content-Type: text/plain"
        )
        raise BadRequest(
            f"Expected a JSON request or {how}, but got {len(body):,} bytes that start with "
            f"{bytes(body[:24])!r}."
        )
    else:
        return None
    shape, classes = (1,) * len(port.dims or [1]), _classes(url)
    outputs = [
        RequestedOutput(name, OutputParameters(classification=count))
        for name in contract.output_names
        for count in [_USUAL_CLASSES * (name in contract.labels) if classes is None else classes]
    ]
    tensor = InputTensor(port.name, "BYTES", shape, InputParameters(len(body)))
    head = check_head(InferenceRequest([tensor], outputs), contract)
    inputs = contract.defaults | {port.name: np.array([item], object).reshape(head.slots[0].shape)}
    return DecodedRequest(inputs, head.outputs, None, *head.memory, id=None, form=head.form)


def _text(body: bytes | memoryview, content_type: bytes) -> str:
    charset = (
        parse_options_header(content_type.lower())[1].get(b"charset", b"utf-8").decode("latin-1")
    )
    if not re.fullmatch(_CHARSETS, charset):
        raise BadRequest(f"Send the text in UTF-8, and not in {quote(charset)}.")
    try:
        return str(body, charset).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise BadRequest(
            f"The text must be in {charset.upper()}, but byte {error.start:,} is not."
        ) from None


def _classes(url: bytes) -> int | None:
    query = parse_qs(url.partition(b"?")[2].decode("latin-1"))
    if (given := query.get("classification", [None])[-1]) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,7}", given):
        raise BadRequest(f"Expected a number of classes as classification, but got {quote(given)}.")
    return int(given)
