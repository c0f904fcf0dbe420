"""How a server with several workers ends, and how it fails to start."""

import json
import signal

import psutil
import pytest

from tests.cases.small import scaler
from tests.doubles.control import Double
from tests.servers import Server, eventually, is_gone, tensorgate
from tests.service.workers.crew import REQUEST, lines, serving

pytestmark = pytest.mark.slow
TWO = "--workers", 2, "--backend", "onnxruntime"


def test_one_worker_has_no_supervisor(tmp_path):
    with Server(tmp_path, "--backend", "onnxruntime") as server:
        assert psutil.Process(server.process.pid).children() == []


def test_sigterm_lets_every_worker_finish_its_requests(tmp_path):
    with Server(tmp_path, *TWO) as server, lines(server) as both:
        server.deploy("m", scaler())
        for line in both:
            line.connection.putrequest("POST", "/v2/models/m/infer")
            line.connection.putheader("Content-Length", len(REQUEST))
            line.connection.endheaders(REQUEST[:10].encode())
        server.metric("tensorgate_workers")  # Each has to answer, so has read what came before.

        server.process.terminate()
        eventually(lambda: serving(server) == [], "the start of the drain")

        for line in both:
            line.connection.send(REQUEST[10:].encode())
            assert json.load(line.connection.getresponse())["outputs"][0]["data"] == [2, 4]
        assert server.process.wait(60) == 0
        assert "listening" not in server.process.stdout.read()  # There was one banner.
    assert sorted(e["worker"] for e in server.logs() if e["event"] == "stopped") == [0, 1]


def test_a_killed_supervisor_leaves_no_orphan(tmp_path):
    with Server(tmp_path, *TWO) as server:
        server.deploy("m", scaler())
        family = psutil.Process(server.process.pid).children(recursive=True)
        serving(server)[0].suspend()

        server.process.kill()

        assert len(family) > 2  # The workers, and a fork server.
        eventually(lambda: all(map(is_gone, family)), "the end of every process")


def test_a_worker_that_keeps_dying_is_replaced_ever_more_slowly(tmp_path):
    def deaths():
        return [entry for entry in server.logs() if entry["event"] == "worker died"]

    with Server(tmp_path, *TWO) as server, lines(server) as (_, spared):
        supervisor, known = psutil.Process(server.process.pid), {spared.worker}
        for _ in range(4):
            (worker,) = eventually(lambda: set(supervisor.children()) - known)
            known.add(worker)
            worker.kill()
        eventually(lambda: len(deaths()) == 4)

        assert [death["pause"] for death in deaths()] == [0.1, 0.2, 0.4, 0.8]
        assert spared.ask("GET", "/v2/health/ready")[0] == 200
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(60) == 0


def test_what_keeps_a_worker_from_starting_is_said_once(tmp_path):
    (tmp_path / "notes.txt").touch()

    result = tensorgate("serve", "--port", 0, "--store", tmp_path, *TWO)

    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert line.endswith("holds other files and is not a store; choose a new or empty folder.")


@pytest.mark.rtx
def test_a_device_lost_by_one_worker_ends_them_all(tmp_path):
    gpu = Double.create(tmp_path / "gpu")
    with Server(tmp_path, "--workers", 2, env=gpu.environment()) as server:
        server.deploy("m", scaler())
        workers = serving(server)
        gpu.inject("sticky-error", once=True)

        assert server.http.post("/v2/models/m/infer", content=REQUEST).status_code == 503

        assert server.process.wait(60) == 70
        assert [is_gone(worker) for worker in workers] == [True, True]
    assert "worker died" not in [entry["event"] for entry in server.logs()]
