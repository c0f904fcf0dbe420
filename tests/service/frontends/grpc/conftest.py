import pytest

from tests import grpc_calls
from tests.cases.small import scaler
from tests.servers import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It has the model `m`, which doubles."""
    with Server(tmp_path_factory.mktemp("server"), *grpc_calls.FLAGS) as server:
        server.deploy("m", scaler())
        yield server
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


@pytest.fixture(scope="module")
def service(server):
    with grpc_calls.stub(server.grpc_address) as service:
        yield service
