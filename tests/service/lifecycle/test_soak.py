"""The short form of benchmarks/soak.py."""

import pytest

from tests.servers import Server, eventually
from tests.service.lifecycle import soaking
from tests.service.lifecycle.soaking import footprint

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("soak"), "--backend", "onnxruntime") as server:
        yield server
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


def assert_flat(server, before):
    eventually(lambda: footprint(server).descriptors <= before.descriptors, "closed descriptors")
    after = footprint(server)
    assert after.mebibytes < before.mebibytes + 6
    assert after.threads <= before.threads + 8  # Thread pools fill up slowly.


def test_unloading_returns_the_memory(server):
    server.deploy("large", soaking.heavy(32), target="cpu", verify="off")
    loaded = footprint(server)

    assert server.http.post("/v2/repository/models/large/unload").status_code == 200

    assert footprint(server).mebibytes < loaded.mebibytes - 28


def test_rounds_of_load_and_unload_leave_memory_and_descriptors_flat(server):
    server.deploy("cycled", soaking.heavy(1), target="cpu")
    soaking.load_and_unload(server, "cycled", 5)
    before = footprint(server)

    soaking.load_and_unload(server, "cycled", 40)

    assert_flat(server, before)
    assert len(list((server.store / "models/cycled").iterdir())) == 3


def test_good_bad_and_abandoned_requests_leave_memory_and_descriptors_flat(server):
    soaking.deploy_for_mixture(server)
    descriptors = footprint(server).descriptors
    soaking.send_mixture(server, 400)
    before = footprint(server)._replace(descriptors=descriptors)

    sent = soaking.send_mixture(server, 2000, seed=1)

    assert len(sent) == len(soaking.KINDS)
    assert_flat(server, before)
    assert server.http.get("/api/v1/models/half").status_code == 404
