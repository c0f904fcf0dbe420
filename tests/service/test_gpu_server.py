"""The server on a machine with a GPU, for which a strict double stands in. Plans are real."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from tritonclient.utils import InferenceServerException

from tests.cases import adapted
from tests.cases.graphs import proto
from tests.cases.small import determinant, scaler
from tests.doubles.control import H100, ORIN, RTX_4090
from tests.doubles.serving import serving
from tests.engines.quantization.models import pictures, residual
from tests.servers import eventually, tensorgate

pytestmark = [pytest.mark.rtx, pytest.mark.slow]
X = {"x": np.float32([[1, 2]])}


@pytest.fixture(scope="module")
def datacenter(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("h100"), H100, "--backend", "tensorrt") as running:
        yield running


def test_a_plan_is_verified_served_and_freed(datacenter):
    server, gpu = datacenter
    before = gpu.held(server.process.pid)

    record = server.deploy("m", scaler(), dim="n:1:1:4096")

    (engine,) = record["engines"]
    assert (record["backend"], engine["target"]) == ("tensorrt", "tensorrt-11")
    assert engine["verification"] == record["verification"]
    assert (engine["verification"]["passed"], engine["device"]) == (True, "NVIDIA H100 (9.0)")
    assert server.infer("m", X)["y"].tolist() == [[2, 4]]
    assert server.http.get("/v2/models/m").json()["platform"] == "tensorrt_plan"
    assert server.metric("tensorgate_gpu_memory_total_bytes") == H100.memory_bytes
    assert any((server.store / "timings").iterdir())

    gpu.inject("out-of-memory", once=True)
    with pytest.raises(InferenceServerException, match=r"\[503\].*memory"):
        server.infer("m", {"x": np.ones((4096, 2), np.float32)})  # Its buffers have to grow.
    assert server.infer("m", X)["y"].tolist() == [[2, 4]]

    many = np.arange(20_000, dtype=np.float32).reshape(-1, 2)  # Past the range, so it is split.
    np.testing.assert_array_equal(server.infer("m", {"x": many})["y"], 2 * many)

    server.http.delete("/api/v1/models/m")
    eventually(lambda: gpu.held(server.process.pid) == before, "the release of the GPU's memory")


def test_a_refused_model_needs_fallback_to_run_on_the_cpu(datacenter):
    server, _ = datacenter

    rejected = server.put("det", determinant())

    assert rejected.status_code == 422
    assert rejected.json()["error"].startswith('The model is refused for tensorrt-11. Det "det"')
    assert server.deploy("det", determinant(), fallback="cpu")["backend"] == "onnxruntime"


def test_a_plan_takes_text_within_its_ranges_and_beyond_them(datacenter):
    server, _ = datacenter
    file, mean = adapted.tokenizer(), {"pooling": "mean", "normalize": True}
    unbounded = proto(
        "(int64[b, s] ids) => (float[b, s, 4] y) { y = Gather(t, ids) }", t=adapted.TABLE
    )
    texts = np.array(["cat", "the dog barks", "a cat sleeps on the mat"] * 20, object)

    ranged = mean | {"dim": "s:4:8:64"}
    record = adapted.deploy(server, "text", adapted.encoder(), tokenizer=file, options=ranged)
    adapted.deploy(server, "long", unbounded, tokenizer=file)

    assert record["backend"] == "tensorrt"
    vectors = server.infer("text", {"text": texts})["embedding"]
    np.testing.assert_allclose(vectors, list(map(adapted.embedding_of, texts)), atol=1e-6)
    hidden = server.infer("long", {"text": np.array(["dog", "cat " * 3000], object)})["y"]
    np.testing.assert_array_equal(hidden[:, 1], adapted.TABLE[[6, 5]])
    assert (hidden.shape[1], server.metric("tensorgate_runs_beyond_range_total")) == (3002, 1)


def test_a_plan_that_gives_wrong_numbers_never_goes_live(datacenter):
    server, gpu = datacenter
    server.deploy("guarded", scaler(3))
    gpu.inject("wrong-numbers")

    record = server.put("guarded", scaler(4)).json()

    gpu.clear("wrong-numbers")
    assert (record["state"], record["verification"]["passed"]) == ("rejected", False)
    assert record["verification"]["first_divergence"] == "Mul_0"
    assert server.infer("guarded", X)["y"].tolist() == [[3, 6]]


def test_a_build_that_fails_for_memory_is_retried_by_the_same_upload(datacenter):
    server, gpu = datacenter
    gpu.inject("build-out-of-memory", once=True)

    failed = server.put("retried", scaler(5))

    assert (failed.status_code, failed.json()["state"]) == (503, "failed")
    assert server.deploy("retried", scaler(5))["version"] == 1


def test_a_builds_progress_is_in_the_record_and_the_events(datacenter):
    server, gpu = datacenter
    gpu.inject("build-stalls")
    server.put("slow", scaler(6), wait=False)

    progress = eventually(lambda: server.record("slow").get("progress"))
    with server.http.stream("GET", "/api/v1/models/slow/versions/1/events") as events:
        lines = (json.loads(line[5:]) for line in events.iter_lines() if line.startswith("data:"))
        first = next(lines)
        gpu.clear("build-stalls")
        *_, last = lines

    assert progress == first["progress"] == {"phase": "Parsing the model", "done": 0, "total": 100}
    assert (first["state"], last["state"], "progress" in last) == ("building", "ready", False)


def test_the_interface_is_the_files(datacenter):
    server, _ = datacenter
    text = "(double[n] x, double gain) => (double[n] y, double[n] x) { y = Mul(x, gain) }"
    record = server.deploy("file", proto(text, gain=np.float64(3)), precision="fp32")
    assert record["backend"] == "tensorrt"
    x = np.float64([1, 2])

    outputs = server.infer("file", {"x": x})

    np.testing.assert_array_equal(outputs["y"], 3 * x, strict=True)
    np.testing.assert_array_equal(outputs["x"], x, strict=True)
    assert server.infer("file", {"x": x, "gain": np.float64(5)})["y"].tolist() == [5, 10]


def test_a_plan_built_with_no_gpu_is_verified_on_one_and_rebuilt_once_stale(tmp_path):
    with serving(tmp_path, replace(RTX_4090, gpus=0)) as (server, gpu):
        (built,) = server.deploy("m", scaler())["engines"]
    with serving(tmp_path, RTX_4090) as (server, gpu):
        (engine,) = server.record("m")["engines"]
        assert (engine["id"], engine["cached"]) == (built["id"], True)
        assert (built["verification"], engine["verification"]["passed"]) == (None, True)
    gpu.inject("stale-plan", once=True)
    with serving(tmp_path, RTX_4090) as (server, gpu):
        assert server.record("m")["engines"][0]["cached"] is False
        assert server.infer("m", X)["y"].tolist() == [[2, 4]]


def test_a_build_past_its_time_is_rejected_until_the_limit_changes(tmp_path):
    with serving(tmp_path, RTX_4090, "--build-timeout", 15) as (server, gpu):
        gpu.inject("build-stalls")
        record = server.put("m", scaler()).json()
        assert record["state"] == "rejected"
        assert "longer than the limit of 15 s" in record["error"]
    gpu.clear("build-stalls")
    with serving(tmp_path, RTX_4090) as (server, gpu):
        assert server.record("m")["state"] == "ready"


def test_a_sticky_error_ends_the_process(tmp_path):
    with serving(tmp_path, RTX_4090) as (server, gpu):
        server.deploy("m", scaler())
        gpu.inject("sticky-error", once=True)

        with pytest.raises(InferenceServerException, match=r"\[503\]"):
            server.infer("m", X)

        assert server.http.get("/v2/health/live").status_code == 503
        assert server.process.wait(60) == 70


def test_a_dla_placement_is_confirmed_by_the_build(tmp_path):
    weights = np.random.default_rng(0).standard_normal((16, 16, 3, 3), np.float32) / 12
    text = """(float[1, 16, 8, 8] x) => (float[1, 16] y) {
        [conv] c = Conv<pads = [1, 1, 1, 1]>(x, w)
        r = Relu(c) p = GlobalAveragePool(r) y = Flatten(p)
    }"""
    with serving(tmp_path, ORIN) as (server, _):
        record = server.deploy("m", proto(text, w=weights), placement="dla-only")
        report = server.report("m")
        y = server.infer("m", {"x": np.ones((1, 16, 8, 8), np.float32)})["y"]

    assert (record["backend"], record["verification"]["passed"]) == ("tensorrt", True)
    assert (report["target"], report["placement"]["confirmed"]) == ("orin-10", True)
    assert report["placement"]["nodes"]["conv"]["device"] == "dla"
    assert "dla-implies-fp16" in [finding["code"] for finding in report["findings"]]
    assert (y.dtype, y.shape) == (np.float32, (1, 16))


@pytest.mark.parametrize("is_faulty", [False, True])
def test_int8_on_the_dla_need_not_round_each_tensor_but_must_be_right(tmp_path, is_faulty):
    np.save(sample := tmp_path / "x.npy", pictures(40))
    onnx.save(residual(), path := tmp_path / "m.onnx")
    flags = "--precision", "int8", "--placement", "dla-only", "--sample", sample

    with serving(tmp_path, ORIN) as (server, gpu):
        if is_faulty:
            gpu.inject("wrong-numbers")
        tensorgate("push", path, *flags, "--url", server.url)
        record = server.record("m")

    assert record["verification"]["passed"] is not is_faulty
    assert record["state"] == ("rejected" if is_faulty else "ready")
