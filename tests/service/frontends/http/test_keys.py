"""Keys, and pages of other origins."""

import re

import pytest

from service.errors import Unauthorized
from service.frontends.keys import Keys
from tests.cases.small import scaler
from tests.servers import Server, tensorgate
from tests.wire import Wire, head

KEYS = {"TENSORGATE_ADMIN_KEY": "admin-secret", "TENSORGATE_INFER_KEY": "infer-secret"}
ADMIN, INFER = ({"Authorization": f"Bearer {key}"} for key in KEYS.values())
REQUEST = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}]}
OPEN = {"/v2/health/live", "/v2/health/ready", "/metrics"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("locked"), "--backend", "onnxruntime", env=KEYS) as server:
        model = scaler().SerializeToString()
        server.http.put("/api/v1/models/m?wait=true", content=model, headers=ADMIN)
        yield server


def routes(server):
    for path, operations in server.http.get("/openapi.json").json()["paths"].items():
        for method in operations:
            yield method.upper(), re.sub("{.*?}", "9", path)


def test_every_route_but_health_and_metrics_needs_a_key(locked):
    for method, path in routes(locked):
        for headers in {}, {"Authorization": "Bearer wrong"}, {"Authorization": "admin-secret"}:
            status = locked.http.request(method, path, headers=headers).status_code
            assert status == (200 if path in OPEN else 401), (method, path)


def test_the_inference_key_changes_nothing_and_the_admin_key_opens_all(locked):
    for method, path in routes(locked):
        as_admin, as_caller = (
            locked.http.request(method, path, headers=key).status_code for key in (ADMIN, INFER)
        )
        assert as_admin not in (401, 403), (method, path)
        if path.startswith("/api/") or path.endswith("load"):
            assert as_caller == 403, (method, path)
        elif method == "GET" or path.endswith(("/infer", "/index")):
            assert as_caller == as_admin, (method, path)


@pytest.mark.parametrize("key", [ADMIN, INFER])
def test_either_key_runs_a_model(locked, key):
    answer = locked.http.post("/v2/models/m/infer", json=REQUEST, headers=key)

    assert answer.json()["outputs"][0]["data"] == [2, 4]


@pytest.mark.parametrize(
    ("method", "path"), [("POST", "/v2/models/m/infer"), ("PUT", "/api/v1/models/m")]
)
def test_the_key_is_checked_before_the_body_is_read(locked, method, path):
    with Wire(locked, head(method, path, Content_Length=1000)) as wire:
        answer = wire.read()

    assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET /api/v1/models HTTP/1.1\r\nHost: x/metrics?\r\n\r\n",
        head("GET", "http://x/api/v1/models"),
        head("GET", "/console/../api/v1/models"),
        head("GET", "/v2/health/%2e%2e/%2e%2e/api/v1/models"),
        head("GET", "/%61pi/v1/models"),
    ],
)
def test_no_spelling_of_a_route_gets_past_the_key(locked, request_bytes):
    with Wire(locked, request_bytes) as wire:
        assert wire.read().status in (401, 404)


def test_a_trailer_is_no_header(locked):
    trailer = b"0\r\nAuthorization: Bearer admin-secret\r\n\r\n"
    with Wire(locked, head("GET", "/api/v1/models", Transfer_Encoding="chunked") + trailer) as wire:
        assert wire.read().status == 401


def test_keys_never_reach_the_log_or_the_description(locked):
    assert (
        "secret" not in str(locked.logs()) + locked.http.get("/api/v1/system", headers=ADMIN).text
    )


def test_a_lone_admin_key_leaves_inference_open_and_a_lone_inference_key_guards_all():
    Keys("a", "").check_inference(None)
    Keys("", "i").check_admin(b"bearer i")
    with pytest.raises(Unauthorized):
        Keys("", "i").check_admin(None)


def test_off_loopback_the_server_does_not_start_without_an_admin_key(tmp_path):
    flags = "--host", "0.0.0.0", "--port", 0, "--store", tmp_path
    result = tensorgate("serve", *flags, env={"TENSORGATE_ADMIN_KEY": " "})

    assert result.returncode == 2
    assert "TENSORGATE_ADMIN_KEY" in result.stderr


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ],
)
def test_a_page_of_another_origin_changes_nothing(server, headers):
    changes = [(m, path) for m, path in routes(server) if m != "GET"]
    for method, path in changes:
        status = server.http.request(method, path, headers=headers).status_code
        assert (status == 403) != path.endswith(("/infer", "/index")), (method, path)


@pytest.mark.parametrize("host", ["rebound.example", "localhost.example:80", "192.0.2.1", "[x"])
def test_with_no_key_a_host_that_is_not_ours_gets_nothing(server, host):
    for method, path in routes(server):
        assert server.http.request(method, path, headers={"Host": host}).status_code == 403, path


@pytest.mark.parametrize("host", ["LOCALHOST:8000", "127.0.0.2", "[::1]:80", "app.localhost"])
def test_any_name_of_loopback_is_ours(server, host):
    assert server.http.get("/v2", headers={"Host": host}).status_code == 200


def test_the_servers_own_page_may(server):
    assert server.http.delete("/api/v1/models/9", headers={"Origin": server.url}).status_code == 404
