"""Ensembles, from a load and from a repository, called with Triton's own client."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.cases import adapted
from tests.cases.graphs import proto
from tests.servers import Server, eventually
from tests.service.triton.repositories import ROW, write


def times(factor):
    return proto("(float[n, w] x) => (float[n, w] y) { y = Mul(x, k) }", k=np.float32(factor))


def step(model, inputs, outputs, version=-1):
    maps = {"input_map": inputs, "output_map": outputs}
    return {"model_name": model, "model_version": version} | maps


def tensor(name, dims=(2,), kind="TYPE_FP32"):
    return {"name": name, "data_type": kind, "dims": dims}


def ensemble(*steps, **fields):
    ports = {"max_batch_size": 8, "input": [tensor("IN")], "output": [tensor("OUT")]}
    return {"platform": "ensemble", "ensemble_scheduling": {"step": steps}} | ports | fields


def chain(*models):
    names = ["IN", *(f"t{n}" for n in range(1, len(models))), "OUT"]
    return ensemble(*(step(m, {"x": a}, {"y": b}) for m, a, b in zip(models, names, names[1:])))  # noqa: B905


def load(server, name, config):
    with server.client() as client:
        client.load_model(name, config=json.dumps(config))


def factor(server, name):
    return server.infer(name, {"IN": ROW})["OUT"][0, 0]


def runs(server, name):
    (statistics,) = server.http.get(f"/v2/models/{name}/stats").json()["model_stats"]
    return statistics["inference_count"], statistics["execution_count"]


@pytest.fixture(scope="module", autouse=True)
def _models(server):
    server.deploy("double", times(2))
    server.deploy("triple", times(3))
    server.deploy("add", proto("(float[n, w] a, float[n, w] b) => (y) { y = Add(a, b) }"))
    server.deploy("join", proto("(float[n, w] x) => (y) { y = Concat<axis = 1>(x, x) }"))
    weights = np.ones((4, 2), np.float32)
    server.deploy("dense", proto("(float[n, w] x) => (y) { y = MatMul(x, m) }", m=weights))


DIAMOND = ensemble(
    step("add", {"a": "left", "b": "right"}, {"y": "OUT"}),
    step("double", {"x": "IN"}, {"y": "left"}),
    step("triple", {"x": "IN"}, {"y": "right"}),
    output=[tensor("OUT"), tensor("left")],
)


def test_steps_run_in_the_order_of_their_tensors_and_are_counted_with_the_whole(server):
    load(server, "diamond", DIAMOND)
    rows, before = np.float32([[1, 2], [3, 4], [5, 6]]), runs(server, "add")

    answer = server.infer("diamond", {"IN": rows})

    np.testing.assert_array_equal(answer["OUT"], 5 * rows)
    np.testing.assert_array_equal(answer["left"], 2 * rows)
    assert runs(server, "diamond") == (3, 1)
    assert runs(server, "add") == (before[0] + 3, before[1] + 1)
    assert server.metric("tensorgate_requests_total", model="diamond") == 1
    config = server.http.get("/v2/models/diamond/config").json()
    assert (config["platform"], len(config["ensemble_scheduling"]["step"])) == ("ensemble", 3)
    load(server, "diamond", config)
    assert server.record("diamond")["steps"][0] == {"model": "add", "version": None}


def test_only_the_steps_for_the_requested_outputs_run(server):
    load(server, "lazy", DIAMOND)
    before = runs(server, "triple")
    request = {"inputs": [{"name": "IN", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}

    answer = server.http.post(
        "/v2/models/lazy/infer", json=request | {"outputs": [{"name": "left"}]}
    )

    assert answer.json()["outputs"][0]["data"] == [2, 4]
    assert runs(server, "triple") == before


def test_independent_steps_overlap_and_so_share_a_run_of_their_model(server):
    twice = [step("double", {"x": "IN"}, {"y": name}) for name in ("left", "right")]
    load(server, "twice", ensemble(*twice, step("add", {"a": "left", "b": "right"}, {"y": "OUT"})))
    before = runs(server, "double")

    assert factor(server, "twice") == 4
    assert runs(server, "double") == (before[0] + 2, before[1] + 1)


def test_sizes_are_followed_through_the_rules_of_each_step(server):
    load(server, "sized", chain("join", "dense"))

    assert factor(server, "sized") == 6


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (chain("double", "absent"), 'no model for step 2 ("absent")'),
        (ensemble(step("double", {"x": "IN"}, {"y": "OUT"}, 7)), 'has no version "7"'),
        (ensemble(step("double", {"z": "IN"}, {"y": "OUT"})), 'input_map of step 1 ("double") nam'),
        (
            ensemble(step("double", {"x": "IN"}, {"z": "OUT"})),
            'names "z", but the model\'s outputs',
        ),
        (ensemble(step("add", {"a": "IN"}, {"y": "OUT"})), 'lacks "b"'),
        (ensemble(step("double", {"x": "in"}, {"y": "OUT"})), 'Nothing gives the tensor "in"'),
        (ensemble(step("double", {"x": "IN"}, {"y": "out"})), '"OUT", which the ensemble needs'),
        (ensemble(*[step("double", {"x": "IN"}, {"y": "OUT"})] * 2), '"OUT" comes from both'),
        (
            ensemble(
                step("double", {"x": "t"}, {"y": "OUT"}), step("join", {"x": "OUT"}, {"y": "t"})
            ),
            "The steps form a cycle",
        ),
        (chain("double") | {"input": [tensor("IN", kind="TYPE_INT32")]}, "as INT32 [-1, 2], but"),
        (chain("double") | {"input": [tensor("IN", [2, 2])]}, 'takes "x" as FP32 [-1, -1]'),
        (chain("join"), "gives it as FP32 [-1, 4], but the ensemble gives it as FP32 [-1, 2]"),
        (chain("double", "dense"), 'step 2 ("dense") takes "x" as FP32 [-1, 4]'),
        (
            ensemble(
                step("join", {"x": "IN"}, {"y": "t"}),
                step("add", {"a": "IN", "b": "t"}, {"y": "OUT"}),
            ),
            "but they get 2 and 4",
        ),
        (chain("wrong"), 'cycle: "wrong" has "wrong"'),
        (ensemble(), "needs from 1 to 256 steps"),
        (chain("double") | {"output": [{"name": "OUT", "dims": [2]}]}, '"OUT" needs a data_type'),
    ],
)
def test_wrong_wiring_is_refused_by_name_and_nothing_is_stored(server, config, words):
    with pytest.raises(InferenceServerException) as refusal:
        load(server, "wrong", config)

    assert (refusal.value.status(), words in refusal.value.message()) == ("400", True), (
        refusal.value
    )
    assert server.http.get("/api/v1/models/wrong").status_code == 404


def test_a_step_that_refuses_a_request_is_named(server):
    load(server, "loose", chain("double", "dense") | {"input": [tensor("IN", [-1])]})

    with pytest.raises(InferenceServerException, match=r'\[400\] In step 2 \("dense"\): Input "x"'):
        factor(server, "loose")


def test_an_output_is_held_to_its_declared_size(server):
    load(server, "declared", chain("join") | {"input": [tensor("IN", [-1])]})

    with pytest.raises(InferenceServerException, match=r'output "OUT" is \[1, 4\], but'):
        factor(server, "declared")


def test_an_optional_input_has_the_default_of_its_model(server):
    model = proto("(float[n, 2] x, float[2] k) => (y) { y = Mul(x, k) }", k=np.float32([7, 7]))
    server.deploy("scaled", model)
    ports = {"input": [tensor("IN", [-1, 2]), tensor("K") | {"optional": True}]}
    ports |= {"output": [tensor("OUT", [-1, 2])], "max_batch_size": 0}
    load(server, "optional", ensemble(step("scaled", {"x": "IN", "k": "K"}, {"y": "OUT"}), **ports))

    assert factor(server, "optional") == 7
    assert server.infer("optional", {"IN": ROW, "K": ROW[0]})["OUT"].tolist() == [[1, 4]]


def test_results_between_steps_never_leave_the_later_steps_without_room(tmp_path):
    grow = proto("(float[n, 2] x) => (y) { y = Tile(x, k) }", k=[1, 1 << 19])
    shrink = proto("(float[n, w] x) => (y) { a = Sin(x) b = Add(a, x) y = ReduceMax(b, k) }", k=[1])
    flags = "--backend", "onnxruntime", "--memory-budget", 64, "--memory-wait", 5

    with Server(tmp_path, *flags) as server, ThreadPoolExecutor(24) as pool:
        server.deploy("grow", grow, verify="off")
        server.deploy("shrink", shrink, verify="off")
        load(server, "both", chain("grow", "shrink") | {"output": [tensor("OUT", [1])]})
        answers = list(pool.map(lambda _: factor(server, "both"), range(48)))

    assert answers == pytest.approx([2 + np.sin(2)] * 48)


def test_a_request_sees_one_version_of_a_model_that_changes_under_it(server):
    server.deploy("moving", times(2))
    server.deploy("moving", times(3))
    load(server, "long", chain(*["moving"] * 8))
    load(server, "pinned", ensemble(step("moving", {"x": "IN"}, {"y": "OUT"}, 1)))
    seen = set()

    with ThreadPoolExecutor(4) as pool:
        for number in [1, 2] * 6:
            asked = [pool.submit(factor, server, "long") for _ in range(8)]
            server.http.patch("/api/v1/models/moving", json={"default_version": number})
            assert factor(server, "long") == (number + 1) ** 8
            seen |= {each.result() for each in asked}
        asked = [pool.submit(factor, server, "long") for _ in range(16)]
        server.http.delete("/api/v1/models/moving/versions/2")
        seen |= {each.result() for each in asked}

    assert seen == {2**8, 3**8}
    assert factor(server, "pinned") == 2


def test_an_ensemble_is_ready_just_while_its_steps_are(server):
    server.deploy("fickle", times(5))
    load(server, "inner", chain("fickle"))
    load(server, "outer", ensemble(step("inner", {"IN": "IN"}, {"OUT": "OUT"})))

    with server.client() as client:
        client.unload_model("fickle")
        assert not client.is_model_ready("outer")
        assert 'step 1 ("fickle")' in server.record("inner")["error"]
        client.load_model("outer")
        assert factor(server, "outer") == 5
        client.unload_model("inner")
        server.deploy("fickle", times(7))
        assert not client.is_model_ready("inner")
        client.load_model("inner")
    assert factor(server, "outer") == 7
    renamed = ensemble(step("fickle", {"x": "IN"}, {"y": "NEW"}), output=[tensor("NEW")])
    with pytest.raises(InferenceServerException, match='It would break the ensemble "outer"'):
        load(server, "inner", renamed)
    with pytest.raises(InferenceServerException, match='"inner" has "outer" has "inner"'):
        load(server, "inner", ensemble(step("outer", {"IN": "IN"}, {"OUT": "OUT"})))


def test_a_version_that_would_break_an_ensemble_is_held(server):
    server.deploy("part", times(2))
    load(server, "whole", chain("part"))

    wider = proto("(float[n, w] x) => (y) { y = Concat<axis = 1>(x, x) }")
    held = server.put("part", wider).json()["held"]

    assert 'It would break the ensemble "whole"' in held
    assert factor(server, "whole") == 2
    assert 'input "IN" is gone' in server.put("whole", times(1)).json()["held"]


def test_an_image_goes_through_an_adapter_and_its_labels_come_out(server):
    files = {"preprocessor": adapted.PREPROCESSOR, "labels": adapted.COLORS}
    adapted.deploy(server, "colors", adapted.color_meter(), **files)
    ports = {"input": [tensor("IN", [1], "TYPE_STRING")], "output": [tensor("OUT", [3])]}
    config = ensemble(step("colors", {"image": "IN"}, {"scores": "OUT"}), **ports)
    load(server, "photo", config)

    answer = server.http.post("/v2/models/photo/infer", content=adapted.plain("blue"))

    assert answer.json()["outputs"][0]["data"][0] == "1.000000:2:blue"


PBTXT = """
platform: "ensemble"
input [ { name: "IN" data_type: TYPE_FP32 dims: [ 2 ] } ]
output [ { name: "OUT" data_type: TYPE_FP32 dims: [ 2 ] } ]
ensemble_scheduling { step [
  { model_name: "batching" model_version: -1
    input_map { key: "x" value: "IN" } output_map { key: "y" value: "t" } },
  { model_name: "%s" input_map { key: "x" value: "t" } output_map { key: "y" value: "OUT" } }
] }
"""
ADAPTED = """
max_batch_size: 8
input { name: "text" data_type: TYPE_STRING dims: 1 }
output { name: "embedding" data_type: TYPE_FP32 dims: 4 }
parameters { key: "tensorgate.tokenizer" value { string_value: "words.json" } }
parameters { key: "tensorgate.pooling" value { string_value: "mean" } }
parameters { key: "tensorgate.normalize" value { string_value: "True" } }
"""


@pytest.mark.slow
def test_repositories_stores_restarts_and_workers_all_have_their_ensembles(tmp_path):
    files = {
        "a/config.pbtxt": PBTXT % "batching",
        "broken/config.pbtxt": PBTXT % "absent",
        "batching/config.pbtxt": "max_batch_size: 4",
        "batching/1/model.onnx": times(2),
        "embed/config.pbtxt": ADAPTED,
        "embed/words.json": adapted.tokenizer(),
        "embed/1/model.onnx": adapted.encoder(),
    }
    flags = "--model-repository", write(tmp_path / "models", files), "--backend", "onnxruntime"

    with Server(tmp_path, *flags) as server:
        load(server, "stored", chain("batching", "batching", "batching"))
        assert 'no model for step 2 ("absent")' in server.record("broken")["error"]
    with Server(tmp_path, *flags, "--workers", 2) as server:
        for _ in range(6):  # Each has a connection of its own.
            assert server.infer("a", {"IN": ROW[0]})["OUT"].tolist() == [4, 8]
            assert factor(server, "stored") == 8
        vectors = server.infer("embed", {"text": np.array([["a cat"], ["dog"]], object)})[
            "embedding"
        ]
        np.testing.assert_allclose(vectors[1], adapted.embedding_of("dog"), atol=1e-6)
        server.deploy("absent", times(5))
        load(server, "absent", {"max_batch_size": 4})
        eventually(lambda: server.record("broken")["state"] == "ready")
        assert server.infer("broken", {"IN": ROW[0]})["OUT"].tolist() == [10, 20]
        failed = {each["model"] for each in server.logs() if each["event"] == "version failed"}
    assert failed == {"broken"}
