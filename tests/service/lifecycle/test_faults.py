"""Runs that take too long or take the server down, and signals from outside."""

import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import inf

import numpy as np
import psutil
import pytest
from tritonclient.utils import InferenceServerException

from service.lifecycle.crash_log import CrashLog, label_of
from service.store.store import Store
from tests.cases.graphs import proto
from tests.cases.small import counter, scaler
from tests.doubles.control import Double
from tests.engines.sandbox.laborious import laborious
from tests.servers import PATIENCE, Server, eventually, is_gone
from tests.wire import Wire, post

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
    assert count_to(server, 1).status_code == 200
    with running(server, count_to, server, steps) as answer:
        yield answer


@contextmanager
def running(server, *call):
    with ThreadPoolExecutor() as pool:
        idle, answer = server.cpu_seconds(), pool.submit(*call)
        eventually(lambda: server.cpu_seconds() > idle + 0.2, "the run's start")
        yield answer


def busy_thread(server):
    """Linux gives a signal that is sent to a thread's id to that thread."""
    process = psutil.Process(server.process.pid)
    before = {thread.id: thread.user_time for thread in process.threads()}
    del before[process.pid]  # The event loop.

    def busy():
        return [t.id for t in process.threads() if t.user_time > before.get(t.id, inf) + 0.1]

    return eventually(busy, "a busy thread")[0]


def sliding_window():
    """Shapes bound its memory, but its one node can take a long time."""
    return proto("""(float[1, 1, n] x, float[1, 1, k] w) => (float[1, 1, m] y) {
        y = Conv(x, w)
    }""")


def slide(server, length):
    tensors = [
        {"name": name, "datatype": "FP32", "shape": [1, 1, size], "data": [1] * size}
        for name, size in (("x", 2 * length), ("w", length))
    ]
    return server.http.post("/v2/models/windows/infer", json={"inputs": tensors})


def keep_boxes(server, count):
    """No two boxes overlap, so each is compared with all that came before."""
    corners = np.arange(count, dtype=np.float32)[None, :, None] * 2 + np.float32([0, 0, 1, 1])
    return server.infer("nms", {"boxes": corners, "scores": np.ones((1, 1, count), np.float32)})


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


def test_a_node_that_cannot_be_stopped_costs_its_caller_a_504_and_nobody_else_anything(tmp_path):
    text = """(float[1, n, 4] boxes, float[1, 1, n] scores) => (int64[k, 3] kept) {
        kept = NonMaxSuppression(boxes, scores, most)
    }"""
    with Server(tmp_path, *CPU, "--run-timeout", 1) as server:
        server.deploy("nms", proto(text, most=np.int64([1])), target="cpu")
        server.deploy("nms", proto(text, most=np.int64([1 << 30])), target="cpu", promote="force")

        for _ in range(2):
            with pytest.raises(InferenceServerException, match=r"504.*--run-timeout"):
                keep_boxes(server, 400_000)
            assert len(keep_boxes(server, 5)["kept"]) == 5

    assert list((server.store / "models/nms").glob("*.intent")) == []


def test_a_long_node_in_the_server_is_left_behind_and_its_model_moves_out(tmp_path):
    with Server(tmp_path, *CPU, "--run-timeout", 1) as server:
        server.deploy("windows", sliding_window(), target="cpu")

        assert slide(server, 1_000_000).status_code == 504

        assert slide(server, 2).json()["outputs"][0]["data"] == [2, 2, 2]
        assert len(server.family()) == 2
    assert "stopped" in [entry["event"] for entry in server.logs()]


def test_a_model_stays_in_the_server_if_the_budget_has_no_room_for_a_process(tmp_path):
    with Server(tmp_path, *CPU, "--run-timeout", 1, "--memory-budget", 120) as server:
        server.deploy("windows", sliding_window(), target="cpu")

        assert slide(server, 400_000).status_code == 504

        assert slide(server, 2).json()["outputs"][0]["data"] == [2, 2, 2]


def test_a_run_stops_when_its_caller_has_gone(tmp_path):
    endless = {"inputs": [{"name": "steps", "datatype": "INT64", "shape": [], "data": [1 << 60]}]}
    with Server(tmp_path, *CPU, "--run-timeout", 3600, "--body-timeout", 2) as server:
        server.deploy("counter", counter(), target="cpu")
        for then, pipelined in ("infer", 1), ("infer", 2), ("unload", 1):
            idle = server.cpu_seconds()
            with Wire(server, post("/v2/models/counter/infer", endless) * pipelined):
                eventually(lambda: server.cpu_seconds() > idle + 0.2)  # noqa: B023

            if then == "infer":
                assert count_to(server, 3).json()["outputs"][0]["data"] == [3]
            else:
                assert server.http.post("/v2/repository/models/counter/unload").is_success
        assert len(server.family()) == 1


def test_the_end_of_a_models_own_process_fails_at_most_the_request_that_was_in_it(tmp_path):
    with Server(tmp_path, *CPU) as server:
        server.deploy("counter", counter(), target="cpu")
        with mid_run(server) as answer:
            server.family()[1].send_signal(signal.SIGSEGV)

            assert answer.result().status_code == 503
            assert "Segmentation fault" in answer.result().json()["error"]
        assert count_to(server, 1).status_code == 200

        (idle := server.family()[1]).kill()
        eventually(lambda: is_gone(idle))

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


def test_a_native_fault_in_a_run_moves_the_version_into_a_process_of_its_own(tmp_path):
    with Server(tmp_path, *CPU) as server:
        server.deploy("windows", sliding_window(), target="cpu")
        server.deploy("bystander", scaler())
        without_core_dumps(server)
        with running(server, slide, server, 1_000_000):
            os.kill(busy_thread(server), signal.SIGSEGV)

    with Server(tmp_path, *CPU) as server:
        assert slide(server, 2).status_code == 200
        assert server.infer("bystander", X)["y"].tolist() == [[2, 4]]
        assert len(server.family()) == 2


def test_two_faults_in_its_load_quarantine_a_version_until_it_is_loaded(tmp_path):
    with Server(tmp_path, *CPU) as server:
        server.deploy("m", scaler(2))
        server.deploy("m", scaler(3))
    source = Store(server.store).catalog.get("m", 2).source.key
    for _ in range(2):
        log = CrashLog(server.store / "witnesses")
        log.accuse(label_of("m", 2, source), "a native fault")
        log.close()
        del log  # Its mapping holds the lock that marks a living process.

    with Server(tmp_path, *CPU) as server:
        record = server.record("m", 2)
        assert record["state"] == "quarantined"
        assert record["error"].count("a native fault") == 2
        assert "POST /v2/repository/models/m/load" in record["error"]
        assert server.put("m", scaler(3)).status_code == 422
        assert server.infer("m", X)["y"].tolist() == [[2, 4]]

        server.http.post("/v2/repository/models/m/load").raise_for_status()

        assert server.infer("m", X)["y"].tolist() == [[3, 6]]


@pytest.mark.rtx
def test_a_run_that_is_stuck_on_a_gpu_takes_the_server_down_once_and_switches_nothing(tmp_path):
    gpu = Double.create(tmp_path / "gpu")
    with Server(tmp_path, "--run-timeout", 1, env=gpu.environment()) as server:
        server.deploy("m", scaler(2), target="cpu")
        server.deploy("m", scaler(3))
        gpu.inject("run-stalls")

        assert server.http.post("/v2/models/m/infer", json=ONES).status_code == 504

        assert server.process.wait(PATIENCE) == 70
        gpu.clear("run-stalls")

    with Server(tmp_path, "--run-timeout", 1, env=gpu.environment()) as server:
        for fault, status in ("run-stalls", 504), ("run-crashes", 503):
            gpu.inject(fault)
            assert server.http.post("/v2/models/m/infer", json=ONES).status_code == status
            gpu.clear(fault)

            assert server.infer("m", X)["y"].tolist() == [[3, 6]]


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
