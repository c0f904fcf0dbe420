"""Ranges from a configuration or from the graph, through the real builder to the answers."""

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.cases.graphs import proto
from tests.servers import Server
from tests.service.triton.repositories import write

RANDOM = np.random.default_rng(0)
TABLE, WIDE, NARROW, WEIGHTS = (
    RANDOM.uniform(-1, 1, shape).astype(np.float32)
    for shape in [(50, 4), (2, 1, 256), (2, 1, 256), (6, 5)]
)
POOLING = """(int64[batch, sequence] ids) => (float[batch, 4] y) {
    e = Gather(table, ids)  y = ReduceMean<axes = [1], keepdims = 0>(e) }"""
ACCELERATED = """
backend: "onnxruntime"
max_batch_size: 4
input [{ name: "ids" data_type: TYPE_INT64 dims: [-1] }]
output [{ name: "y" data_type: TYPE_FP32 dims: [4] }]
optimization { execution_accelerators { gpu_execution_accelerator: [{
  name: "tensorrt"
  parameters { key: "trt_profile_min_shapes" value: "ids:1x1" }
  parameters { key: "trt_profile_opt_shapes" value: "ids:2x1024" }
  parameters { key: "trt_profile_max_shapes" value: "ids:4x4096" }
}]}}
"""
DETECTOR = """(float[batch, sequence] input, int64 sr) => (float[batch, 2] y) {
    sound = Unsqueeze(input, axis)
    is_wide = Equal(sr, rate)
    y = If<then_branch = a () => (float[batch, 2] t) {
               f = Conv<strides = [128]>(sound, wide)  t = Gather<axis = 2>(f, zero) },
           else_branch = b () => (float[batch, 2] e) {
               g = Conv<strides = [128]>(sound, narrow)  e = Gather<axis = 2>(g, zero) }
    >(is_wide) }"""
GRU = "GRU<hidden_size = 1>(d, gru, gru)"
DIFFERENCES = f"""(float[sequence, batch, 1] x) => (float[] y) {{
    a = Slice(x, one, most)  b = Slice(x, zero, last)  d = Sub(a, b)  y = {GRU} }}"""
BRANCH = """(float[sequence, batch, 1] d, bool c) => (float[] y) {
    y = If<then_branch = a () => (float[] t) { t = %s },
           else_branch = b () => (float[] e) { e = Unsqueeze(d, one) }>(c) }"""
RECURRENT = {"gru": np.ones((1, 3, 1), "f"), "lstm": np.ones((1, 4, 1), "f"), "one": [1]}
MODELS = {
    "differences.onnx": proto(DIFFERENCES, 17, zero=[0], last=[-1], most=[2**62], **RECURRENT),
    "gru.onnx": proto(BRANCH % GRU, 17, **RECURRENT),
    "lstm.onnx": proto(BRANCH % "LSTM<hidden_size = 1>(d, lstm, lstm)", 17, **RECURRENT),
    "pooling/1/model.onnx": proto(POOLING, 17, table=TABLE),
    "pooling/config.pbtxt": ACCELERATED,
    "detector.onnx": proto(DETECTOR, 17, axis=[1], zero=0, rate=16000, wide=WIDE, narrow=NARROW),
    "shapeless/1/model.onnx": proto("(float[] x) => (float[] y) { y = Softmax(x) }"),
    "shapeless/config.pbtxt": 'max_batch_size: 4 input { name: "x" dims: [-1, 3] }',
    "pinned.onnx": proto("(float[n, ?] x) => (float[n, 5] y) { y = MatMul(x, w) }", w=WEIGHTS),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    pytest.importorskip("tensorrt_rtx")
    folder = tmp_path_factory.mktemp("server")
    flags = "--model-repository", write(folder / "models", MODELS), "--log-level", "INFO"
    with Server(folder, *flags, env={"TENSORGATE_BACKEND": "Auto"}) as server:
        yield server


def built_range(server, model, name):
    record, report = server.record(model), server.report(model)
    assert (report["verdict"], record["verification"]["passed"]) == ("supported", True)
    assert server.http.get(f"/api/v1/models/{model}/versions/1/plan").content
    return [report["profiles"][0][name][corner] for corner in ("min", "opt", "max")]


def test_the_accelerators_parameters_set_the_profile(server):
    assert built_range(server, "pooling", "ids") == [[1, 1], [2, 1024], [4, 4096]]
    for length in 7, 2048, 4096:
        ids = np.arange(length)[None] % 50
        answer = server.infer("pooling", {"ids": ids})["y"]
        np.testing.assert_allclose(answer, TABLE[ids].mean(1, np.float64), atol=1e-5)


def test_the_range_starts_at_what_the_branches_need(server):
    assert built_range(server, "detector", "input") == [[1, 256], [8, 16_000], [32, 480_000]]
    for length, rate, weights in (576, 16000, WIDE), (288, 8000, NARROW):
        sound = np.sin(np.arange(length, dtype=np.float32))[None]
        answer = server.infer("detector", {"input": sound, "sr": np.int64(rate)})["y"]
        np.testing.assert_allclose(answer, sound[:, :256] @ weights[:, 0].T, atol=1e-4)


def test_dims_with_an_open_size_give_a_rank_to_an_input_that_has_none(server):
    assert built_range(server, "shapeless", "x") == [[1, 1, 3], [4, 128, 3], [4, 2048, 3]]
    answer = server.infer("shapeless", {"x": np.zeros((2, 3000, 3), np.float32)})["y"]
    np.testing.assert_allclose(answer, np.full((2, 3000, 3), 1 / 3), rtol=1e-6)


def test_an_axis_that_the_graph_leaves_one_size_is_shown_with_it(server):
    assert built_range(server, "pinned", "x") == [[1, 6], [8, 6], [32, 6]]
    assert server.report("pinned")["inputs"][0]["shape"] == ["n", 6]
    assert server.http.get("/v2/models/pinned").json()["inputs"][0]["shape"] == [-1, 6]
    answer = server.infer("pinned", {"x": np.eye(6, dtype=np.float32)})["y"]
    np.testing.assert_array_equal(answer, WEIGHTS)


def test_the_range_leaves_a_gru_at_least_one_step(server):
    assert built_range(server, "differences", "x")[0] == [2, 1, 1]
    with pytest.raises(InferenceServerException, match=r"400.*cannot run on an empty input"):
        server.infer("differences", {"x": np.ones((1, 1, 1), np.float32)})


@pytest.mark.parametrize(
    ("model", "shape"), [("gru", (0, 2, 1)), ("gru", (2, 0, 1)), ("lstm", (2, 0, 1))]
)
def test_an_empty_input_of_a_layer_in_a_branch_does_not_end_the_server(server, model, shape):
    def ask(shape):
        return server.infer(model, {"d": np.ones(shape, np.float32), "c": np.True_})["y"]

    with pytest.raises(InferenceServerException, match="400"):
        ask(shape)
    assert ask((3, 2, 1)).shape == (3, 1, 2, 1)
