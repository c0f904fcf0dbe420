"""Models of other domains, and one with a slip, through a real server and the real builder."""

import numpy as np
import pytest

from tests.cases.fused import feed_forward, with_domain
from tests.cases.graphs import proto
from tests.engines.rewrites.standard.nodes import floats, run
from tests.servers import Server

# A stump, laid out as skl2onnx writes a classifier by default.
STUMP = """(float[n, 2] X) => (string[n] label, seq(map(string, float)) probability) {
    label, p = ai.onnx.ml.TreeEnsembleClassifier<nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2],
        nodes_featureids=[1,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"],
        nodes_values=[0.0,0.0,0.0], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0],
        class_treeids=[0,0,0,0], class_nodeids=[1,1,2,2], class_ids=[0,1,1,2],
        class_weights=[0.75,0.25,0.125,0.875], classlabels_strings=["ash","elm","oak"]>(X)
    probability = ai.onnx.ml.ZipMap<classlabels_strings=["ash","elm","oak"]>(p) }"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("domains")) as running:
        yield running


def deploy(server, name, model):
    record, report = server.deploy(name, model), server.report(name)
    assert (record["verification"]["passed"], report["batching"]["confirmed"]) == (True, True)
    return record, report


def assert_one_plan(record, report):
    assert report["verdict"] == "supported"
    assert [engine["state"] for engine in record["engines"]] == ["built"]


@pytest.mark.rtx
def test_fused_operators_get_a_plan_and_give_onnx_runtimes_answers(server):
    assert_one_plan(*deploy(server, "fused", feed_forward()))

    for rows in 1, 2, 3:
        feed = {"x": floats(rows, 5, 8)}
        (expected,) = run(feed_forward(), feed)
        np.testing.assert_allclose(server.infer("fused", feed)["y"], expected, atol=1e-5)


@pytest.mark.rtx
def test_a_resize_with_scales_in_fp16_is_built_and_served(server):
    text = """(float16[n, 2, 4, 4] x) => (float16[n, 2, 8, 8] y) { y = Resize<mode="nearest",
        nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, "", scales) }"""
    x = floats(2, 2, 4, 4).astype(np.float16)

    assert_one_plan(*deploy(server, "up", proto(text, 13, scales=np.float16([1, 1, 2, 2]))))

    np.testing.assert_array_equal(server.infer("up", {"x": x})["y"], x.repeat(2, 2).repeat(2, 3))


def test_maps_of_probabilities_are_a_tensor_with_the_classes_as_labels(server):
    model, x = with_domain(proto(STUMP), "ai.onnx.ml"), np.float32([[0, -1], [0, 1]])
    _, report = deploy(server, "stump", model)
    request = {
        "inputs": [{"name": "X", "datatype": "FP32", "shape": [2, 2], "data": x.tolist()}],
        "outputs": [{"name": "probability", "parameters": {"classification": 1}}],
    }

    answer = server.infer("stump", {"X": x})
    (classes,) = server.http.post("/v2/models/stump/infer", json=request).json()["outputs"]

    labels = report["outputs"][1]["labels"]
    maps = [dict(zip(labels, row, strict=True)) for row in answer["probability"].tolist()]
    assert maps == run(model, {"X": x})[1]
    assert answer["label"].tolist() == [b"ash", b"oak"]
    assert classes["data"] == ["0.750000:0:ash", "0.875000:2:oak"]
