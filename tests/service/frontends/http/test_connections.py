"""The HTTP around an inference request, and the queue as a client meets it."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import psutil
import pytest

from service.frontends.http.fast.body import Body
from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.servers import TENSORGATE, Server, eventually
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


def binary(path, name, datatype, shape, block, **headers):
    tensor = {"name": name, "datatype": datatype, "shape": shape}
    tensor["parameters"] = {"binary_data_size": len(block)}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    sizes = {"Content_Length": len(text) + len(block), "Inference_Header_Content_Length": len(text)}
    return head("POST", path, **sizes, **headers) + text + block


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


def test_offers_in_a_long_pipeline_keep_their_order(server):
    offer = {"Connection": "Upgrade", "Upgrade": "h2c", "Padding": "a" * 2000}
    index = post("/v2/repository/index", {}, **offer)
    requests = b"".join(index + post(DOUBLE, pair(i), **offer) for i in range(300))
    with Wire(server) as wire, ThreadPoolExecutor(1) as pool:
        pool.submit(wire.send, requests)
        for i in range(300):
            assert (wire.read().status, wire.read().data) == (200, [2 * i] * 2)


@pytest.mark.parametrize("headers", [{}, {"Connection": "Upgrade", "Upgrade": "h2c"}])
def test_http_1_0_gets_its_answer_and_then_the_end(server, headers):
    with Wire(server, post(DOUBLE, pair(1), **headers).replace(b"/1.1", b"/1.0")) as wire:
        answer = wire.read()
        assert (answer.data, answer.headers["Connection"]) == ([2, 2], "close")
        assert wire.is_closed()


def test_a_headers_value_may_end_in_a_space(server):
    length = f"{len(json.dumps(pair(1)))} "
    with Wire(server, post(DOUBLE, pair(1), Inference_Header_Content_Length=length)) as wire:
        assert wire.read().data == [2, 2]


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
        head("GET", "http://localhost"),
        head("POST", DOUBLE, Content_Length=-1),
        head("POST", DOUBLE, Content_Length=5, Transfer_Encoding="chunked"),
        head("POST", DOUBLE, Transfer_Encoding="chunked") + b"no size\r\n",
        head("PUT", "/api/v1/models/m", Transfer_Encoding="chunked") + b"no size\r\n",
    ],
)
@pytest.mark.parametrize("before", [0, 2])
def test_broken_http_gets_an_error_in_json_after_the_answers_before(server, request_bytes, before):
    good = head("GET", "/v2") + post(DOUBLE, pair(1))
    with Wire(server, good * before + request_bytes) as wire:
        for _ in range(before):
            assert (wire.read().status, wire.read().data) == (200, [2, 2])
        assert "not valid HTTP" in wire.read().error
        assert wire.is_closed()


@pytest.mark.parametrize(
    "start", [b"GET / HTTP/1.1", head("POST", DOUBLE, Transfer_Encoding="chunked") + b"0"]
)
def test_headers_or_trailers_without_end_are_cut_off(server, start):
    with Wire(server, start + b"\r\n") as wire, pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(300):
            wire.send(b"Cookie: %b\r\n" % (b"a" * 100_000))


def test_requests_that_fail_to_decode_or_to_run_leave_no_memory_behind(server):
    model = "(int64[n] i) => (float y) { picked = Gather(t, i) y = ReduceSum<keepdims=0>(picked) }"
    server.deploy("sum", proto(model, t=np.arange(100, dtype=np.float32)))
    path, block = "/v2/models/sum/infer", b"\1" * (8 << 20)
    unreadable = head("POST", path, Content_Length=len(block)) + block
    unrunnable = binary(path, "i", "INT64", [len(block) // 8], block)
    process = psutil.Process(server.process.pid)

    for request in unreadable, unrunnable:
        sizes = []
        with Wire(server) as wire:
            for _ in range(16):
                wire.send(request)
                assert wire.read().status == 400
                sizes.append(process.memory_info().rss)
        assert max(sizes) - min(sizes) < 7 * len(block)


@pytest.mark.slow
def test_many_binary_strings_are_read_on_a_thread(tmp_path):
    with Server(tmp_path, "--backend", "onnxruntime") as server:
        server.deploy("size", proto("(string[n] s) => (int64 y) { y = Size(s) }"))
        process = psutil.Process(server.process.pid)
        before = {thread.id for thread in process.threads()}
        block = bytes(4 * 499_999) + b"\1\0\0\0\xff"  # Refused, once all of it has been read.
        with Wire(server, binary("/v2/models/size/infer", "s", "BYTES", [500_000], block)) as wire:
            assert "element 499,999" in wire.read().error

        assert any(thread.user_time for thread in process.threads() if thread.id not in before)


def test_clients_that_leave_at_any_stage_give_back_their_places(server):
    server.deploy("left", scaler())
    path, rows = "/v2/models/left/infer", 40_000
    tensor = {"name": "x", "datatype": "FP32", "shape": [rows, 2], "data": [1.5] * 2 * rows}
    kinds = [post(path, pair(1)), post(path, {"inputs": [tensor]}), head("GET", "/v2")]
    kinds.append(binary(path, "x", "FP32", [rows, 2], bytes(8 * rows)))
    chance = random.Random(0)
    for _ in range(150):
        sent = b"".join(chance.choices(kinds, k=chance.randint(1, 3)))
        with Wire(server, sent[: chance.choice([len(sent), chance.randrange(len(sent))])]):
            pass

    eventually(lambda: server.http.post(path, json=pair(1)).is_success)
    assert server.http.post("/v2/repository/models/left/unload").is_success  # It waits for them.
    assert not [entry for entry in server.logs() if entry["level"] == "error"]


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
    with Wire(server) as wire, ThreadPoolExecutor(1) as pool:
        sending = pool.submit(wire.send, binary(DOUBLE, "x", "FP32", x.shape, x.tobytes()) * 3)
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


@pytest.mark.slow
def test_a_body_is_left_unread_until_its_turn(tmp_path):
    with Server(tmp_path, "--backend", "onnxruntime", "--run-timeout", 5) as server:
        server.deploy("count", proto(COUNTER), verify="off")
        # Reading the first body resumes the connection, and the run holds up the third request.
        ahead = post("/v2/repository/index", {}) + count_to(1 << 60)
        with Wire(server, ahead + head("POST", COUNT, Content_Length=100 << 20)) as wire:
            wire.socket.settimeout(2)
            with pytest.raises(TimeoutError):  # noqa: PT012
                for _ in range(100):
                    wire.send(bytes(1 << 20))


@pytest.mark.slow
def test_idle_connections_cannot_use_up_the_descriptors(tmp_path):
    limited = tmp_path / "limited"
    limited.write_text(f'#!/bin/sh\nulimit -Sn 128; ulimit -Hn 256; exec {TENSORGATE} "$@"\n')
    limited.chmod(0o755)
    with (
        Server(tmp_path, "--backend", "onnxruntime", command=limited) as server,
        ExitStack() as idle,
    ):
        assert server.metric("process_max_fds") == 256
        for n in range(400):
            idle.enter_context(Wire(server, b"GET /v2 HT" if n % 2 else b""))

        with Wire(server, head("GET", "/v2/health/live")) as wire:
            assert wire.read().status == 200
        server.deploy("double", scaler())
        with Wire(server, post(DOUBLE, pair(2))) as wire:
            assert wire.read().data == [4, 4]

        for _ in range(300):
            stalled = b"PATCH /api/v1/models/double HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"
            idle.enter_context(Wire(server, stalled))

        def is_let_in():
            with suppress(OSError), Wire(server, post(DOUBLE, pair(2))) as wire:
                return wire.read().status == 200

        eventually(is_let_in)


def test_small_models_keep_no_threads(server):
    before = psutil.Process(server.process.pid).num_threads()
    for n in range(8):
        server.deploy(f"small{n}", scaler())
        server.http.post(f"/v2/models/small{n}/infer", json=pair(1)).raise_for_status()

    assert psutil.Process(server.process.pid).num_threads() < before + 8
