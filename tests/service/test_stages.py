"""Models in stages, from upload to answer. Plans are real, and a strict double runs them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
from tritonclient.utils import InferenceServerException

from tests.cases.graphs import proto
from tests.cases.small import determinant
from tests.cases.staged import (
    detector,
    random_staged,
    refused_by_the_builder,
    sandwich,
    seconds_between,
)
from tests.doubles.control import RTX_4090
from tests.doubles.serving import serving
from tests.engines.staging.staging import unoptimised
from tests.servers import eventually, tensorgate

pytestmark = [pytest.mark.rtx, pytest.mark.slow]
PLAN, CPU = ("tensorrt", "gpu"), ("onnxruntime", "cpu")
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("rtx"), RTX_4090) as both:
        yield both


@pytest.fixture
def server(running):
    return running[0]


def where(record):
    return [(stage["backend"], stage["device"]) for stage in record["stages"]]


def assert_answers(server, name, model, feed):
    session = unoptimised(model)
    answers = server.infer(name, feed)
    for output, wanted in zip(session.get_outputs(), session.run(None, feed), strict=True):
        np.testing.assert_allclose(answers[output.name], wanted, 1e-4, 1e-4, strict=True)


def test_a_refused_node_in_the_middle_is_served_between_two_plans(running, tmp_path):
    server, gpu = running
    before = gpu.held(server.process.pid)
    onnx.save(sandwich(), path := tmp_path / "sandwich.onnx")

    pushed = tensorgate("push", path, "--url", server.url)

    assert pushed.returncode == 0, pushed.stdout + pushed.stderr
    assert "ONNX Runtime, on the CPU, 1.4% of the work" in pushed.stdout
    record, report = server.record("sandwich"), server.report("sandwich")
    assert (record["verdict"], record["backend"], record["device"]) == ("unsupported", *PLAN)
    assert where(record) == where(report) == [PLAN, CPU, PLAN]
    assert (record["verification"]["passed"], report["placement"]["confirmed"]) == (True, True)
    assert [(e["stage"], e["state"]) for e in record["engines"]] == [(0, "built"), (2, "built")]
    assert_answers(server, "sandwich", sandwich(), {"x": RNG.random((3, 64), np.float32)})
    labels = {"model": "sandwich", "stage": "1", "backend": "onnxruntime", "device": "cpu"}
    share = server.metric("tensorgate_model_stage_work_ratio", **labels)
    assert share == record["stages"][1]["work_share"]

    route = "/api/v1/models/sandwich/versions/1/plan"
    assert "cut into stages" in server.http.get(route).json()["error"]
    for engine in record["engines"]:
        assert (
            len(server.http.get(route, params={"engine": engine["id"]}).content) == engine["bytes"]
        )

    server.http.delete("/api/v1/models/sandwich")
    eventually(lambda: gpu.held(server.process.pid) == before, "the release of the GPU's memory")


def test_a_detector_keeps_the_gpu(server):
    record = server.deploy("detector", detector())

    assert where(record) == [PLAN, CPU]
    assert record["stages"][0]["work_share"] > 0.95
    assert_answers(server, "detector", detector(), {"image": RNG.random((1, 3, 64, 48), "f")})


@pytest.mark.parametrize(
    "then",
    [
        "sizes = Shape(c)  k = ConstantOfShape(sizes)  s = Add(c, k)",
        "sizes = Shape(c)  k = ConstantOfShape<value = float[1] {0.5}>(sizes)  s = Add(k, c)",
        "k = Constant<value_float = 0.25>()  s = Sub(c, k)",
    ],
)
def test_one_number_added_to_a_convolution_of_one_axis_stays_in_the_plan(server, then):
    text = f"""(float[n, 8, t] x) => (float[n, 16, t] y) {{
        c = Conv<pads = [2, 2]>(x, w, b)  {then}  y = Tanh(s)
    }}"""
    model = proto(text, w=RNG.standard_normal((16, 8, 5), "f") / 8, b=RNG.standard_normal(16, "f"))

    record = server.deploy(name := f"added{len(then)}", model)

    assert (record["verdict"], where(record)) == ("supported", [PLAN])
    assert_answers(server, name, model, {"x": RNG.random((2, 8, 30), "f")})


def test_convolutions_on_a_length_that_the_data_decides_get_a_plan_and_a_spare(server):
    text = """(float[8, 5000] x, float[5000] keep) => (float[1, 32, ?] y) {
        wanted = Greater(keep, one)  kept = Compress<axis = 1>(x, wanted)
        row = Unsqueeze(kept, zero)  y = Conv<pads = [15, 15]>(row, w)
    }"""
    model = proto(text, one=np.float32(1), zero=[0], w=RNG.standard_normal((32, 8, 31), "f") / 16)

    record = server.deploy("vocoder", model)

    assert (where(record), record["verification"]["passed"]) == ([PLAN, CPU, PLAN], True)
    for count, beyond in (300, 0), (4500, 1):
        feed = {"x": RNG.random((8, 5000), "f"), "keep": np.float32(2 * (np.arange(5000) < count))}
        assert_answers(server, "vocoder", model, feed)
        assert server.metric("tensorgate_runs_beyond_range_total", model="vocoder") == beyond


@pytest.mark.parametrize("seed", range(3))
def test_random_stages_answer_as_onnx_runtime_does_alone_and_batched(server, seed):
    name, model = f"random{seed}", random_staged(seed)
    record = server.deploy(name, model, fallback="cpu", dim=["n:1:2:8", "length:1:2:4"])
    assert len(record["stages"]) >= 3
    assert server.report(name)["batching"]["confirmed"]
    feeds = [{"x": RNG.standard_normal((rows, 3, 8), "f")} for rows in (1, 2, 3, 1, 2, 19) * 3]

    for rounds in range(1, 11):  # On a busy machine, the requests of one round may never meet.
        with ThreadPoolExecutor(len(feeds)) as pool:
            list(pool.map(lambda feed: assert_answers(server, name, model, feed), feeds))
        runs = server.metric("tensorgate_batch_size_count", model=name)
        if runs < rounds * len(feeds):
            break

    assert runs < rounds * len(feeds)
    assert server.metric("tensorgate_runs_beyond_range_total", model=name) == 0


def test_fallback_decides_what_becomes_of_a_model_that_is_refused_in_part(server):
    mostly_refused = proto("(float[n, 4, 4] x) => (float[n] y) { [det] d = Det(x)  y = Neg(d) }")

    strict = server.put("strict", sandwich(), fallback="none")
    slow = server.put("slow", mostly_refused)

    assert (strict.status_code, strict.json()["engines"]) == (422, [])
    assert (slow.status_code, slow.json()["stages"]) == (422, [])
    assert "5.8% of its work would stay on the GPU" in slow.json()["error"]
    assert where(server.deploy("slow", mostly_refused, fallback="cpu")) == [CPU, PLAN]
    assert where(server.deploy("all", determinant(), fallback="cpu")) == [CPU]


def test_a_model_with_a_node_that_runs_nowhere_is_reported_with_no_stage(server):
    model = proto("(float[n] x) => (float[n] y) { a = Neg(x)  y = com.example.Mystery(a) }")

    assert server.put("mystery", model, fallback="cpu").status_code == 422
    assert server.report("mystery")["stages"] == []


def test_what_the_builder_refuses_is_narrowed_down_and_staged_around(server):
    model = refused_by_the_builder()

    record = server.deploy("lstm", model, fallback="cpu")

    (blocker,) = record["blockers"]
    assert (blocker["code"], blocker["node"]) == ("builder-refused", "lstm1")
    assert "append_to->parent() == this" in blocker["message"]
    assert '"lstm0"' in blocker["message"]
    assert where(record) == [PLAN, CPU, PLAN]
    assert [engine["state"] for engine in record["engines"]] == ["built", "built"]
    feed = {"x0": RNG.random((1, 1, 4), "f"), "states": RNG.random((1, 2, 4, 2), "f")}
    assert_answers(server, "lstm", model, feed)


def test_fp64_is_not_rounded_unless_precision_asks_for_it(server):
    times = {"now": np.float64([[1_798_500_030]]), "then": np.float64([[1_798_500_000]])}

    exact = server.deploy("times", seconds_between())
    answer = server.infer("times", times)["y"]
    narrowed = server.deploy("times", seconds_between(), precision="fp32")

    assert (where(exact), where(narrowed)) == ([CPU, PLAN], [PLAN])
    assert answer.tolist() == [[30] * 8]


@pytest.mark.parametrize(
    ("ports", "why"),
    [
        ("(double[n] x) => (double[n] y)", 'whole model. Add "sum": It computes in FP64'),
        ("(float[n] x, double[n] t) => (float[n] y, double[n] t)", "only stage leaves out a part"),
    ],
)
def test_the_plan_route_says_why_no_plan_holds_a_model_of_one_stage(server, ports, why):
    record = server.deploy(name := f"one{len(why)}", proto(f"{ports} {{ [sum] y = Add(x, x) }}"))

    response = server.http.get(f"/api/v1/models/{name}/versions/1/plan")

    assert (len(record["stages"]), response.status_code) == (1, 404)
    assert why in response.json()["error"]


def test_a_request_beyond_a_default_range_is_answered_and_counted(server):
    model = proto("(float[n, length] x) => (float[n, length] y) { y = Softmax(x) }")
    server.deploy("open", model)
    server.deploy("bound", model, dim="length:1:4:2048")
    long = {"x": RNG.random((2, 2100), np.float32)}

    assert_answers(server, "open", model, {"x": long["x"][:, :2048]})
    assert server.metric("tensorgate_runs_beyond_range_total", model="open") == 0
    assert_answers(server, "open", model, long)
    assert server.metric("tensorgate_runs_beyond_range_total", model="open") == 1
    with pytest.raises(InferenceServerException, match=r"\[400\].*range 1 to 2048"):
        server.infer("bound", long)


def test_the_spare_does_not_need_the_threads_of_the_plan(running):
    server, gpu = running
    model = proto("(float[n, length] x) => (float[n, length] y) { y = Softmax(x) }")
    server.deploy("apart", model)
    gpu.inject("run-stalls")

    with ThreadPoolExecutor(3) as pool:
        try:
            feeds = [{"x": RNG.random((1, length), np.float32)} for length in (1, 2, 3)]
            stalled = [pool.submit(assert_answers, server, "apart", model, x) for x in feeds]
            eventually(lambda: server.metric("tensorgate_queue_length", model="apart"))
            assert_answers(server, "apart", model, {"x": RNG.random((2, 2100), np.float32)})
        finally:
            gpu.clear("run-stalls")

    assert [each.result() for each in stalled] == [None] * 3


def test_a_wrong_stage_is_caught_and_its_node_named(running):
    server, gpu = running
    gpu.inject("wrong-numbers")

    record = server.put("wrong", sandwich(), dim="n:1:2:3").json()

    gpu.clear("wrong-numbers")
    assert (record["state"], record["verification"]["first_divergence"]) == ("rejected", "in")


def test_stages_are_built_with_no_gpu_and_served_on_one_with_no_build(tmp_path):
    with serving(tmp_path, replace(RTX_4090, gpus=0)) as (server, _):
        built = server.deploy("m", sandwich())
        assert (where(built), where(server.report("m"))) == ([CPU], [PLAN, CPU, PLAN])
    with serving(tmp_path, RTX_4090) as (server, _):
        record = server.record("m")
        assert where(record) == [PLAN, CPU, PLAN]
        assert [(e["id"], e["cached"]) for e in record["engines"]] == [
            (e["id"], True) for e in built["engines"]
        ]
        assert len(list((server.store / "kernels").iterdir())) == 2
