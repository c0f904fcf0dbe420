"""Reads a ModelInferRequest, and checks it as a request over HTTP is checked."""

from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from service.errors import BadRequest, TooLarge
from service.frontends.grpc import wire
from service.frontends.grpc.messages import inference, malformed, parse, value_of
from service.frontends.grpc.tensors import from_contents, from_raw
from service.protocol.heads import Head, check_head
from service.protocol.inference import DecodedRequest, weigh
from service.protocol.messages import InferenceRequest
from service.serving.contract import Contract
from service.serving.sizes import in_mib

_REQUEST = inference.ModelInferRequest
_NAME, _VERSION, _ID, _RAW = (
    wire.tag(_REQUEST.DESCRIPTOR.fields_by_name[name].number)
    for name in ("model_name", "model_version", "id", "raw_input_contents")
)
_MOST_KNOWN, _LONGEST_HEAD = 256, 2048
_MOST_GROWTH = 32  # Parsed, a field of two bytes can take so many times as much.

# Clients repeat their heads, so the recent ones are checked only once for each contract.
_KNOWN: WeakKeyDictionary[Contract, dict[bytes, Head]] = WeakKeyDictionary()


class Envelope:
    """A request, taken apart but not yet parsed. Its head is all but its id and raw tensors."""

    __slots__ = ("blocks", "head", "id", "message", "model", "version")

    def __init__(self, message: bytes) -> None:
        self.message, self.model, self.version, self.id = message, "", "", ""
        self.blocks: list[wire.Span] = []
        kept = []
        try:
            for tag, start, content, end in wire.fields(message):
                if tag == _RAW:
                    self.blocks.append((content, end))
                elif tag == _NAME:
                    self.model = message[content:end].decode()
                elif tag == _VERSION:
                    self.version = message[content:end].decode()
                elif tag == _ID:
                    self.id = message[content:end].decode()
                else:
                    kept.append(message[start:end])
        except ValueError:
            raise malformed(_REQUEST) from None
        self.head = b"".join(kept)


def decode_request(envelope: Envelope, contract: Contract) -> DecodedRequest:
    if (known := _KNOWN.get(contract)) is None:
        known = _KNOWN[contract] = {}
    text, blocks, inputs = envelope.head, envelope.blocks, contract.defaults.copy()
    if not blocks:
        parsed = _parse(text, contract)
        head = _check(parsed, contract)
        for slot, tensor in zip(head.slots, parsed.inputs, strict=True):
            inputs[slot.name] = from_contents(slot, tensor.contents)
    else:
        head = known.get(text) or _learn(text, contract, known)
        if len(blocks) != len(head.slots):
            raise BadRequest(
                f"Expected one entry of raw_input_contents for each of the {len(head.slots):,} "
                f"inputs, but got {len(blocks):,}."
            )
        for slot, (start, end) in zip(head.slots, blocks, strict=False):
            inputs[slot.name] = from_raw(slot, envelope.message, start, end)
    memory = weigh(head, inputs, contract) if contract.reads_values else head.memory
    return DecodedRequest(
        inputs, head.outputs, head.timeout, *memory, id=envelope.id, form=head.form
    )


def _learn(text: bytes, contract: Contract, known: dict[bytes, Head]) -> Head:
    """Check the head of a request with raw tensors."""
    parsed = _parse(text, contract)
    head = _check(parsed, contract)
    if any(tensor.contents.ListFields() for tensor in parsed.inputs):
        raise BadRequest("A request has either raw_input_contents or contents, but this has both.")
    if len(text) <= _LONGEST_HEAD:
        if len(known) >= _MOST_KNOWN:
            known.clear()
        known[text] = head
    return head


def _parse(text: bytes, contract: Contract) -> Any:
    if len(text) * _MOST_GROWTH > contract.budget_bytes:
        raise TooLarge(
            f"The typed contents take {in_mib(len(text))}, but the limit is 1/{_MOST_GROWTH} of "
            f"{in_mib(contract.budget_bytes)} (--memory-budget). Send raw_input_contents."
        )
    return parse(_REQUEST, text)


def _check(parsed: Any, contract: Contract) -> Head:
    """As the head in JSON that says the same, with the values left out and binary outputs."""
    document = {
        "inputs": [
            {
                "name": tensor.name,
                "datatype": tensor.datatype,
                "shape": tensor.shape[:],
                "parameters": _chosen(tensor.parameters, "shared_memory_region"),
                "data": (),
            }
            for tensor in parsed.inputs
        ],
        "outputs": [
            {
                "name": tensor.name,
                "parameters": _chosen(tensor.parameters, "classification", "shared_memory_region"),
            }
            for tensor in parsed.outputs
        ],
        "parameters": {
            "binary_data_output": True,
            **_chosen(
                parsed.parameters, "timeout", "sequence_id", "sequence_start", "sequence_end"
            ),
        },
    }
    try:
        return check_head(msgspec.convert(document, InferenceRequest), contract)
    except msgspec.ValidationError as error:
        raise BadRequest(f"The request is malformed: {error}.") from None


def _chosen(parameters: Any, *names: str) -> dict[str, Any]:
    """Other parameters are ignored, as clients send their own."""
    return {name: value_of(parameters[name]) for name in names if name in parameters}
