"""Requests whose whole body is one image file or one text. They are answered in JSON."""

import re
from urllib.parse import parse_qs

import numpy as np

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
# Whatever its label says. Browsers and some clients call JSON plain text.
_is_request = re.compile(rb'(\xef\xbb\xbf)?\s*\{.*?"inputs"\s*:', re.DOTALL).match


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
    if kind.startswith(b"image/") or _starts_as_image(body):
        if not (port and port.is_binary):
            raise BadRequest(
                f"The body is an image, but the model takes {quote_all(contract.inputs)}. To take "
                f"images, it must be uploaded with its preprocessor."
            )
        item = bytes(body)
    elif kind == b"text/plain" and port and not port.is_binary:
        try:
            item = str(body, "utf-8-sig")
        except UnicodeDecodeError as error:
            raise BadRequest(f"A text must be in UTF-8, but byte {error.start:,} is not.") from None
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


def _classes(url: bytes) -> int | None:
    query = parse_qs(url.partition(b"?")[2].decode("latin-1"))
    if (given := query.get("classification", [None])[-1]) is None:
        return None
    if not re.fullmatch(r"[0-9]{1,7}", given):
        raise BadRequest(f"Expected a number of classes as classification, but got {quote(given)}.")
    return int(given)
