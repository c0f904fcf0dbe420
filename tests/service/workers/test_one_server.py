"""Several workers, seen from outside, are one server."""

import json
from contextlib import ExitStack, closing

import pytest

from tests.cases.small import scaler
from tests.servers import Server, eventually, tensorgate
from tests.service.workers.crew import Line, clients_of, lines, serving

pytestmark = pytest.mark.slow


def mount(folder, number, model):
    version = folder / "repository" / "mounted" / str(number)
    version.mkdir(parents=True)
    (version / "model.onnx").write_bytes(model.SerializeToString())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    mount(folder, 1, scaler(6))
    flags = "--backend", "onnxruntime", "--example", "--model-repository", folder / "repository"
    with Server(folder, "--workers", 2, *flags) as server:
        yield server
    errors = {entry["event"] for entry in server.logs() if entry["level"] == "error"}
    assert errors <= {"worker died"}


def test_ready_means_that_every_worker_has_its_models(server):
    with lines(server) as both:
        for line in both:
            assert line.ask("GET", "/v2/models/example/versions/1/ready")[0] == 200
            assert line.ask("GET", "/v2/models/mounted/ready")[0] == 200
    assert len(server.http.get("/api/v1/models/example").json()["versions"]) == 1


def test_connections_are_spread_over_the_workers(server):
    with ExitStack() as stack:
        ports = {stack.enter_context(closing(Line(server))).port for _ in range(100)}
        taken = [len(ports & clients_of(worker)) for worker in serving(server)]

    assert (len(taken), sum(taken)) == (2, 100)
    assert min(taken) >= 20  # Six standard deviations below half.


@pytest.mark.parametrize("workers", [1, 2])
def test_a_second_server_cannot_share_the_port(server, tmp_path, workers):
    port = server.url.rpartition(":")[2]

    result = tensorgate("serve", "--port", port, "--workers", workers, "--store", tmp_path)

    assert result.returncode == 2
    assert result.stderr == f"Error: Cannot listen on 127.0.0.1:{port}: Address already in use.\n"


def test_each_change_is_in_effect_in_every_worker_once_it_is_acknowledged(server):
    model, repository = "/api/v1/models/m", "/v2/repository/models/m"
    changes = [
        ("PUT", f"{model}?wait=true", scaler(2).SerializeToString(), 2),
        ("PUT", f"{model}?wait=true", scaler(3).SerializeToString(), 3),
        ("PATCH", model, json.dumps({"default_version": 1}), 2),
        ("POST", f"{repository}/unload", None, 503),
        ("POST", f"{repository}/load", None, 2),
        ("PATCH", model, json.dumps({"default_version": None}), 3),
        ("DELETE", f"{model}/versions/2", None, 2),
        ("DELETE", model, None, 404),
    ]
    with lines(server) as both:
        for *request, expected in changes:
            both.reverse()
            status, body = both[0].ask(*request)

            assert status < 300, body
            assert [both[1].factor("m"), both[0].factor("m")] == [expected] * 2, request[:2]


def test_a_reload_from_the_repository_reaches_every_worker(server):
    mount(server.store.parent, 2, scaler(7))
    with lines(server) as (one, other):
        assert other.factor("mounted") == 6

        assert one.ask("POST", "/v2/repository/models/mounted/load")[0] == 200

        assert (other.factor("mounted"), one.factor("mounted")) == (7, 7)


def test_counts_are_summed_whichever_worker_answers_and_outlive_a_worker(server):
    def successes(line):
        (stats,) = line.ask("GET", "/v2/models/counted/stats")[1]["model_stats"]
        return stats["inference_stats"]["success"]["count"]

    server.deploy("counted", scaler(5))
    with lines(server) as (doomed, survivor):
        for line in [doomed] * 3 + [survivor] * 4:
            assert line.factor("counted") == 5
        assert (successes(doomed), successes(survivor)) == (7, 7)
        assert server.metric("tensorgate_workers") == 2
        seconds = server.metric("process_cpu_seconds_total")

        doomed.worker.kill()
        assert successes(survivor) == 7
        eventually(lambda: len(set(serving(server)) - {doomed.worker}) == 2, "the replacement")

    with lines(server) as both:
        assert [line.factor("counted") for line in both] == [5, 5]  # It listens once it is ready.
        assert [successes(line) for line in both] == [9, 9]
    assert server.metric("tensorgate_requests_total", model="counted", code="200") == 9
    assert server.metric("tensorgate_request_duration_seconds_count", model="counted") == 9
    assert server.metric("tensorgate_model_info", model="counted") == 1
    assert server.metric("tensorgate_worker_restarts_total") == 1
    assert server.metric("process_cpu_seconds_total") > seconds


def test_a_stuck_worker_does_not_stop_a_scrape(server):
    with lines(server) as (stuck, sound):
        before = sound.ask("GET", "/v2/models/stats")
        stuck.worker.suspend()
        try:
            assert sound.ask("GET", "/v2/models/stats") == before
        finally:
            stuck.worker.resume()
