import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.datatypes import NUMPY_TYPES
from engines.records.report import InputRange, Port, Range
from engines.records.signature import Default
from service.errors import TooLarge
from service.protocol.inference import KNOWN, decode_request, encode_response
from tests.service.protocol.calling import answer, contract, decode, decode_text, refused, tensor


@st.composite
def arrays(draw):
    """Any bit pattern of any datatype, in shapes that include scalars and empty ones."""
    datatype = draw(st.sampled_from(sorted(NUMPY_TYPES)))
    shape = draw(st.lists(st.integers(0, 3), max_size=3))
    dtype, count = NUMPY_TYPES[datatype], int(np.prod(shape))
    if datatype in ("BYTES", "BOOL"):
        elements = st.text() if datatype == "BYTES" else st.booleans()
        flat = np.array(draw(st.lists(elements, min_size=count, max_size=count)), dtype)
    else:
        size = count * dtype.itemsize
        flat = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), dtype)
    return datatype, flat.reshape(shape)


@given(arrays(), st.booleans())
def test_what_is_written_reads_back_exactly(typed, binary):
    datatype, array = typed
    model = contract(datatype)
    outputs = [{"name": "y", "parameters": {"binary_data": binary}}]
    request = decode(model, tensor([0], datatype, data=[]), outputs=outputs)

    head, block = answer(model, request, array)
    (output,) = head["outputs"]
    again = decode(model, output | {"name": "x"}, block=block).inputs["x"]

    assert (again.dtype, again.shape) == (array.dtype, array.shape)
    assert repr(again.tolist()) == repr(array.tolist())  # Tells -0.0 from 0.0, and NaN equals NaN.


@pytest.mark.parametrize(
    ("datatype", "text", "expected"),
    [
        ("FP32", "[NaN, Infinity, -Infinity, 1]", [np.nan, np.inf, -np.inf, 1]),
        ("FP16", "[[65504, 0.5], [-Infinity, 1e-30]]", [65504, 0.5, -np.inf, 0]),
        ("BF16", "[3e38, 1, 2, 3]", [3e38, 1, 2, 3]),
        (
            "INT64",
            f"[{2**63 - 1}, {-(2**63)}, {2**53 + 1}, 1.0]",
            [2**63 - 1, -(2**63), 2**53 + 1, 1],
        ),
        ("UINT64", f"[{2**64 - 1}, 0, 1e3, 2]", [2**64 - 1, 0, 1000, 2]),
        ("BYTES", '["", "null", "\\u00e9\\u0000", "NaN"]', ["", "null", "\u00e9\0", "NaN"]),
    ],
)
def test_json_values_arrive_exactly(datatype, text, expected):
    expected = np.array(expected, NUMPY_TYPES[datatype]).reshape(2, 2)

    assert repr(decode_text(datatype, text, (2, 2)).tolist()) == repr(expected.tolist())


@pytest.mark.parametrize(
    ("datatype", "text", "message"),
    [
        ("FP32", "[null]", "expected numbers, but element 0 is null"),
        ("FP32", '["1"]', 'expected numbers, but element 0 is "1"'),
        ("FP32", "[true]", "expected numbers, but element 0 is true"),
        ("FP32", "[{}]", "element 0 is an object"),
        ("FP32", "[1e39]", "expected numbers in its range, but element 0 is 1e+39"),
        ("FP16", "[70000]", "expected numbers in its range, but element 0 is 70000"),
        ("FP64", "[1e999]", "1e999 is too large"),
        ("FP64", f"[{10**400}]", "expected numbers in its range"),
        ("INT32", "[1.5]", "expected integers, but element 0 is 1.5"),
        ("INT32", "[NaN]", "expected integers, but element 0 is NaN"),
        ("INT64", "[9007199254740993.0]", "expected integers"),
        ("INT64", f"[{-(2**63) - 1}]", f"but element 0 is {-(2**63) - 1}"),
        ("UINT8", "[256]", "expected integers from 0 to 255, but element 0 is 256"),
        ("UINT64", "[-1]", "but element 0 is -1"),
        ("BOOL", "[2]", "expected true or false, but element 0 is 2"),
        ("BYTES", "[7]", "expected strings"),
        ("BYTES", '["\\ud800"]', "strings of valid Unicode"),
        ("FP32", "[1, 2]", "needs 1 values, but got 2"),
        ("FP32", "[[1], []]", "ragged"),
        ("FP32", "[[], 1]", "mixes lists with values"),
        ("FP32", "[" * 100_000 + "]" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:24],
)
def test_a_json_value_that_does_not_fit_is_never_coerced(datatype, text, message):
    with refused(message):
        decode_text(datatype, text)


@pytest.mark.parametrize(
    ("datatype", "size", "block", "message"),
    [
        ("FP32", 8, bytes(6), 'input "x" needs 8 bytes, but 6 are left'),
        ("FP32", 8, bytes(9), "Expected a body of"),
        ("FP32", 4, bytes(4), "needs 8 bytes, but its binary_data_size is 4"),
        ("BOOL", 2, b"\1\2", "expected 0 or 1, but got 2"),
        ("BYTES", 5, b"\xff\xff\xff\xffa", "ends at byte 4,294,967,299, but its block has 5"),
        ("BYTES", 6, bytes(6), "ends at byte 8, but its block has 6"),
        ("BYTES", 4, bytes(4), "needs 2 strings, but its block has 1"),
        ("BYTES", 12, bytes(12), "needs 2 strings, but its block has more"),
        ("BYTES", 9, b"\1\0\0\0\xff\0\0\0\0", "ONNX strings are UTF-8"),
    ],
)
def test_a_binary_block_must_match_its_description(datatype, size, block, message):
    described = tensor([2], datatype, parameters={"binary_data_size": size})

    with refused(message):
        decode(contract(datatype), described, block=block)


GOOD = tensor([1, 2], data=[1, 2])
SHARED = {"shared_memory_region": "r", "shared_memory_byte_size": 8}


@pytest.mark.parametrize(
    ("tensors", "fields", "message"),
    [
        ([GOOD | {"datatype": "FP64"}], {}, 'Input "x" must be FP32, but got FP64.'),
        ([GOOD | {"datatype": "float"}], {}, 'but got "float", which is no datatype'),
        ([GOOD | {"shape": [2, 1]}], {}, "must have the shape [n, 2], but got [2, 1]"),
        ([GOOD | {"shape": [2]}], {}, "must have the shape [n, 2], but got [2]"),
        ([GOOD | {"shape": [-1, 2]}], {}, ">= 0 - at `$.inputs[0].shape[0]`"),
        ([GOOD | {"shape": [True, 2]}], {}, "Expected `int`, got `bool`"),
        ([GOOD | {"shape": [2**62, 2]}], {}, "values, but got 2"),
        ([GOOD | {"name": "\x1b[2J"}], {}, 'Unknown input "\\u001b[2J"; the model takes "x".'),
        ([GOOD, GOOD], {}, "is given twice"),
        ([], {}, 'lacks the input "x"'),
        ([tensor([1, 2])], {}, "either data or a binary_data_size, but has neither"),
        ([GOOD], {"outputs": [{"name": "q"}]}, 'Unknown output "q"; the model gives "y", "z".'),
        ([GOOD], {"outputs": [{"name": "y"}] * 2}, "is requested twice"),
        ([GOOD | {"shape": [1.5, 2]}], {}, "Expected `int`, got `float`"),
        ([GOOD | {"parameters": SHARED}], {}, "Shared memory is not supported"),
        ([GOOD], {"outputs": [{"name": "y", "parameters": SHARED}]}, "Shared memory is not"),
        ([GOOD], {"parameters": {"timeout": -1}}, "at `$.parameters.timeout`"),
        ([GOOD], {"parameters": {"sequence_id": "a"}}, "Sequences are not supported"),
        ([GOOD], {"parameters": {"sequence_start": True}}, "Sequences are not supported"),
        ([GOOD], {"parameters": {"sequence_id": 5}}, "Sequences are not supported"),
        ([GOOD], {"id": "\ud800"}, "malformed"),
        ([GOOD | {"name": "\ud800"}], {}, 'Unknown input "\\ud800"'),
    ],
)
def test_a_wrong_request_is_told_what_was_expected(tensors, fields, message):
    with refused(message):
        decode(contract(shape=["n", 2]), *tensors, **fields)


@pytest.mark.parametrize("header", [b"-1", b"3", b"two", b"", b"9" * 5000])
def test_the_length_header_must_lie_within_the_body(header):
    with refused("from 0 to the body's 2 bytes"):
        decode_request(b"{}", header, contract())


def test_an_empty_tensor_cannot_have_axes_that_overflow():
    with refused("is too large"):
        decode(contract(), tensor([0, 2**62, 2**62], data=[]))


def test_a_byte_order_mark_and_unknown_keys_are_taken():
    body = json.dumps({"model_name": "m", "parameters": {"mine": 1}, "inputs": [GOOD]})

    request = decode_request(body.encode("utf-8-sig"), None, contract())

    assert request.inputs["x"].tolist() == [[1, 2]]


def test_each_output_can_overrule_the_requests_encoding():
    model = contract()
    outputs = [{"name": "z", "parameters": {"binary_data": False}}, {"name": "y"}]
    request = decode(model, GOOD, id="", outputs=outputs, parameters={"binary_data_output": True})

    head, block = answer(model, request, np.float32([1]), np.float32([2]), version="3")

    assert block == np.float32(2).tobytes()
    assert head == {
        "model_name": "m",
        "model_version": "3",
        "id": "",
        "outputs": [
            tensor(name="z", data=[1]),
            tensor(name="y", parameters={"binary_data_size": 4}),
        ],
    }


def test_axes_with_one_name_must_agree():
    model = contract(shape=["n", 2], inputs=[Port(name="mask", datatype="FP32", shape=["n"])])

    with refused('n is 1 in input "x", so expected the same on axis 0 of "mask", but got 2'):
        decode(model, GOOD, tensor([2], name="mask", data=[1, 1]))


def test_an_optional_input_falls_back_on_its_default():
    gain = Port(name="gain", datatype="FP32", shape=["n"], optional=True)
    default = Default(shape=[1], hex=np.float32(3).tobytes().hex())
    model = contract(shape=["m", "n"], inputs=[gain], defaults={"gain": default})

    assert decode(model, GOOD).inputs["gain"] == 3
    assert decode(model, GOOD, tensor([2], name="gain", data=[5, 6])).inputs["gain"][1] == 6


def test_only_the_ranges_that_a_user_gave_bind_a_request():
    profiles = [{"x": InputRange(min=[low], opt=[low], max=[low + 1])} for low in (1, 5)]
    by_default = contract(shape=["n"], profiles=profiles)
    given_by_user = contract(shape=["n"], profiles=profiles, bounded_axes={"x": [0]})

    assert decode(by_default, tensor([3], data=[0] * 3))
    assert decode(given_by_user, tensor([6], data=[0] * 6))
    with refused("must be in the range 1 to 2, but got 3. No other profile fits either."):
        decode(given_by_user, tensor([3], data=[0] * 3))


def test_the_values_of_a_shape_tensor_are_bound():
    bounds = InputRange(min=[1], opt=[1], max=[1], values=Range(min=[1], opt=[2], max=[4]))
    model = contract("INT64", [1], profiles=[{"x": bounds}])

    assert decode(model, tensor([1], "INT64", data=[4]))
    with refused("must be in the range [1] to [4], but got [5]"):
        decode(model, tensor([1], "INT64", data=[5]))


def test_an_axis_written_as_a_whole_float_is_taken():
    assert decode(contract(), GOOD | {"shape": [1.0, 2.0]}).inputs["x"].shape == (1, 2)


@pytest.mark.parametrize(
    ("parameters", "seconds"),
    [({"timeout": 2500}, 0.0025), ({"timeout": 0}, None), ({"priority": 1, "mine": "a"}, None)],
)
def test_a_timeout_is_in_microseconds(parameters, seconds):
    assert decode(contract(), GOOD, parameters=parameters).timeout == seconds


def test_a_batch_may_pass_its_range_but_not_fall_below_it():
    bounds = InputRange(min=[2, 1], opt=[2, 1], max=[4, 1])
    model = contract(
        shape=["n", "t"], profiles=[{"x": bounds}], bounded_axes={"x": [0, 1]}, batched_inputs=["x"]
    )

    assert len(decode(model, tensor([9, 1], data=[0] * 9)).inputs["x"]) == 9
    with refused("range 2 to 4, but got 1"):
        decode(model, tensor([1, 1], data=[0]))
    with refused("range 1 to 1, but got 2"):
        decode(model, tensor([2, 2], data=[0] * 4))


def test_batched_inputs_that_differ_in_rows_cannot_be_split_so_the_range_binds():
    model = contract(
        shape=["n"],
        inputs=[Port(name="bias", datatype="FP32", shape=["m"])],
        profiles=[{"x": InputRange(min=[1], opt=[1], max=[2])}],
        bounded_axes={"x": [0]},
        batched_inputs=["x", "bias"],
    )

    def send(rows, bias_rows):
        bias = tensor([bias_rows], name="bias", data=[0] * bias_rows)
        return decode(model, tensor([rows], data=[0] * rows), bias)

    assert send(2, 1)
    assert send(3, 3)
    with refused("range 1 to 2, but got 3"):
        send(3, 1)


def test_large_blocks_are_not_copied_either_way():
    model, x = contract(), np.arange(100_000, dtype=np.float32)
    described = tensor(x.shape, parameters={"binary_data_size": x.nbytes})
    head = json.dumps({"inputs": [described], "parameters": {"binary_data_output": True}})
    body = np.frombuffer(head.ljust(256).encode() + x.tobytes(), np.uint8)

    request = decode_request(body.data, b"256", model)
    parts, _ = encode_response("m", "1", request, [x, x[::-1]], model)

    assert np.shares_memory(request.inputs["x"], body)
    assert np.shares_memory(np.frombuffer(parts[1]), x)
    assert [len(part) for part in parts[1:]] == [x.nbytes] * 2
    assert bytes(parts[2]) == x[::-1].tobytes()


@pytest.mark.parametrize("padding", range(4))
def test_a_block_reaches_the_engine_aligned_wherever_it_lies(padding):
    described = tensor(parameters={"binary_data_size": 4})

    x = decode(contract(), described, block=np.float32(7).tobytes(), id="a" * padding).inputs["x"]

    assert x.flags.aligned
    assert x.tolist() == [7]


def test_requests_with_one_head_keep_their_own_values_ids_and_shapes():
    model = contract()
    ids = [None, "a", "b", "", None, '%d "quoted" \u00e9']
    requests = [
        decode(model, tensor(data=[n]), **{} if i is None else {"id": i}) for n, i in enumerate(ids)
    ]

    for n, request in enumerate(requests):
        y = np.full(n, 0.5, np.float32)
        head, _ = answer(model, request, y, y, name=f"100%s{n // 2}")
        assert request.inputs["x"].tolist() == [n]
        assert (head.get("id"), head["model_name"]) == (ids[n], f"100%s{n // 2}")
        assert head["outputs"][0] == tensor([n], name="y", data=[0.5] * n)


def test_strings_count_towards_the_output_limit():
    model = contract("BYTES", limits={"max_output": 1})
    request = decode(model, tensor([1], "BYTES", data=[""]), outputs=[{"name": "y"}])

    with refused("(--max-output)", TooLarge):
        answer(model, request, np.array(["a" * 600_000] * 2, object))


def test_only_so_many_heads_are_remembered():
    model = contract()

    for n in range(600):
        decode(model, GOOD, parameters={"mine": n})
    decode(model, GOOD, parameters={"mine": "x" * 100_000})

    assert 0 < len(KNOWN[model].heads) <= 256
    assert max(map(len, KNOWN[model].heads)) < 1000


def test_a_configuration_narrows_reshapes_and_hides_tensors():
    column = {"shape": [-1, 1], "reshape": [-1]}
    model = contract(shape=["n"], config={"inputs": {"x": column}, "outputs": {"y": column}})

    request = decode(model, tensor([2, 1], data=[1, 2]))
    head, _ = answer(model, request, request.inputs["x"])

    assert request.inputs["x"].shape == (2,)
    assert head["outputs"] == [tensor([2, 1], name="y", data=[1, 2])]
    with refused("must have the shape [?, 1], but got [2]"):
        decode(model, tensor([2], data=[1, 2]))
    with refused('Unknown output "z"; the model gives "y".'):
        decode(model, tensor([1, 1], data=[1]), outputs=[{"name": "z"}])


def test_the_rank_limit_names_its_flag():
    model = contract(limits={"max_rank": 3})

    assert decode(model, tensor([1] * 3, data=[1]))
    with refused("has 4 axes, but the limit is 3 (--max-rank)"):
        decode(model, tensor([1] * 4, data=[1]))
    with refused("the limit is 64"):
        decode(contract(limits={"max_rank": 100}), tensor([1] * 65, data=[1]))


@pytest.mark.parametrize(
    "fields",
    [
        lambda inner: {"data": inner(1, 3)},
        lambda inner: {"data": inner(float("nan"), 3)},
        lambda inner: {"data": inner([], 4), "shape": [0]},
        lambda inner: {"data": [1], "mine": inner('"[[[[[[[[\\', 3)},
    ],
)
def test_the_depth_limit_is_exact_and_names_its_flag(fields):
    def send(depth):
        def inner(value, around):
            for _ in range(depth - around):
                value = [value]
            return value

        return decode(contract(limits={"max_json_depth": 8}), tensor() | fields(inner))

    assert send(8)
    with refused("the limit is 8 levels (--max-json-depth)"):
        send(9)


def test_junk_cannot_become_millions_of_objects():
    with refused("more than 4,194,304 values outside regular arrays"):
        decode_request(b'{"inputs":[%b{}]}' % (b"{}," * 2_200_000), None, contract())
    with refused("5,000,000 strings; the most is 4,194,304"):
        decode(contract("BYTES"), tensor([5_000_000], "BYTES", data=[""]))


@pytest.mark.parametrize(
    "gives",
    [
        ["n", "n"],
        ["n*n"],
        ["max(n, 1)", "broadcast(1, n)"],
        ["-n + 2*n", "min(n, 999)", "(n + 1)//n"],
    ],
)
def test_outputs_that_shapes_show_to_be_too_large_are_refused_before_the_run(gives):
    model = contract(shape=["n"], gives=gives, limits={"max_output": 1})
    just_y = {"outputs": [{"name": "y"}]}

    assert decode(model, tensor([512], data=[0] * 512), **just_y)
    with refused("take 1,052,676 bytes, but the limit is 1 MiB (--max-output)", TooLarge):
        decode(model, tensor([513], data=[0] * 513), **just_y)
    with refused("take 2,097,152 bytes", TooLarge):
        decode(model, tensor([512], data=[0] * 512))


@pytest.mark.parametrize("gives", [None, [None], ["hits"], ["n // (n - 2)"], ["f(n)"], ["a b"]])
def test_other_outputs_that_are_too_large_are_refused_after_it(gives):
    model = contract(shape=[1, "n"], gives=gives, limits={"max_output": 1})
    request, half = decode(model, GOOD, parameters={"binary_data_output": True}), 1 << 17

    assert answer(model, request, np.zeros(half, np.float32), np.zeros(half, np.float32))
    with refused("take 1,048,580 bytes, but the limit is 1 MiB (--max-output)", TooLarge):
        answer(model, request, np.zeros(half, np.float32), np.zeros(half + 1, np.float32))
