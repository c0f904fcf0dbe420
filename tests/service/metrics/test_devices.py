"""The series of a server with a GPU, for which the double stands in."""

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.cases.small import determinant, scaler
from tests.doubles.control import ORIN, Double
from tests.servers import Server

pytestmark = [pytest.mark.rtx, pytest.mark.slow]


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    return Double.create(tmp_path_factory.mktemp("gpu"), ORIN)


@pytest.fixture(scope="module")
def server(tmp_path_factory, gpu):
    with Server(
        tmp_path_factory.mktemp("orin"), "--triton-metrics", env=gpu.environment()
    ) as server:
        yield server


def test_each_model_shows_its_device_and_whether_it_fell_back(server):
    text = "(float[1, 16, 8, 8] x) => (float[1, 16, 6, 6] y) { y = Conv(x, w) }"
    convolution = proto(text, w=np.full((16, 16, 3, 3), 1 / 128, np.float32))
    for name, model, options, device, fallback in [
        ("plain", scaler(), {}, "gpu", "false"),
        ("placed", convolution, {"placement": "dla-only"}, "dla", "false"),
        ("refused", determinant(), {"fallback": "cpu"}, "cpu", "true"),
        ("chosen", scaler(), {"target": "cpu"}, "cpu", "false"),
    ]:
        server.deploy(name, model, **options)
        labels = {"model": name, "device": device, "fallback": fallback}
        assert server.metric("tensorgate_model_device", **labels) == 1, name

    assert server.metric("tensorgate_model_dla_work_ratio", model="placed") == 1
    assert server.metric("tensorgate_model_dla_work_ratio", model="plain") is None


def test_a_failed_verification_shows_with_its_error(server, gpu):
    gpu.inject("wrong-numbers")
    server.put("wrong", scaler(3))
    gpu.clear("wrong-numbers")

    assert server.metric("tensorgate_verification_passed", model="wrong") == 0
    error = server.metric("tensorgate_verification_max_abs_error", model="wrong")
    assert error == pytest.approx(1, abs=0.01)


def test_tritons_gpu_series_have_one_label_and_no_exponent(server):
    lines = [line for line in server.http.get("/metrics").text.splitlines() if line[:6] == "nv_gpu"]

    assert lines == [
        'nv_gpu_utilization{gpu_uuid="GPU-double-0"} 0.250000',
        'nv_gpu_memory_used_bytes{gpu_uuid="GPU-double-0"} '
        + f"{server.metric('tensorgate_gpu_memory_used_bytes'):.0f}",
        f'nv_gpu_memory_total_bytes{{gpu_uuid="GPU-double-0"}} {ORIN.memory_bytes}',
        'nv_gpu_power_usage{gpu_uuid="GPU-double-0"} 75.000000',
    ]
