"""Whole inference requests and responses."""

import re
from collections.abc import Sequence

import msgspec

from engines.datatypes import Array
from engines.text import quote
from service.errors import BadRequest
from service.protocol.binary_tensors import from_binary
from service.protocol.contract import Contract
from service.protocol.json_numbers import CUT, Span, cut_data, read_data, read_plain
from service.protocol.json_tensors import from_json
from service.protocol.messages import parse_request
from service.protocol.plans import Envelope, Plan, make_plan
from service.protocol.raw import describe_raw
from service.protocol.responses import Parts, ResponseForm

# Bounds on what a contract remembers.
_MOST_PLANS, _LONGEST_HEAD, _LONGEST_REPEAT = 256, 2048, 32768
# Triton's and KServe's clients put the id first. Without it, their heads repeat.
_match_id = re.compile(rb'\{"id": ?"([\w.:-]*)",(?= ?")').match


class Request(msgspec.Struct, gc=False):
    """A request that has been checked against a model's contract."""

    id: str | None
    inputs: dict[str, Array]
    outputs: Sequence[str]
    form: ResponseForm
    timeout: float | None  # The seconds that it may wait in the queue.


def decode_request(
    body: bytes | memoryview, json_length: bytes | None, contract: Contract
) -> Request:
    """`json_length` is the header Inference-Header-Content-Length, where there is one."""
    if (
        json_length is None
        and contract.envelope
        and (request := _repeat(body, contract.envelope, contract))
    ):
        return request
    offset = len(body) if json_length is None else _json_length(json_length, len(body))
    text = body[:offset] if isinstance(body, bytes) else bytes(body[:offset])
    spans: list[Span]
    if json_length and offset <= _LONGEST_HEAD and (plan := contract.plans.get(text)):
        spans = []
    elif json_length and not offset:
        plan, spans = make_plan(describe_raw(body, contract), contract), []
        body = body if plan.block_bytes else b""  # A string is already in the plan.
    else:
        plan, spans = _find_plan(text, contract)
        if (
            len(spans) == len(plan.slots) == 1
            and len(text) <= _LONGEST_REPEAT
            and not contract.bounds_values
        ):
            contract.envelope = Envelope(text[: spans[0][0] + 1], text[spans[0][1] :], plan)
    if offset + plan.block_bytes != len(body):
        raise _wrong_length(plan, offset, len(body))

    inputs = contract.defaults.copy()
    for slot in plan.slots:
        if slot.block_size is not None:
            inputs[slot.name] = from_binary(slot, body, offset, offset + slot.block_size)
            offset += slot.block_size
        elif spans and slot.data == CUT:
            inputs[slot.name] = read_data(slot, text, spans.pop(0), contract.limits.json_depth)
        else:
            inputs[slot.name] = from_json(slot, slot.data)
    if contract.bounds_values:
        contract.check_values(inputs)
    return Request(plan.id, inputs, plan.outputs, plan.form, plan.timeout)


def encode_response(
    model: str, version: str, request: Request, results: Sequence[Array], contract: Contract
) -> tuple[Parts, int | None]:
    """Return the body in parts, and the length of its JSON part if binary tensors follow it."""
    return request.form.fill(model, version, request.id, results, contract)


def _repeat(body: bytes | memoryview, envelope: Envelope, contract: Contract) -> Request | None:
    """Decode a request that differs from the last only in its numbers, in half the time."""
    before, after, plan = envelope.before, envelope.after, envelope.plan
    if (
        type(body) is bytes
        and len(body) <= _LONGEST_REPEAT
        and body.startswith(before)
        and body.endswith(after)
    ):
        data, slot = body[len(before) - 1 : -len(after)], plan.slots[0]
        if data.rfind(b"[") == 0 and (array := read_plain(slot, data, slot.shape)) is not None:
            inputs = {**contract.defaults, slot.name: array}
            return Request(plan.id, inputs, plan.outputs, plan.form, plan.timeout)
    return None


def _json_length(header: bytes, body_length: int) -> int:
    if header.isdigit() and len(header) < 20 and (length := int(header)) <= body_length:
        return length
    raise BadRequest(
        f"Expected Inference-Header-Content-Length to be from 0 to the body's {body_length:,} "
        f"bytes, but got {quote(header.decode('latin-1'))}."
    )


def _find_plan(text: bytes, contract: Contract) -> tuple[Plan, list[Span]]:
    """The plan, and where in the text the data of its slots with CUT lies."""
    head, spans = cut_data(text, len(contract.inputs))
    if plan := contract.plans.get(head):
        return plan, spans
    if leading_id := _match_id(head):
        head = b"{" + head[leading_id.end() :]
    plan = contract.plans.get(head) or _learn_plan(head, len(spans), contract)
    if plan is None:
        return make_plan(parse_request(text, contract.limits.json_depth), contract), []
    if leading_id and plan.id is None:
        plan = msgspec.structs.replace(plan, id=leading_id[1].decode())
    return plan, spans


def _learn_plan(head: bytes, cuts: int, contract: Contract) -> Plan | None:
    """None if the whole text must be read: it is malformed, or a cut was no input's data."""
    try:
        message = parse_request(head, contract.limits.json_depth)
    except BadRequest:
        return None
    if cuts != sum(tensor.data == CUT for tensor in message.inputs):
        return None
    plan = make_plan(message, contract)
    if len(head) <= _LONGEST_HEAD:
        if len(contract.plans) >= _MOST_PLANS:
            contract.plans.clear()
        contract.plans[head] = plan
    return plan


def _wrong_length(plan: Plan, offset: int, length: int) -> BadRequest:
    for slot in plan.slots:
        if offset + (size := slot.block_size or 0) > length:
            return BadRequest(
                f"The binary data is cut off: input {quote(slot.name)} needs {size:,} bytes, but "
                f"{length - offset:,} are left."
            )
        offset += size
    return BadRequest(f"Expected a body of {offset:,} bytes, but got {length:,}.")
