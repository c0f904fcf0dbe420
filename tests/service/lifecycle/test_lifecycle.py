"""Which version answers: swaps, pins and unloading."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest

from service.model_config import ModelConfig
from service.store.store import Store
from tests.cases.small import contradiction, scaler
from tests.servers import PATIENCE, Server, eventually

CPU = "--backend", "onnxruntime"
ONES = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 1]}]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *CPU) as server:
        yield server
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


def factor(server, name, version=""):
    return server.infer(name, {"x": np.float32([[1, 1]])}, version=version)["y"][0, 0]


def pin(server, name, number):
    return server.http.patch(f"/api/v1/models/{name}", json={"default_version": number})


def order(server, verb, name):
    server.http.post(f"/v2/repository/models/{name}/{verb}").raise_for_status()


def states(server, name):
    model = server.http.get(f"/api/v1/models/{name}").json()
    return [version["state"] for version in model.get("versions", [])]


@pytest.mark.slow
def test_twenty_swaps_under_load_fail_no_request(server):
    server.deploy("swapped", scaler(1))
    done, seen = threading.Event(), set()

    def client():
        with httpx.Client(base_url=server.url, timeout=PATIENCE, trust_env=False) as http:
            while not done.wait(0.01):
                answer = http.post("/v2/models/swapped/infer", json=ONES).raise_for_status().json()
                number = int(answer["model_version"])
                assert answer["outputs"][0]["data"] == [number, number]
                seen.add(number)

    def wait_for_traffic(number):
        eventually(lambda: number in seen or any(each.done() for each in clients))

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client) for _ in range(4)]
        try:
            for number in range(2, 22):
                server.deploy("swapped", scaler(number))
                if number % 2:  # Away from under its requests, and by way of a roll back.
                    assert pin(server, "swapped", number - 1).status_code == 200
                    server.http.delete(f"/api/v1/models/swapped/versions/{number - 1}")
                wait_for_traffic(number)
        finally:
            done.set()
        for each in clients:
            each.result()
    assert seen >= set(range(2, 22))


def test_a_pin_rolls_back_and_holds_until_it_is_ended(server):
    for k in 1, 2:
        server.deploy("pinned", scaler(k))

    model = pin(server, "pinned", 1).json()
    server.deploy("pinned", scaler(3))

    assert (model["default_version"], model["pinned_version"]) == (1, 1)
    assert [factor(server, "pinned", version) for version in ("", "2", "3")] == [1, 2, 3]
    model = pin(server, "pinned", None).json()
    assert (model["default_version"], model["pinned_version"]) == (3, None)
    assert factor(server, "pinned") == 3


def test_a_bad_version_neither_takes_over_nor_can_be_pinned(server):
    server.deploy("guarded", scaler(1))
    assert server.put("guarded", contradiction()).status_code == 422

    refusal = pin(server, "guarded", 2)

    assert refusal.status_code == 409
    assert 'version 2 of "guarded" is rejected' in refusal.json()["error"]
    assert factor(server, "guarded") == 1
    assert server.http.get("/v2/health/ready").status_code == 200


@pytest.mark.parametrize(
    ("name", "body", "status", "cause"),
    [
        ("absent", {"default_version": None}, 404, 'Unknown model "absent"'),
        ("asked", {"default_version": 7}, 404, "it has 1"),
        ("asked", {"default_version": -1}, 404, "it has 1"),
        ("asked", {"default_version": True}, 400, "default_version"),
        ("asked", {"default_version": "latest"}, 400, "default_version"),
        ("asked", {"default_version": 1, "pin": 1}, 400, "pin"),
        ("asked", {}, 400, "default_version"),
    ],
)
def test_a_wrong_pin_is_told_its_cause(server, name, body, status, cause):
    server.put("asked", scaler(1))

    response = server.http.patch(f"/api/v1/models/{name}", json=body)

    assert (response.status_code, cause in response.json()["error"]) == (status, True)


def test_a_pin_needs_no_content_type(server):
    server.put("asked", scaler(1))
    as_curl = {"Content-Type": "application/x-www-form-urlencoded"}

    response = server.http.patch(
        "/api/v1/models/asked", content='{"default_version": 1}', headers=as_curl
    )

    assert response.json()["pinned_version"] == 1


def test_an_unloaded_model_answers_again_after_a_load_or_an_upload(server):
    server.deploy("resting", scaler(1))
    factor(server, "resting")

    order(server, "unload", "resting")

    refusal = server.http.post("/v2/models/resting/infer", json=ONES)
    assert (refusal.status_code, "is unloaded" in refusal.json()["error"]) == (503, True)
    assert server.report("resting")["verdict"] == "supported"
    order(server, "load", "resting")
    assert factor(server, "resting") == 1
    assert server.metric("tensorgate_requests_total", model="resting", code="200") == 2

    order(server, "unload", "resting")
    assert server.deploy("resting", scaler(1))["version"] == 1
    assert factor(server, "resting") == 1


@pytest.mark.slow
def test_intent_reaches_a_server_that_starts_later_and_one_that_runs(server):
    for name, k in ("held", 1), ("held", 2), ("idle", 1):
        server.deploy(name, scaler(k))
    pin(server, "held", 1)
    order(server, "unload", "idle")

    with Server(server.store.parent, *CPU) as other:
        assert [factor(other, "held"), factor(other, "held", "2")] == [1, 2]
        assert states(other, "idle") == ["unloaded"]
        eventually(lambda: other.record("idle") == server.record("idle"), "the same record")

        pin(server, "held", None)
        order(server, "load", "idle")
        order(server, "unload", "held")

        eventually(lambda: states(other, "held") == ["unloaded"] * 2, "the unload")
        eventually(lambda: states(other, "idle") == ["ready"], "the load")
        assert other.http.get("/api/v1/models/held").json()["pinned_version"] is None


@pytest.mark.parametrize(
    ("name", "route", "left"), [("all", "", set()), ("one", "/versions/2", {1})]
)
def test_a_delete_reaches_a_version_that_another_server_has_just_added(server, name, route, left):
    server.deploy(name, scaler(1))
    other = Store(server.store)
    with closing(other.storage):
        source = other.catalog.get(name, 1).source
        other.catalog.add(name, source, ModelConfig(max_queue_size=5))

        assert server.http.delete(f"/api/v1/models/{name}{route}").status_code == 204

        assert other.catalog.entries(name).live == left
