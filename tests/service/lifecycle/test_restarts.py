"""What is left, and what is made again, after a process or a file has come to harm."""

import hashlib
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest

from tests.cases.small import contradiction, counter, dense, scaler
from tests.engines.sandbox.laborious import laborious
from tests.servers import Server, eventually, is_gone

CPU = "--backend", "onnxruntime"
X = {"x": np.float32([[1, 2]])}


def settled(server, name):
    server.http.get(f"/api/v1/models/{name}/versions/1/events")
    return server.record(name)


def child_at_work(server, name, state="checking"):
    eventually(lambda: server.record(name)["state"] == state, state)
    return eventually(server.children)[0]


@pytest.mark.slow
def test_a_restart_serves_the_same_with_no_work_done_again(tmp_path):
    with Server(tmp_path) as server:
        before = server.deploy("m", scaler())
        error = server.put("m", contradiction()).json()["error"]
    with Server(tmp_path) as server:
        assert server.infer("m", X)["y"].tolist() == [[2, 4]]
        assert server.record("m") == before | {
            "engines": [engine | {"cached": True} for engine in before["engines"]]
        }
        assert server.record("m", 2)["error"] == error
        assert "version checking" not in [entry["event"] for entry in server.logs()]
    assert list((server.store / "tmp").iterdir()) == []


@pytest.mark.slow
@pytest.mark.rtx
def test_damaged_plans_and_graphs_are_made_again(tmp_path):
    """A damaged upload cannot be, so it fails until it is sent again."""
    model, weights = dense()
    with Server(tmp_path) as server:
        upload = server.deploy("m", model)["sha256"]
        server.deploy("lost", scaler(), target="cpu")
    for blob in (server.store / "blobs").iterdir():
        if blob.name != upload:
            blob.write_bytes(blob.read_bytes()[:-1] + b"?")

    with Server(tmp_path) as server:
        assert [(e["state"], e["cached"]) for e in server.record("m")["engines"]] == [
            ("built", False)
        ]
        y = server.infer("m", {"x": np.eye(64, dtype=np.float32)})["y"]
        np.testing.assert_array_equal(y, weights)

        assert server.record("lost")["state"] == "failed"
        assert "upload them again" in server.record("lost")["error"]
        assert server.deploy("lost", scaler(), target="cpu")["version"] == 1


@pytest.mark.slow
@pytest.mark.rtx
def test_a_server_killed_in_a_build_loses_nothing_and_leaves_no_orphan(tmp_path, resnet_path):
    with Server(tmp_path) as server:
        assert (
            server.put("m", resnet_path.read_bytes(), wait=False, verify="off").status_code == 202
        )
        child = child_at_work(server, "m", "building")
        child.suspend()
        server.process.kill()
        eventually(lambda: is_gone(child), "the child's end")

    with Server(tmp_path) as server:
        assert server.record("m")["state"] == "ready"
        assert server.record("m")["engines"][0]["state"] == "built"
        eventually(lambda: len(list((server.store / "tmp").iterdir())) == 1, "the sweep")


@pytest.mark.slow
def test_a_child_killed_from_outside_is_started_again(server):
    server.put("killed", laborious(4), wait=False, target="cpu", verify="off")

    child_at_work(server, "killed").kill()

    assert settled(server, "killed")["state"] == "ready"


def test_a_model_that_crashes_its_child_is_rejected(server):
    server.put("crashing", laborious(5), wait=False)

    child_at_work(server, "crashing").send_signal(signal.SIGSEGV)

    record = settled(server, "crashing")
    assert record["state"] == "rejected"
    assert record["error"].startswith("Checking the model crashed its process (Segmentation fault")


@pytest.mark.slow
def test_builds_past_the_limit_wait_their_turn(server):
    for factor in 11, 12:  # The server takes two at once.
        others = set(server.children())
        server.put(f"holding{factor}", laborious(factor), wait=False)
        (child,) = eventually(lambda: set(server.children()) - others)  # noqa: B023
        child.suspend()

    server.put("waiting", scaler(13), wait=False, target="cpu")

    assert server.http.post("/api/v1/check", content=scaler().SerializeToString()).is_success
    assert server.record("waiting")["state"] == "queued"
    for factor in 11, 12:
        server.http.delete(f"/api/v1/models/holding{factor}")
    assert settled(server, "waiting")["state"] == "ready"


def test_a_check_ends_when_its_client_leaves(server):
    with closing(HTTPConnection(server.url.removeprefix("http://"))) as connection:
        connection.request("POST", "/api/v1/check", laborious(2).SerializeToString())
        child = eventually(server.children)[0]
        child.suspend()

    eventually(lambda: is_gone(child), "the child's end")


@pytest.mark.slow
def test_a_shutdown_tells_a_waiting_upload_and_the_next_start_finishes_it(tmp_path):
    with Server(tmp_path, *CPU) as server, ThreadPoolExecutor() as pool:
        upload = pool.submit(server.put, "m", laborious(2), verify="off")
        eventually(lambda: server.http.get("/api/v1/models/m").is_success)
        child_at_work(server, "m").suspend()

        server.process.terminate()

        assert upload.result().status_code == 503
        assert upload.result().json()["error"] == "The server is shutting down."
    with Server(tmp_path, *CPU) as server:
        assert server.record("m")["state"] == "ready"


@pytest.mark.slow
@pytest.mark.rtx
def test_a_damaged_plan_is_never_handed_out(server):
    server.deploy("spoiled", scaler(8))
    route = "/api/v1/models/spoiled/versions/1/plan"
    plan = server.http.get(route).content
    (server.store / "blobs" / hashlib.sha256(plan).hexdigest()).write_bytes(b"junk")

    assert server.http.get(route).status_code == 503
    assert server.infer("spoiled", X)["y"].tolist() == [[8, 16]]
    assert settled(server, "spoiled")["state"] == "ready"
    assert len(server.http.get(route).content) == len(plan)


def test_deleting_a_version_ends_its_child_and_its_waiting_upload(server):
    with ThreadPoolExecutor() as pool:
        upload = pool.submit(server.put, "doomed", laborious(6))
        eventually(lambda: server.http.get("/api/v1/models/doomed").is_success)
        child = child_at_work(server, "doomed")
        child.suspend()

        assert server.http.delete("/api/v1/models/doomed").status_code == 204

        assert upload.result().status_code == 404
    eventually(lambda: is_gone(child), "the child's end")


@pytest.mark.slow
def test_a_long_run_blocks_neither_health_nor_a_delete_and_finishes(server):
    server.deploy("counter", counter(), target="cpu")
    assert server.infer("counter", {"steps": np.int64(3)})["total"] == 3
    with ThreadPoolExecutor() as pool:
        idle = server.cpu_seconds()
        answer = pool.submit(server.infer, "counter", {"steps": np.int64(800_000)})
        eventually(lambda: server.cpu_seconds() > idle + 0.2, "the run's start")

        assert server.http.get("/v2/health/live").is_success
        assert server.http.delete("/api/v1/models/counter").status_code == 204

        assert not answer.done()
        assert answer.result()["total"] == 800_000


@pytest.mark.slow
@pytest.mark.rtx
def test_servers_on_one_store_converge_and_build_once(tmp_path):
    with Server(tmp_path, "--collect-after", 5) as one, Server(tmp_path) as other:
        one.put("m", scaler(), wait=False)
        for server in one, other:
            eventually(lambda: server.http.get("/v2/models/m/ready").is_success)  # noqa: B023
        assert sum(s.metric("tensorgate_plans_total", result="built") for s in (one, other)) == 1

        other.http.delete("/api/v1/models/m")

        eventually(lambda: one.http.get("/api/v1/models/m").status_code == 404)
        eventually(lambda: not any((one.store / "blobs").iterdir()), "the disk's return")
