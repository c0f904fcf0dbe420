"""The server with ONNX Runtime's CUDA provider, for which a strict double stands in."""

from dataclasses import replace

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.cases.small import determinant, scaler
from tests.cases.staged import detector, sandwich
from tests.doubles.control import H200, RTX_4090
from tests.doubles.serving import serving
from tests.servers import eventually, tensorgate
from tests.service.test_stages import CPU, PLAN, RNG, assert_answers, where

pytestmark = [pytest.mark.rtx, pytest.mark.slow]
CUDA = "onnxruntime", "gpu"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("h200"), H200, "--backend", "cuda") as both:
        yield both


def test_a_model_is_converted_verified_batched_and_freed(running):
    server, gpu = running
    before = gpu.held(server.process.pid)

    record = server.deploy("m", scaler(), precision="fp16")

    assert (record["backend"], record["device"], record["engines"]) == (*CUDA, [])
    assert record["verification"]["tolerances"]["precision"] == "FP16"
    assert (record["verification"]["passed"], "rounding" in record) == (True, False)
    assert server.report("m")["batching"]["confirmed"]
    assert server.infer("m", {"x": np.float32([[1, 2]])})["y"].tolist() == [[2, 4]]
    assert server.metric("tensorgate_model_device", model="m", device="gpu", fallback="false") == 1
    assert server.http.get("/api/v1/system").json()["backends"] == ["cuda", "onnxruntime"]
    server.http.delete("/api/v1/models/m")
    eventually(lambda: gpu.held(server.process.pid) == before, "the release of the GPU's memory")


def test_what_tensorrt_refuses_is_one_stage_on_the_gpu(running):
    server, _ = running

    record = server.deploy("detector", detector(), dim=["height:8:32:64", "width:8:32:64"])

    assert where(record) == where(server.report("detector")) == [CUDA]
    assert_answers(server, "detector", detector(), {"image": RNG.random((1, 3, 64, 48), "f")})


def test_work_that_cuda_has_no_kernel_for_is_never_called_gpu_work(running):
    server, _ = running

    rejected = server.put("det", determinant())
    record = server.deploy("det", determinant(), fallback="cpu")
    (mostly,) = server.deploy("mostly", sandwich())["stages"]

    assert "0.0% of its work would stay on the GPU" in rejected.json()["error"]
    assert where(record) == [CPU]
    assert server.metric("tensorgate_model_device", model="det", device="cpu", fallback="true") == 1
    assert mostly["reason"] == 'The CPU runs "det", for which CUDA has no kernel.'
    assert where(server.deploy("asked", scaler(), target="cpu")) == [CPU]


def test_cuda_runs_what_is_left_beside_the_plans_and_what_is_beyond_their_ranges(tmp_path):
    text = """(float[n, length, 8] x) => (float[n, length, 8] y) {
        a = MatMul(x, w)  b = Cast<to = 11>(a)  c = Add(b, b)  d = Cast<to = 1>(c)  y = MatMul(d, w)
    }"""
    model = proto(text, w=RNG.random((8, 8), "f"))
    with serving(tmp_path, replace(RTX_4090, cuda_provider=True)) as (server, _):
        record = server.deploy("m", model, dim="n:1:1:2")

        assert where(record) == where(server.report("m")) == [PLAN, CUDA, PLAN]
        for length in 3, 2100:
            assert_answers(server, "m", model, {"x": RNG.random((1, length, 8), "f")})
        assert server.metric("tensorgate_runs_beyond_range_total", model="m") == 1


def test_the_cuda_backend_does_not_start_without_a_gpu(tmp_path):
    result = tensorgate("serve", "--backend", "cuda", "--store", tmp_path, "--port", 0)

    assert result.returncode != 0
    assert "--backend cuda needs a usable GPU" in result.stderr
