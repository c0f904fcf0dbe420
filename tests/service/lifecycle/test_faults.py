"""Runs that take too long or take the server down, and signals from outside."""

import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import inf

import httpx
import numpy as np
import psutil
import pytest

from tests.cases.small import counter, scaler
from tests.doubles.control import Double
from tests.engines.sandbox.laborious import laborious
from tests.servers import PATIENCE, Server, eventually

pytestmark = pytest.mark.slow
CPU = "--backend", "onnxruntime"
X = {"x": np.float32([[1, 2]])}
ONES = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 1]}]}


def count_to(server, steps):
    tensor = {"name": "steps", "datatype": "INT64", "shape": [], "data": [steps]}
    return server.http.post("/v2/models/counter/infer", json={"inputs": [tensor]})


@contextmanager
def mid_run(server, steps=1 << 60):
    """Yield the future of a request, once its run is under way."""
    process = psutil.Process(server.process.pid)
    assert count_to(server, 1).status_code == 200
    with ThreadPoolExecutor() as pool:
        idle = process.cpu_times().user
        answer = pool.submit(count_to, server, steps)
        eventually(lambda: process.cpu_times().user > idle + 0.2, "the run's start")
        yield answer


def busy_thread(server):
    """Linux gives a signal that is sent to a thread's id to that thread."""
    process = psutil.Process(server.process.pid)
    before = {thread.id: thread.user_time for thread in process.threads()}
    del before[process.pid]  # The event loop.

    def busy():
        return [t.id for t in process.threads() if t.user_time > before.get(t.id, inf) + 0.1]

    return eventually(busy, "a busy thread")[0]


def without_core_dumps(server):
    psutil.Process(server.process.pid).rlimit(resource.RLIMIT_CORE, (0, 0))


def test_a_run_past_its_deadline_gets_a_504_and_the_model_serves_on(tmp_path):
    with Server(tmp_path, *CPU, "--run-timeout", 1) as server:
        server.deploy("counter", counter(), target="cpu")

        response = count_to(server, 1 << 60)

        assert response.status_code == 504
        assert response.json() == {
            "error": "The run took longer than the limit of 1 s (--run-timeout)."
        }
        assert count_to(server, 3).json()["outputs"][0]["data"] == [3]


def test_sigterm_lets_a_run_finish_and_neither_it_nor_sigkill_counts(tmp_path):
    for attempt in range(2):
        with Server(tmp_path, *CPU) as server:
            if not attempt:
                server.deploy("counter", counter(), target="cpu")
            with mid_run(server):
                server.process.kill()
    with Server(tmp_path, *CPU) as server:
        with mid_run(server, 500_000) as answer:
            server.process.terminate()

            assert answer.result().json()["outputs"][0]["data"] == [500_000]
        server.process.wait(PATIENCE)
    assert list((server.store / "models/counter").glob("*.intent")) == []
    assert list((server.store / "witnesses").iterdir()) == []


def test_two_native_faults_quarantine_the_running_version_until_it_is_loaded(tmp_path):
    for attempt in range(2):
        with Server(tmp_path, *CPU) as server:
            if not attempt:
                server.deploy("counter", counter(), target="cpu")
                server.deploy("bystander", scaler())
            server.infer("bystander", X)
            without_core_dumps(server)
            with mid_run(server):
                os.kill(busy_thread(server), signal.SIGSEGV)

    with Server(tmp_path, *CPU) as server:
        record = server.record("counter")
        assert record["state"] == "quarantined"
        assert record["error"].count("a native fault (Segmentation fault)") == 2
        assert "POST /v2/repository/models/counter/load" in record["error"]
        assert count_to(server, 1).status_code == 503
        assert server.put("counter", counter(), target="cpu").status_code == 422
        assert server.infer("bystander", X)["y"].tolist() == [[2, 4]]

        server.http.post("/v2/repository/models/counter/load").raise_for_status()

        assert count_to(server, 1).status_code == 200


@pytest.mark.rtx
def test_a_stuck_run_and_a_crash_on_a_gpu_hand_the_model_to_its_earlier_version(tmp_path):
    gpu = Double.create(tmp_path / "gpu")
    for fault, status in ("run-stalls", 70), ("run-crashes", -signal.SIGSEGV):
        with Server(tmp_path, "--run-timeout", 1, env=gpu.environment()) as server:
            if fault == "run-stalls":
                server.deploy("m", scaler(2), target="cpu")
                server.deploy("m", scaler(3))
            without_core_dumps(server)
            gpu.inject(fault)

            with pytest.raises(httpx.TransportError):
                server.http.post("/v2/models/m/infer", json=ONES)

            assert server.process.wait(PATIENCE) == status
            gpu.clear(fault)

    with Server(tmp_path, env=gpu.environment()) as server:
        error = server.record("m", 2)["error"]
        assert "a run that passed 1 s (--run-timeout) and did not stop" in error
        assert "Segmentation fault" in error
        assert server.infer("m", X)["y"].tolist() == [[2, 4]]


def test_a_model_that_hangs_its_child_is_rejected_and_nothing_else_notices(tmp_path):
    with Server(tmp_path, *CPU) as server:
        server.deploy("m", scaler())
        server.put("m", laborious(3, links=10_000), wait=False)  # The shutdown cuts it short.

    with Server(tmp_path, *CPU, "--build-timeout", 3) as server:
        # Ready already, as the model has a default version.
        eventually(server.children)[0].suspend()
        assert server.infer("m", X)["y"].tolist() == [[2, 4]]

        error = eventually(lambda: server.record("m", 2).get("error"))

        assert server.record("m", 2)["state"] == "rejected"
        assert error.endswith("took longer than the limit of 3 s (--build-timeout).")
        assert server.infer("m", X)["y"].tolist() == [[2, 4]]
        assert server.http.get("/v2/health/ready").status_code == 200
