"""Classification, raw requests and compression."""

import gzip
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engines.datatypes import NUMPY_TYPES
from engines.records.report import Port
from service.errors import TooLarge, Unsupported
from service.frontends.http.compression import check_encoding, choose_encoding, compress, inflate
from service.protocol.inference import decode_request
from tests.service.protocol.calling import answer, contract, decode, refused, tensor

MIB = 1 << 20
BATCHING = {"max_batch_size": 8}


def classes(datatype, values, count, **config):
    model = contract(datatype, config=config)
    outputs = [{"name": "y", "parameters": {"classification": count}}]
    request = decode(model, tensor([0], datatype, data=[]), outputs=outputs)
    (output,) = answer(model, request, np.array(values, NUMPY_TYPES[datatype]))[0]["outputs"]
    assert output["datatype"] == "BYTES"
    return np.reshape(output["data"], output["shape"]).tolist()


@pytest.mark.parametrize(
    ("datatype", "values", "count", "config", "expected"),
    [
        ("FP32", [[1, 3.3], [2, 0]], 2, {}, ["3.300000:1", "2.000000:2"]),
        ("FP32", [[1, 3.3], [2, 0]], 1, BATCHING, [["3.300000:1"], ["2.000000:0"]]),
        ("BF16", [np.nan, 1, 1], 9, {}, ["1.000000:1", "1.000000:2", "nan:0"]),
        ("UINT8", [0, 255, 1], 3, {"labels": {"y": ["a:b", ""]}}, ["255:1", "1:2", "0:0:a:b"]),
        ("INT64", [-(2**63), 2**63 - 2, 2**63 - 1], 1, {}, [f"{2**63 - 1}:2"]),
        ("INT8", [4, 5], 2, BATCHING, [["4:0"], ["5:0"]]),
        ("INT8", 4, 2, BATCHING, ["4:0"]),
        ("FP32", [[], []], 2, BATCHING, [[], []]),
    ],
)
def test_classification_gives_the_largest_values(datatype, values, count, config, expected):
    assert classes(datatype, values, count, **config) == expected


def test_classification_refuses_what_it_cannot_rank():
    with refused('needs numbers, but output "y" is BOOL'):
        classes("BOOL", [True], 1)
    with refused("ranks up to 1,000,000 values"):
        classes("INT8", np.zeros(1_000_001), 1)


@pytest.mark.parametrize(
    ("dims", "config", "shape"),
    [
        ([2, 3], {}, (2, 3)),
        ([2, "n"], {}, (2, 3)),
        (["n", 3], BATCHING, (2, 3)),
        (["n", "t", 2], BATCHING, (1, 3, 2)),
        (None, {}, (6,)),
    ],
)
def test_a_raw_request_takes_its_shape_from_its_size(dims, config, shape):
    model, x = contract(shape=dims, config=config), np.arange(6, dtype=np.float32)

    request = decode_request(x.tobytes(), b"0", model)

    np.testing.assert_array_equal(request.inputs["x"], x.reshape(shape), strict=True)
    assert answer(model, request, x, x)[1] == 2 * x.tobytes()


def test_a_raw_string_has_no_length_before_it():
    request = decode_request("caf\u00e9".encode(), b"0", contract("BYTES", ["n", 1]))

    assert request.inputs["x"].tolist() == [["caf\u00e9"]]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (contract(shape=[2]), 'has 6 bytes here and needs 8: input "x" is FP32 [2]'),
        (contract(shape=["n", 0]), "needs 0"),
        (contract(shape=["n"]), "needs a multiple of 4"),
        (contract(shape=["n", "t"]), "allows one variable axis besides the batch"),
        (contract("BYTES", [2]), "holds one string"),
        (contract("BYTES", [1]), "ONNX strings are UTF-8"),
        (contract(inputs=[Port(name="w", datatype="FP32", shape=[])]), 'it has "x", "w"'),
    ],
)
def test_a_raw_request_that_cannot_fit_is_told_why(model, message):
    with refused(message):
        decode_request(b"\xff" * 6, b"0", model)


@pytest.mark.parametrize(("encoding", "library"), [(b"gzip", gzip), (b"deflate", zlib)])
@pytest.mark.parametrize(
    "data",
    [b"", b"a", bytes(3 * MIB), bytes(MIB + 1), np.random.default_rng(0).bytes(200_000)],
    ids=len,
)
def test_compression_agrees_with_the_standard_library(encoding, library, data):
    assert library.decompress(compress([data[:1], memoryview(data)[1:]], encoding)) == data
    assert inflate(memoryview(library.compress(data)), encoding.upper(), len(data)) == data


def test_only_data_that_shrinks_is_compressed():
    dense = np.random.default_rng(0).standard_normal(50_000, np.float32)

    assert dense.nbytes < len(compress([dense.tobytes()], b"gzip")) < 1.001 * dense.nbytes
    assert len(compress([np.maximum(dense, 0).tobytes()], b"gzip")) < 0.7 * dense.nbytes


def test_joined_gzip_files_are_one_body():
    assert inflate(gzip.compress(b"ab") + gzip.compress(b"c"), b"x-gzip", 3) == b"abc"


def test_a_bomb_is_stopped_near_the_limit():
    bomb = compress([bytes(MIB)] * 64, b"gzip")

    tracemalloc.start()
    with refused("the limit of 2 MiB (--max-request)", TooLarge):
        inflate(bomb, b"gzip", 2 * MIB)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 8 * MIB


@pytest.mark.parametrize(
    ("body", "encoding", "message"),
    [
        (gzip.compress(b"abc")[:-1], b"gzip", "The gzip data is cut off"),
        (b"", b"deflate", "cut off after 0 bytes"),
        (b'{"inputs": []}', b"gzip", "starts with b'{\"inputs', is not"),
        (zlib.compress(b"abc") + b"x", b"deflate", "goes on after the end"),
        (gzip.compress(b"") * 5000, b"gzip", "goes on after the end"),
    ],
    ids=range(5),
)
def test_a_broken_stream_is_a_bad_request(body, encoding, message):
    with refused(message):
        inflate(body, encoding, MIB)


@pytest.mark.parametrize("header", [b"br", b"gzip, gzip", b"deflate,identity", b"\xff"])
def test_unknown_and_stacked_encodings_are_refused(header):
    with refused("Expected one Content-Encoding, gzip or deflate", Unsupported):
        check_encoding(header)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (b"gzip, deflate, br", b"gzip"),
        (b"Deflate,gzip", b"deflate"),
        (b"gzip;q=0.5, deflate; Q=0.8", b"deflate"),
        (b"gzip;q=0.5, identity", None),
        (b"gzip;q=0, *", b"deflate"),
        (b"gzip;q=0", None),
        (b"gzip;q=nan, deflate;q=much", None),
        (b"br", None),
        (b"", None),
    ],
)
def test_the_response_encoding_follows_the_q_values(header, expected):
    assert choose_encoding(header) == expected


@given(st.binary())
def test_any_accept_encoding_is_survived(header):
    assert choose_encoding(b"br;" + header) in (None, b"gzip", b"deflate")
