import pytest

from tests.servers import Server
from tests.service.frontends.http.fuzzing import Fuzzer

# With no TensorRT there is no plan to download.
NEVER_SUCCEEDS = {"GET /api/v1/models/{name}/versions/{version}/plan"}


@pytest.mark.slow
def test_no_generated_request_gets_a_server_error_and_every_route_is_reached(tmp_path):
    with Server(tmp_path, "--backend", "onnxruntime") as server:
        fuzzer = Fuzzer(server)
        for operation in fuzzer.operations():
            fuzzer.run(operation, examples=15)

    unreached = {label for label, statuses in fuzzer.statuses.items() if min(statuses) >= 300}
    assert unreached == NEVER_SUCCEEDS
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []
