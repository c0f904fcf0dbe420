import pytest

from tests.servers import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It builds no plans, and takes small requests only."""
    flags = "--backend", "onnxruntime", "--max-request", 1
    with Server(tmp_path_factory.mktemp("server"), *flags) as server:
        yield server
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []
