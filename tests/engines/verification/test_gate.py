"""Wrong versions, uploaded to a real server beside a right one."""

import io

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.servers import Server

pytestmark = pytest.mark.slow
WEIGHTS = np.random.default_rng(0).standard_normal((4, 3), np.float32)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--backend", "onnxruntime") as server:
        yield server


def upload(server, name, model, sample):
    files = {"model": ("model.onnx", model.SerializeToString())}
    if sample:
        np.savez(archive := io.BytesIO(), **sample)
        files["sample"] = ("sample.npz", archive.getvalue())
    server.http.put(f"/api/v1/models/{name}", files=files, params={"wait": True})


def classifier(w):
    return proto("(float[n,4] x) => (float[n,3] y) { h = MatMul(x, w)  y = Softmax(h) }", w=w)


def lookup(rows):
    text = "(int64[n,3] ids) => (float[n,3,4] y) { y = Gather(table, ids) }"
    return proto(text, table=np.ones((rows, 4), np.float32))


def quantized(scale):
    text = """(float[n,8] x) => (float[n,8] y) { q = QuantizeLinear(x, scale, zero)
        d = DequantizeLinear(q, scale, zero)  y = MatMul(d, w) }"""
    return proto(text, 19, scale=np.float32(scale), zero=np.int8(0), w=np.eye(8, dtype="f"))


@pytest.mark.parametrize(
    ("live", "model", "inputs", "is_sample", "words"),
    [
        pytest.param(
            classifier(WEIGHTS),
            classifier(np.where(np.eye(4, 3), np.float32(np.nan), WEIGHTS)),
            {"x": np.ones((1, 4), np.float32)},
            False,
            "is NaN for every input",
            id="one-weight-is-nan",
        ),
        pytest.param(
            lookup(100),
            lookup(10),
            {"ids": np.int64([[1, 2, 50]])},
            True,
            "cannot run the sample",
            id="sample-cannot-run",
        ),
        pytest.param(
            quantized(0.1),
            quantized(1000),
            {"x": np.arange(16, dtype="f").reshape(2, 8) / 2},
            True,
            "destroys the signal of the sample",
            id="ruined-calibration",
        ),
    ],
)
def test_it_is_rejected_and_the_live_version_still_answers(
    server, request, live, model, inputs, is_sample, words
):
    name, sample = request.node.callspec.id, inputs if is_sample else None
    upload(server, name, live, sample)
    before = server.infer(name, inputs)["y"]

    upload(server, name, model, sample)

    record = server.record(name, 2)
    assert (record["state"], record["verification"]["passed"]) == ("rejected", False)
    assert words in record["verification"]["reason"]
    np.testing.assert_array_equal(server.infer(name, inputs)["y"], before)


def test_a_power_beyond_a_double_is_right_or_rejected(server):
    model = proto("(int64[n,2] x) => (int64[n,2] y) { y = Pow(x, one) }", one=np.int64(1))
    sample = {"x": np.int64([[2**53 + 1, 3]])}

    upload(server, "power", model, sample)

    if server.record("power")["state"] != "rejected":
        assert server.infer("power", sample)["y"].tolist() == sample["x"].tolist()


def test_a_dropout_left_in_training_is_not_called_verified(server):
    text = "(float[n,4] x) => (float[n,4] y) { y = Dropout(x, ratio, training) }"

    upload(server, "dropout", proto(text, ratio=np.float32(0.5), training=True), None)

    assert server.record("dropout")["verification"]["passed"] is None
