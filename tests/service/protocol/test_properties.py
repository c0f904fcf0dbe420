"""The fast reader against a plain one that shares no code with it, and against junk."""

import json
import math
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from engines.datatypes import NUMPY_TYPES
from engines.records.report import Port
from service.errors import BadRequest, ServiceError
from service.frontends.http.errors import explain
from service.protocol import json_numbers
from service.protocol.inference import decode_request
from tests.service.protocol.calling import answer, contract, decode_text, refused, tensor

EDGES = [0, -0.0, 1.0, 1.5, 255, 256, -129, 65504, 65520, 3.4028235e38, 3.5e38, 3.4e38, 1e-50]
EDGES += [
    sign * 2**bits + step for bits in (31, 53, 63, 64) for sign in (1, -1) for step in (-1, 0)
]
ODD = st.sampled_from([*EDGES, None, True, "1", "]", {}, [], [1], math.nan, -math.inf, 10**400])
STYLES = [{"separators": (",", ":")}, {}, {"indent": 1, "separators": (" ,", " : ")}]


def plain_element(value, datatype):
    dtype, kind = NUMPY_TYPES[datatype], type(value)
    if datatype in ("BOOL", "BYTES"):
        if kind is not (bool if datatype == "BOOL" else str):
            raise ValueError
        if kind is str:
            value.encode()
        return value
    if kind not in (int, float):
        raise ValueError
    if dtype.kind in "iu":
        if kind is float and not (value.is_integer() and abs(value) < 2**53):
            raise ValueError
        return dtype.type(int(value))
    with np.errstate(all="ignore"):
        narrow = np.float64(value).astype(dtype)
    if math.isinf(narrow) and math.isfinite(value):
        raise ValueError
    return narrow


def finite(text):
    if math.isinf(float(text)):
        raise ValueError
    return float(text)


def plain(text, datatype, shape):
    """The tensor, or None if it must be refused."""
    with suppress(ValueError, OverflowError):
        values = [json.loads(text, parse_float=finite)]
        while values and all(
            isinstance(row, list) and len(row) == len(values[0]) for row in values
        ):
            values = [value for row in values for value in row]
        elements = [plain_element(value, datatype) for value in values]
        return np.array(elements, NUMPY_TYPES[datatype]).reshape(shape)


def assert_agrees(text, datatype, shape, piece):
    """Both for a first request, and after a good one with the same head."""
    expected, used = plain(text, datatype, shape), contract(datatype)
    good = {"BOOL": True, "BYTES": ""}.get(datatype, 1)
    decode_text(datatype, json.dumps([good] * math.prod(shape)), shape, used)
    for model in contract(datatype), used:
        with mock.patch.object(json_numbers, "_PIECE", piece):
            if expected is None:
                with pytest.raises(BadRequest):
                    decode_text(datatype, text, shape, model)
                continue
            actual = decode_text(datatype, text, shape, model)
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            assert repr(actual.tolist()) == repr(expected.tolist())


@st.composite
def tensors(draw):
    """Mostly right values, flat or nested, with now and then an odd one."""
    datatype = draw(st.sampled_from(sorted(NUMPY_TYPES)))
    shape = draw(st.lists(st.sampled_from([2, 1, 3, 2, 4, 0]), max_size=3))
    usual = {"BOOL": st.booleans(), "BYTES": st.text('a"[]}\\,', max_size=3)}.get(
        datatype, st.integers(0, 127) if "INT" in datatype else st.floats(-6e4, 6e4)
    )
    values = np.empty(math.prod(shape), object)
    values[:] = draw(st.lists(usual, min_size=values.size, max_size=values.size))
    if values.size and draw(st.booleans()):
        values[draw(st.integers(0, values.size - 1))] = draw(ODD)
    data = values.reshape(shape if draw(st.booleans()) else -1).tolist()
    return json.dumps(data, **draw(st.sampled_from(STYLES))), datatype, shape


@st.composite
def edited(draw, text, insertions):
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(insertions) + text[at + draw(st.integers(0, 2)) :]
    return text


PIECES = st.sampled_from([1 << 16, 24, 4])


@settings(max_examples=200)
@given(tensors(), PIECES)
def test_the_fast_reader_agrees_with_a_plain_one(case, piece):
    assert_agrees(*case, piece)


@settings(max_examples=200)
@given(tensors(), PIECES, st.data())
def test_they_agree_on_data_with_slips_in_it(case, piece, data):
    text, datatype, shape = case
    slips = st.sampled_from(["", "[", "]", ",", " ", "],[", "1", "-", ".", "e9", "[]", "\f"])

    assert_agrees(data.draw(edited(text, slips)), datatype, shape, piece)


@pytest.mark.parametrize("datatype", sorted(NUMPY_TYPES))
def test_they_agree_at_the_edge_of_every_range(datatype):
    for value in EDGES:
        assert_agrees(json.dumps([1, value]), datatype, [2], 1 << 16)


@pytest.mark.parametrize("piece", [1 << 16, 1])
@pytest.mark.parametrize(
    "text",
    [
        "[[1,2,3],[4]]",
        "[[1,2],[3,4],[]]",
        "[[1],[2],[3],[4],[]]",
        "[[1],[2],[3],[]]",
        "[[1,2],3,4]",
        "[1[,2],[3,4]]",
        "[[1,]2,[3,4]]",
        "[[1,2],3[,4]]",
        "[[1,2],[3,]4]",
        "[[1,2],[3 4,5]]",
        "[[[1,2]],[3,4]]",
        "[1,2],[3,4]",
        "[1,2,3,4,]",
        "[1,2,,3,4]",
        "[1,2,3,4]]",
    ],
)
def test_four_numbers_in_a_broken_nest_are_refused(text, piece):
    assert plain(text, "FP32", [2, 2]) is None
    assert_agrees(text, "FP32", [2, 2], piece)


@pytest.mark.parametrize(
    "body",
    [
        '{"mine":{"data":[9]},"inputs":[{@,"data":[1]}]}',
        '{"inputs":[{@,"parameters":{"data":[9]},"data":[1]}]}',
        '{"inputs":[{@,"data":[9],"data":[1]}]}',
        r'{"inputs":[{@,"a\"data":[9],"d\u0061ta":[1]}]}',
        r'{"id":"\"data\":[9]","inputs":[{"data":[1],@}]}',
        '{"inputs":[{@,"data":1}],"data":[9]}',
    ],
)
def test_only_an_inputs_own_data_is_read_as_its_data(body):
    body = body.replace("@", json.dumps(tensor())[1:-1]).encode()
    model = contract()

    for _ in range(2):
        assert decode_request(body, None, model).inputs["x"].tolist() == [1]


@pytest.mark.parametrize("nested", [False, True])
def test_a_large_tensor_is_read_without_python_objects(nested):
    x = np.random.default_rng(0).standard_normal((3, 100, 100), np.float32)
    text = json.dumps((x if nested else x.ravel()).tolist())

    with mock.patch.object(json_numbers, "parse_json", side_effect=AssertionError):
        np.testing.assert_array_equal(decode_text("FP32", text, x.shape), x, strict=True)


def test_a_mistake_deep_in_a_large_tensor_is_located():
    values = [0.123456789] * 50_000

    with refused("element 40,000 is null"):
        decode_text("FP32", json.dumps([*values[:40_000], None, *values[40_001:]]), [50_000])
    for count in 49_999, 50_001, 10**15:
        with refused(f"needs {count:,} values, but got 50,000"):
            decode_text("FP32", json.dumps(values), [count])


def respond(body, json_length):
    """Any refusal must be a 4xx whose message can be sent."""
    ports = [Port(name=name, datatype=name, shape=None) for name in ("BYTES", "INT8")]
    for model in contract(inputs=ports, gives=["n"]), contract(shape=["n", 2]):
        try:
            request = decode_request(body, json_length, model)
            answer(model, request, *[request.inputs["x"]] * len(request.outputs))
        except ServiceError as error:
            status, message = explain(error, "/")
        else:
            continue
        assert 400 <= status < 500
        assert len(message.encode()) < 3000


REQUEST = {
    "id": "a",
    "inputs": [
        tensor([1, 2], data=[[1.5, 2]]),
        tensor([1], "BYTES", "BYTES", parameters={"binary_data_size": 5}),
        tensor([2], "INT8", "INT8", data=[1, 2]),
    ],
    "outputs": [{"name": "y", "parameters": {"classification": 1, "binary_data": True}}],
    "parameters": {"timeout": 5, "binary_data_output": False, "sequence_id": 0},
}
BLOCK = b"\1\0\0\0a"
JUNK = st.recursive(
    ODD | st.sampled_from(["\ud800", "x", "BOOL", -1, 2**62]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("data"), inner),
    max_leaves=4,
)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(max_examples=100)
@given(st.binary(max_size=40), st.none() | st.integers(0, 40).map(b"%d".__mod__) | st.binary())
@example(b"", b"0")
@example(b"", None)
def test_arbitrary_bytes_never_cause_a_server_error(body, json_length):
    respond(body, json_length)


@settings(max_examples=200)
@given(
    edited(
        json.dumps(REQUEST).encode(), st.binary(max_size=2) | st.sampled_from([b'"', b"]", b"}"])
    )
)
def test_damaged_text_never_causes_a_server_error(head):
    respond(head + BLOCK, b"%d" % len(head))


@settings(max_examples=200)
@given(st.data())
def test_junk_in_any_field_never_causes_a_server_error(data):
    request = json.loads(json.dumps(REQUEST))
    holder, key = data.draw(st.sampled_from(list(places(request))))
    holder[key] = data.draw(JUNK)
    head = json.dumps(request).encode()

    respond(memoryview(head + BLOCK), b"%d" % len(head))
