"""Keys, limits, the queue, deadlines and cancellation over gRPC."""

import queue
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2 as pb

from tests.cases.graphs import proto
from tests.cases.small import counter, scaler
from tests.grpc_calls import FLAGS, channel, outputs_of, refused, request, stub
from tests.servers import PATIENCE, Server, eventually
from tests.service.frontends.grpc.relay import stalling
from tests.service.triton.repositories import ROW

ADMIN, INFER = ([("authorization", f"Bearer {key}")] for key in ("admin", "infer"))
KEYS = {"TENSORGATE_ADMIN_KEY": "admin", "TENSORGATE_INFER_KEY": "infer"}
LIMITS = "--max-request 8 --max-upload 1 --max-queue 3 --max-queue-size 16 --memory-budget 200"
FOR_EVER = {"steps": np.int64(10**12)}


def rows(mib):
    return request("m", {"x": np.zeros((mib << 17, 2), np.float32)})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *FLAGS, *LIMITS.split(), env=KEYS) as server:
        server.http.headers["Authorization"] = "Bearer admin"
        server.deploy("m", scaler())
        server.deploy("slow", counter())
        wide = "(float[n] x) => (float[2000000] y) { sum = ReduceSum(x) y = Expand(sum, size) }"
        server.deploy("wide", proto(wide, size=np.int64([2_000_000])))
        yield server
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


def count(server, code, model="slow"):
    return server.metric("tensorgate_requests_total", model=model, code=code) or 0


def abandoned(server):
    return server.metric("tensorgate_requests_abandoned_total", model="slow") or 0


def test_each_method_asks_for_the_key_of_its_http_route(server):
    def status(method, metadata):
        path = f"/inference.GRPCInferenceService/{method}"
        call = bare.stream_stream(path)(iter([b""]), metadata=metadata)
        try:
            list(call)
        except grpc.RpcError:
            assert call.details()
        name = call.code().name
        return name if name in ("UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED") else "in"

    wrong = [("authorization", "Bearer guess")]
    with channel(server.grpc_address) as bare:
        for method in pb.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name:
            expected = ["UNAUTHENTICATED", "UNAUTHENTICATED", "in", "in"]
            if method in ("ServerLive", "ServerReady"):
                expected = ["in"] * 4
            elif method.startswith("RepositoryModel"):
                expected[2] = "PERMISSION_DENIED"
            elif "SharedMemory" in method or "Setting" in method:
                expected = ["UNIMPLEMENTED"] * 4
            assert [status(method, each) for each in ([], wrong, INFER, ADMIN)] == expected, method
        assert health_pb2_grpc.HealthStub(bare).Check(health_pb2.HealthCheckRequest()).status == 1
    assert count(server, "401", model="") == 2


def test_a_call_with_no_key_is_refused_before_it_has_sent_a_message(server):
    held_back = queue.Queue()
    with channel(server.grpc_address) as bare, refused("UNAUTHENTICATED", "TENSORGATE_INFER_KEY"):
        bare.stream_unary("/inference.GRPCInferenceService/ModelInfer")(iter(held_back.get, None))
    held_back.put(None)


def test_a_request_or_a_load_over_its_limit_is_refused(server, service):
    def peak_mib():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) >> 10

    before, large = peak_mib(), rows(128)
    for compression in grpc.Compression.NoCompression, grpc.Compression.Gzip:
        with refused("RESOURCE_EXHAUSTED", "larger than max|too large|exceed"):
            service.ModelInfer(large, metadata=INFER, compression=compression)
    assert peak_mib() - before < 64

    files = {"file:1/model.onnx": {"bytes_param": bytes(2 << 20)}}
    with refused("RESOURCE_EXHAUSTED", "--max-upload"):
        load = pb.RepositoryModelLoadRequest(model_name="n", parameters=files)
        service.RepositoryModelLoad(load, metadata=ADMIN)


def test_the_queue_is_shared_with_http_and_cancelled_calls_leave_it(server, service):
    def send(inputs, **fields):
        return service.ModelInfer.future(request("slow", inputs, **fields), metadata=INFER)

    def waiting():
        return server.metric("tensorgate_queue_length", model="slow")

    before, calls = abandoned(server), [send(FOR_EVER), send(FOR_EVER)]
    eventually(lambda: waiting() == 1)
    with refused("UNAVAILABLE", "Request timeout expired after 0.01 s"):
        send(FOR_EVER, parameters={"timeout": {"int64_param": 10_000}}).result()
    calls.append(send(FOR_EVER))
    eventually(lambda: waiting() == 2)

    with refused("UNAVAILABLE", r"is full, with 3 requests \(--max-queue\)") as caught:
        send(FOR_EVER).result()
    assert ("grpc-retry-pushback-ms", "1000") in caught.value.trailing_metadata()
    assert server.http.post("/v2/models/slow/infer").status_code == 503
    assert count(server, "503") == 3

    for call in calls:
        call.cancel()
    eventually(lambda: abandoned(server) == before + 3)
    assert outputs_of(send({"steps": np.int64(3)}).result(PATIENCE))["total"] == 3


@pytest.mark.parametrize("streams", [False, True])
def test_a_deadline_stops_the_run(server, service, streams):
    before, message = abandoned(server), request("slow", FOR_EVER)

    with refused("DEADLINE_EXCEEDED", ""):
        if streams:
            next(service.ModelStreamInfer(iter([message] * 2), 1, INFER))
        else:
            service.ModelInfer(message, 1, INFER)

    eventually(lambda: abandoned(server) == before + 1 + streams)
    answer = service.ModelInfer(request("slow", {"steps": np.int64(3)}), PATIENCE, INFER)
    assert outputs_of(answer)["total"] == 3


def test_answers_that_are_not_read_count_in_the_budget_until_their_client_leaves(server):
    def unread():
        return server.metric("tensorgate_memory_used_bytes", use="answers")

    messages = [request("wide", {"x": np.float32([1])})] * 3
    with stub(server.grpc_address, **{"http2.bdp_probe": 0}) as service:
        call = service.ModelStreamInfer(iter(messages), metadata=INFER)
        eventually(lambda: unread() >= 2 * 8_000_000)
        call.cancel()
        eventually(lambda: unread() == 0)


@pytest.mark.parametrize(("values", "most_run"), [(1, 1), (20_000, 3)], ids=["small", "typed"])
def test_a_stream_does_not_fill_the_budget_with_answers_that_wait_for_their_turn(
    server, service, values, most_run
):
    """The request that they wait for might then find no room, and nor would any other client."""
    wide = request("wide", {"x": np.ones(values, np.float32)}, typed=True)
    before = count(server, "200", "wide")
    ahead = service.ModelInfer.future(request("slow", FOR_EVER), metadata=INFER)
    eventually(lambda: server.metric("tensorgate_memory_used_bytes", use="runs"))
    messages = [request("slow", {"steps": np.int64(3)}), *[wide] * 6]
    call = service.ModelStreamInfer(iter(messages), metadata=INFER)
    eventually(lambda: count(server, "200", "wide") > before)
    eventually(lambda: server.metric("tensorgate_queue_length", model="wide") == 0)
    have_run = count(server, "200", "wide") - before
    ahead.cancel()

    assert have_run <= most_run
    assert [each.infer_response.model_name for each in call] == ["slow", *["wide"] * 6]


def test_messages_that_are_arriving_cannot_take_all_memory(server):
    ended, message = queue.Queue(), rows(7)
    with ExitStack() as stack:
        calls = []
        while ended.empty():
            assert len(calls) < 60, "over 400 MiB are held"
            relay = stack.enter_context(stalling(server, 7 << 20))
            service = stack.enter_context(stub(relay.address))
            calls.append(service.ModelInfer.future(message, metadata=INFER))
            calls[-1].add_done_callback(ended.put)
            eventually(lambda relay=relay: relay.has_stalled.is_set() or not ended.empty())

        assert len(calls) > 20
        with refused("UNAVAILABLE", "arriving take more memory"):
            ended.get().result()
    with stub(server.grpc_address) as service:
        answer = service.ModelInfer(request("m", {"x": ROW}), metadata=INFER)
    assert outputs_of(answer)["y"].tolist() == [[2, 4]]
