"""The HTTP around an inference request, and the queue as a client meets it."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from service.api.fast.body import Body
from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.servers import Server, eventually
from tests.wire import Wire, head, post

DOUBLE, COUNT = "/v2/models/double/infer", "/v2/models/count/infer"
COUNTER = """(int64 n) => (float y) <float zero = {0}, float one = {1}, bool yes = {1}> {
    y = Loop(n, yes, zero) <body = step (int64 i, bool go, float a) => (bool on, float b) {
        on = Identity(go)
        b = Add(a, one)
    }>
}"""


def pair(value):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [value] * 2}]}


def count_to(n, **parameters):
    tensor = {"name": "n", "datatype": "INT64", "shape": [], "data": [n]}
    return post(COUNT, {"inputs": [tensor], "parameters": parameters})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = "--body-timeout", 3, "--upload-timeout", 3, "--max-request", 16, "--max-queue", 40
    with Server(tmp_path_factory.mktemp("wire"), "--backend", "onnxruntime", *limits) as server:
        server.deploy("double", scaler())
        yield server


def test_pipelined_requests_of_both_kinds_are_answered_in_order(server):
    live, absent = head("GET", "/v2/health/live"), post("/v2/models/absent/infer", pair(0))
    requests = [post(DOUBLE, pair(1)), live, absent, post(DOUBLE, pair(2)), post(DOUBLE, pair(3))]
    with Wire(server, b"".join(requests) * 200) as wire:
        for _ in range(200):
            one, health, missing, two, three = (wire.read() for _ in requests)
            assert (one.data, two.data, three.data) == ([2, 2], [4, 4], [6, 6])
            assert (health.body, missing.status) == (b'{"live":true}', 404)


def test_a_request_may_come_byte_by_byte_or_in_chunks(server):
    body = json.dumps(pair(1)).encode()
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body) + b"0\r\n\r\n"
    with Wire(server) as wire:
        for byte in post(DOUBLE, pair(1)):
            wire.send(bytes([byte]))
        wire.send(head("POST", DOUBLE, Transfer_Encoding="chunked") + chunks)

        assert wire.read().data == wire.read().data == [2, 2]


@pytest.mark.parametrize("path", [f"{DOUBLE}?trace=1", "/v2/models/%64ouble/versions/1/infer"])
def test_a_route_may_have_a_query_or_escapes(server, path):
    with Wire(server, post(path, pair(1))) as wire:
        assert wire.read().data == [2, 2]


def test_an_offer_of_http_2_is_declined_and_the_body_kept(server):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2_Settings": "AA"}
    with Wire(server, post(DOUBLE, pair(1), **offer) + head("GET", "/v2", **offer)) as wire:
        assert (wire.read().data, wire.read().status) == ([2, 2], 200)


def test_a_client_that_asks_first_is_told_to_go_on_or_why_not(server):
    body, asks = json.dumps(pair(1)).encode(), {"Expect": "100-continue"}
    with Wire(server, head("POST", DOUBLE, Content_Length=len(body), **asks)) as wire:
        assert wire.read().status == 100
        wire.send(body)
        assert wire.read().data == [2, 2]

        wire.send(head("POST", DOUBLE, Content_Length=1 << 40, **asks))
        assert "16 MiB (--max-request)" in wire.read().error
        assert wire.is_closed()


def test_a_refusal_reaches_a_client_that_sends_its_whole_body_first(server):
    request = head("POST", DOUBLE, Content_Length=17 << 20, Connection="close") + bytes(17 << 20)
    with Wire(server, request) as wire:
        assert wire.read().status == 413
        assert wire.is_closed()


def test_chunks_are_counted_as_they_arrive(server):
    chunks = (b"100000\r\n" + bytes(1 << 20) + b"\r\n") * 17
    with Wire(server, head("POST", DOUBLE, Transfer_Encoding="chunked") + chunks) as wire:
        assert wire.read().status == 413
        wire.send(b"0\r\n\r\n" + post(DOUBLE, pair(1)))
        assert wire.read().data == [2, 2]


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\x16\x03\x01 a TLS greeting",
        head("POST", DOUBLE, Content_Length=-1),
        head("POST", DOUBLE, Content_Length=5, Transfer_Encoding="chunked"),
        head("POST", DOUBLE, Transfer_Encoding="chunked") + b"no size\r\n",
    ],
)
def test_broken_http_gets_an_error_in_json(server, request_bytes):
    with Wire(server, request_bytes) as wire:
        assert "not valid HTTP" in wire.read().error
        assert wire.is_closed()


def test_headers_without_end_are_cut_off(server):
    with Wire(server, b"GET / HTTP/1.1\r\nCookie: ") as wire, pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(1000):
            wire.send(b"a" * 100_000)


@pytest.mark.slow
def test_a_request_that_stalls_is_told_which_limit_it_passed(server):
    stalled = [
        (b"POST /v2/mod", "--body-timeout"),
        (post(DOUBLE, pair(1))[:-1], "--body-timeout"),
        (post("/v2/repository/index", {})[:-1], "--body-timeout"),
        (head("PUT", "/api/v1/models/m", Content_Length=9), "--upload-timeout"),
    ]
    with ExitStack() as stack:
        wires = [(stack.enter_context(Wire(server, sent)), flag) for sent, flag in stalled]
        idle = stack.enter_context(Wire(server))
        for wire, flag in wires:
            answer = wire.read()
            assert (answer.status, flag in answer.error, wire.is_closed()) == (408, True, True)
        idle.send(post(DOUBLE, pair(1)))
        assert idle.read().data == [2, 2]


def test_large_answers_wait_for_a_client_that_reads_late(server):
    x = np.arange(2 << 20, dtype=np.float32).reshape(-1, 2)
    tensor = {"name": "x", "datatype": "FP32", "shape": x.shape}
    tensor["parameters"] = {"binary_data_size": x.nbytes}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    sizes = {"Content_Length": len(text) + x.nbytes, "Inference_Header_Content_Length": len(text)}
    with Wire(server) as wire, ThreadPoolExecutor(1) as pool:
        sending = pool.submit(wire.send, (head("POST", DOUBLE, **sizes) + text + x.tobytes()) * 3)
        for _ in range(3):
            assert wire.read().body.endswith((2 * x).tobytes())
        sending.result()


@pytest.mark.parametrize("json_length", [1, 37, 64, 101])
def test_binary_tensors_that_arrive_in_pieces_land_aligned(json_length):
    content, body = bytes(range(200)), Body(200, b"%d" % json_length)
    body.add(content[:50])
    body.add(content[50:])

    assert body.content == content
    assert np.frombuffer(body.content, np.uint8, offset=json_length).ctypes.data % 64 == 0


def test_concurrent_requests_are_batched_and_bad_ones_fail_alone(server):
    table = np.arange(100, dtype=np.float32)
    server.deploy("lookup", proto("(int64[n] i) => (float[n] y) { y = Gather(t, i) }", t=table))

    def look_up(i):
        tensor = {"name": "i", "datatype": "INT64", "shape": [1], "data": [i]}
        return post("/v2/models/lookup/infer", {"inputs": [tensor]})

    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(server)) for _ in range(32)]
        for first in [0, 75] * 10:
            with server.frozen():
                for i, wire in enumerate(wires, first):
                    wire.send(look_up(i))
            for i, wire in enumerate(wires, first):
                answer = wire.read()
                assert answer.data == [i] if i < 100 else f"idx={i}" in answer.error

    rows = server.metric("tensorgate_batch_size_sum", model="lookup")
    assert server.metric("tensorgate_batch_size_count", model="lookup") < rows == 10 * (32 + 25)


@pytest.mark.slow
def test_a_busy_model_bounds_its_queue_and_holds_up_nothing_else(tmp_path):
    flags = "--backend", "onnxruntime", "--max-queue", 3, "--run-timeout", 6
    with Server(tmp_path, *flags) as server, ExitStack() as stack:
        server.deploy("double", scaler())
        server.deploy("count", proto(COUNTER), verify="off")

        def waiting():
            return server.metric("tensorgate_queue_length", model="count")

        busy = stack.enter_context(Wire(server, count_to(1 << 60)))
        assert server.http.post(DOUBLE, json=pair(1)).is_success
        with Wire(server, count_to(1, timeout=1000)) as hasty:
            assert "timeout expired" in hasty.read().error
        patient = stack.enter_context(Wire(server, count_to(5)))
        with Wire(server, count_to(1 << 60)):
            eventually(lambda: waiting() == 2)
            with Wire(server, head("POST", COUNT, Content_Length=1000)) as refused:
                full = refused.read()
        eventually(lambda: waiting() < 2)

        assert (full.status, full.headers["Retry-After"]) == (503, "1")
        assert "3 requests (--max-queue)" in full.error
        assert (busy.read().status, patient.read().data) == (504, [5])
        assert server.metric("tensorgate_requests_abandoned_total", model="count") == 1
