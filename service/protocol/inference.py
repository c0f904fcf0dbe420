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
from service.protocol.json_numbers import CUT, Span, cut_data, read_data, read_plain
from service.protocol.json_tensors import from_json
from service.protocol.messages import parse_request
from service.protocol.raw import describe_raw
from service.protocol.responses import Parts, ResponseForm
from service.serving.contract import Contract
from service.serving.request import Request

_MOST_KNOWN, _LONGEST_HEAD, _LONGEST_REPEAT = 256, 2048, 32768
# Triton's and KServe's clients put the id first. Without it, their heads repeat.
_match_id = re.compile(rb'\{"id": ?"([\w.:-]*)",(?= ?")').match


class DecodedRequest(Request, kw_only=True):
    id: str | None
    form: ResponseForm


class _Known:
    """Clients repeat their heads, so the recent ones are checked only once for each contract."""

    def __init__(self) -> None:
        self.heads: dict[bytes, Head] = {}
        # The last short request with one input: its text before the numbers, after them, and its
        # head. This spares the search for the numbers, which is 4% of a small JSON request.
        self.last: tuple[bytes, bytes, Head] | None = None


KNOWN: WeakKeyDictionary[Contract, _Known] = WeakKeyDictionary()


def decode_request(
    body: bytes | memoryview, json_length: bytes | None, contract: Contract
) -> DecodedRequest:
    """`json_length` is the header Inference-Header-Content-Length, where there is one."""
    if (known := KNOWN.get(contract)) is None:
        known = KNOWN[contract] = _Known()
    if json_length is None and known.last and (request := _repeat(body, known.last, contract)):
        return request
    offset = len(body) if json_length is None else _json_length(json_length, len(body))
    text = body[:offset] if isinstance(body, bytes) else bytes(body[:offset])
    spans: list[Span]
    if json_length and offset <= _LONGEST_HEAD and (head := known.heads.get(text)):
        spans = []
    elif json_length and not offset:
        head, spans = check_head(describe_raw(body, contract), contract), []
        body = body if head.block_bytes else b""  # A string is already in the head.
    else:
        head, spans = _find_head(text, contract, known.heads)
        is_simple = len(spans) == len(head.slots) == 1 and not contract.reads_values
        if is_simple and len(text) <= _LONGEST_REPEAT:
            known.last = text[: spans[0][0] + 1], text[spans[0][1] :], head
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
    peak, output, answer = weigh(head, inputs, contract) if contract.reads_values else head.memory
    return DecodedRequest(
        inputs, head.outputs, head.timeout, peak, output, answer, id=head.id, form=head.form
    )


def weigh(head: Head, inputs: dict[str, Array], contract: Contract) -> tuple[int, int, int]:
    """Check the inputs whose values decide shapes, and estimate the memory with those."""
    contract.check_values(inputs)
    return contract.estimate(shapes_of(inputs), head.outputs, head.form.as_text, inputs)


def encode_response(
    model: str, version: str, request: DecodedRequest, results: Sequence[Array], contract: Contract
) -> tuple[Parts, int | None]:
    """Return the body in parts, and the length of its JSON part if binary tensors follow it."""
    return request.form.fill(model, version, request.id, results, contract)


def _repeat(
    body: bytes | memoryview, last: tuple[bytes, bytes, Head], contract: Contract
) -> DecodedRequest | None:
    """Decode a request that differs from the last one only in its numbers."""
    before, after, head = last
    if type(body) is bytes and body.startswith(before) and body.endswith(after):
        data, slot = body[len(before) - 1 : -len(after)], head.slots[0]
        if data.rfind(b"[") == 0 and (array := read_plain(slot, data, slot.shape)) is not None:
            inputs = {**contract.defaults, slot.name: array}
            return DecodedRequest(
                inputs, head.outputs, head.timeout, *head.memory, id=head.id, form=head.form
            )
    return None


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
