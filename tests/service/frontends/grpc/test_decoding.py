"""A ModelInferRequest into tensors, with no server."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc import service_pb2 as pb

from service.errors import BadRequest, TooLarge
from service.frontends.grpc.requests import Envelope, decode_request
from tests.grpc_calls import request
from tests.service.protocol.calling import contract, refused, tensor

FOUR = bytes(4)
SOUND = request("m", {"x": np.float32([1, 2])}, id="a", model_version="1").SerializeToString()


def decode(model, *tensors, raw=(), **fields):
    message = pb.ModelInferRequest(inputs=tensors, raw_input_contents=raw, **fields)
    return decode_request(Envelope(message.SerializeToString()), model)


@pytest.mark.parametrize(
    ("datatype", "contents", "cause"),
    [
        ("INT8", {"int_contents": [128]}, "from -128 to 127, but element 0 is 128"),
        ("UINT16", {"uint_contents": [65536]}, "from 0 to 65535, but element 0 is 65536"),
        ("INT64", {"int_contents": [1]}, "in int64_contents, but got int_contents"),
        ("FP16", {"fp32_contents": [1]}, "in raw_input_contents, but got fp32_contents"),
        ("BF16", {}, "in raw_input_contents, but got none"),
        ("FP32", {"fp32_contents": [1, 2]}, "needs 1 values, but got 2"),
        ("FP32", {}, "needs 1 values, but got 0"),
        ("BYTES", {"bytes_contents": [b"\xff"]}, "ONNX strings are UTF-8"),
    ],
)
def test_typed_contents_that_do_not_fit_are_refused(datatype, contents, cause):
    with refused(cause):
        decode(contract(datatype), tensor(datatype=datatype, contents=contents))


@pytest.mark.parametrize(
    ("given_tensor", "fields", "cause"),
    [
        (tensor(), {"raw": [bytes(8)]}, "needs 4 bytes, but its raw_input_contents has 8"),
        (tensor(), {"raw": [FOUR, FOUR]}, "for each of the 1 inputs, but got 2"),
        (tensor(contents={"fp32_contents": [1]}), {}, "this has both"),
        (tensor(shape=[-1]), {}, "Expected `int` >= 0 - at `$.inputs[0].shape[0]`"),
        (tensor(name="w"), {}, "Unknown input"),
        (tensor(datatype="INT32"), {}, "must be FP32"),
        (tensor(), {"outputs": [{"name": "w"}]}, "Unknown output"),
        (tensor(), {"parameters": {"timeout": {"string_param": "1"}}}, "$.parameters.timeout"),
        (tensor(), {"parameters": {"sequence_id": {"int64_param": 3}}}, "Sequences are not"),
        (tensor(parameters={"shared_memory_region": {"string_param": "r"}}), {}, "Shared memory"),
    ],
)
def test_a_wrong_request_is_refused_even_after_a_right_one(given_tensor, fields, cause):
    decode(model := contract(), tensor(), raw=[FOUR])

    for _ in range(2):
        with refused(cause):
            decode(model, given_tensor, **{"raw": [FOUR]} | fields)


def test_requests_with_one_head_keep_their_own_values_and_ids():
    model, timeout = contract(), {"timeout": {"int64_param": 500_000}}

    for name, value in ("a", 1), ("", 2), ("bcd", 3):
        raw = [np.float32(value).tobytes()]
        decoded = decode(model, tensor(), raw=raw, id=name, parameters=timeout)
        x = decoded.inputs["x"]
        assert (decoded.id, x.tolist(), decoded.timeout) == (name, [value], 0.5)
        assert x.flags.aligned


@pytest.mark.parametrize("typed", [False, True])
def test_an_input_that_takes_files_keeps_its_bytes(typed):
    files = np.array([b"\xff\xd8\0", b"text"], object)
    message = request("m", {"x": files}, typed=typed).SerializeToString()

    decoded = decode_request(Envelope(message), contract("BYTES", binary_inputs=["x"]))

    assert decoded.inputs["x"].tolist() == files.tolist()


def test_a_message_that_would_swell_as_it_is_parsed_is_refused():
    model, zeros = contract("INT64"), {"int64_contents": [0] * 40_000}
    model.budget_bytes = 1 << 20

    with refused("Send raw_input_contents", TooLarge):
        decode(model, tensor([40_000], "INT64", contents=zeros))
    with refused("at most 16,384 tensors", TooLarge):
        decode(model, raw=[b""] * 20_000)


def test_fields_may_come_in_any_order_and_unknown_ones_are_passed_over():
    unknown = b"\x78\x80\x01" + b"\xa1\x06" + bytes(8) + b"\xa5\x06" + FOUR + b"\xa2\x06\x01z"
    raw = pb.ModelInferRequest(raw_input_contents=[np.float32(7).tobytes()], model_name="first")
    head = pb.ModelInferRequest(inputs=[tensor()], model_name="last")

    envelope = Envelope(raw.SerializeToString() + unknown + head.SerializeToString())

    assert envelope.model == "last"
    assert decode_request(envelope, contract()).inputs["x"].tolist() == [7]


@settings(max_examples=500)
@given(st.integers(0, len(SOUND)), st.integers(0, 3), st.binary(max_size=3))
def test_a_damaged_message_is_refused_or_read_as_protobuf_reads_it(start, length, patch):
    message = SOUND[:start] + patch + SOUND[start + length :]
    try:
        envelope = Envelope(message)
        decoded = decode_request(envelope, contract())
    except BadRequest:
        assert message != SOUND
        return
    try:
        parsed = pb.ModelInferRequest.FromString(message)
    except DecodeError:
        pytest.fail(f"{message!r} is not valid")
    names = parsed.model_name, parsed.model_version, parsed.id
    assert (envelope.model, envelope.version, decoded.id) == names
    assert decoded.inputs["x"].tobytes() == parsed.raw_input_contents[0]
