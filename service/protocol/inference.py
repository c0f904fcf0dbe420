"""Whole inference requests and responses."""

import re
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import msgspec

from engines.datatypes import Array
from engines.records.signature import shapes_of
from engines.text import quote
from service.errors import BadRequest
from service.protocol.binary_tensors import from_binary
from service.protocol.heads import Head, check_head
from service.protocol.json_numbers import CUT, Span, cut_data, read_data
from service.protocol.json_tensors import from_json
from service.protocol.messages import parse_request
from service.protocol.raw import describe_raw
from service.protocol.responses import Parts, ResponseForm
from service.serving.contract import Contract
from service.serving.request import Request

# Clients repeat their heads, so the recent ones are checked only once for each contract.
KNOWN_HEADS: WeakKeyDictionary[Contract, dict[bytes, Head]] = WeakKeyDictionary()
_MOST_KNOWN, _LONGEST_HEAD = 256, 2048
# Triton's and KServe's clients put the id first. Without it, their heads repeat.
_match_id = re.compile(rb'\{"id": ?"([\w.:-]*)",(?= ?")').match


class DecodedRequest(Request, kw_only=True):
    id: str | None
    form: ResponseForm


def decode_request(
    body: bytes | memoryview, json_length: bytes | None, contract: Contract
) -> DecodedRequest:
    """`json_length` is the header Inference-Header-Content-Length, where there is one."""
    if (known := KNOWN_HEADS.get(contract)) is None:
        known = KNOWN_HEADS[contract] = {}
    offset = len(body) if json_length is None else _json_length(json_length, len(body))
    text = body[:offset] if isinstance(body, bytes) else bytes(body[:offset])
    spans: list[Span]
    if json_length and offset <= _LONGEST_HEAD and (head := known.get(text)):
        spans = []
    elif json_length and not offset:
        head, spans = check_head(describe_raw(body, contract), contract), []
        body = body if head.block_bytes else b""  # A string is already in the head.
    else:
        head, spans = _find_head(text, contract, known)
    if offset + head.block_bytes != len(body):
        raise _wrong_length(head, offset, len(body))

    inputs = contract.defaults.copy()
    for slot in head.slots:
        if slot.block_size is not None:
            inputs[slot.name] = from_binary(slot, body, offset, offset + slot.block_size)
            offset += slot.block_size
        elif spans and slot.data == CUT:
            inputs[slot.name] = read_data(slot, text, spans.pop(0), contract.limits.json_depth)
        else:
            inputs[slot.name] = from_json(slot, slot.data)
    memory = head.memory
    if contract.reads_values:
        contract.check_values(inputs)
        memory = contract.estimate(shapes_of(inputs), head.outputs, head.form.as_text, inputs)
    peak, output, answer = memory
    return DecodedRequest(
        inputs, head.outputs, head.timeout, peak, output, answer, id=head.id, form=head.form
    )


def encode_response(
    model: str, version: str, request: DecodedRequest, results: Sequence[Array], contract: Contract
) -> tuple[Parts, int | None]:
    """Return the body in parts, and the length of its JSON part if binary tensors follow it."""
    return request.form.fill(model, version, request.id, results, contract)


def _json_length(header: bytes, body_length: int) -> int:
    if header.isdigit() and len(header) < 20 and (length := int(header)) <= body_length:
        return length
    raise BadRequest(
        f"Expected Inference-Header-Content-Length to be from 0 to the body's {body_length:,} "
        f"bytes, but got {quote(header.decode('latin-1'))}."
    )


def _find_head(
    text: bytes, contract: Contract, known: dict[bytes, Head]
) -> tuple[Head, list[Span]]:
    """Return the checked head, and the place in the text of each array that was cut out."""
    stripped, spans = cut_data(text, len(contract.inputs))
    if head := known.get(stripped):
        return head, spans
    if leading_id := _match_id(stripped):
        stripped = b"{" + stripped[leading_id.end() :]
    head = known.get(stripped) or _learn_head(stripped, len(spans), contract, known)
    if head is None:
        return check_head(parse_request(text, contract.limits.json_depth), contract), []
    if leading_id and head.id is None:
        head = msgspec.structs.replace(head, id=leading_id[1].decode())
    return head, spans


def _learn_head(
    stripped: bytes, cuts: int, contract: Contract, known: dict[bytes, Head]
) -> Head | None:
    """Return None if the head is malformed, or if a cut took something but an input's data."""
    try:
        message = parse_request(stripped, contract.limits.json_depth)
    except BadRequest:
        return None
    if cuts != sum(tensor.data == CUT for tensor in message.inputs):
        return None
    head = check_head(message, contract)
    if len(stripped) <= _LONGEST_HEAD:
        if len(known) >= _MOST_KNOWN:
            known.clear()
        known[stripped] = head
    return head


def _wrong_length(head: Head, offset: int, length: int) -> BadRequest:
    for slot in head.slots:
        if offset + (size := slot.block_size or 0) > length:
            return BadRequest(
                f"The binary data is cut off: input {quote(slot.name)} needs {size:,} bytes, but "
                f"{length - offset:,} are left."
            )
        offset += size
    return BadRequest(f"Expected a body of {offset:,} bytes, but got {length:,}.")
