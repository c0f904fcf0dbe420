"""How a server with gRPC starts, shares its port among workers, and stops."""

import queue
import socket
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2 as pb

from service.errors import CannotStart
from service.listening import reserve_for_grpc
from service.settings import Settings
from tests.cases.small import scaler
from tests.grpc_calls import FLAGS, channel, outputs_of, refused, request, stub
from tests.servers import PATIENCE, Server, eventually, tensorgate
from tests.service.frontends.grpc.relay import stalling
from tests.service.triton.repositories import ROW, as_bytes

pytestmark = pytest.mark.slow
LARGE = np.ones((1 << 16, 2), np.float32)


def port_of(server):
    return int(server.grpc_address.rpartition(":")[2])


def workers(server, status):
    """Those with a socket in this state on the port for gRPC."""
    return [
        child
        for child in psutil.Process(server.process.pid).children()
        if (port_of(server), status) in {(c.laddr.port, c.status) for c in child.net_connections()}
    ]


def test_without_the_extra_only_the_flag_is_refused(tmp_path):
    hide = "import sys; sys.modules.update(dict.fromkeys(['grpc', 'grpc_health', 'tritonclient']))"
    script = f"{hide}; import service.workers.process; from service.cli.main import main; main()"
    flags = "serve", "--port", "0", "--store", tmp_path, *map(str, FLAGS)

    result = subprocess.run([sys.executable, "-c", script, *flags], capture_output=True, text=True)

    assert result.returncode == 2
    assert '--grpc-port needs grpcio; install it by pip install ".[grpc]"' in result.stderr


@pytest.mark.parametrize("count", [1, 2])
def test_a_port_that_is_taken_is_not_shared_even_if_its_owner_would(tmp_path, count):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as owner:
        port = owner.getsockname()[1]
        flags = "--port", 0, "--grpc-port", port, "--workers", count, "--store", tmp_path

        result = tensorgate("serve", *flags)

    assert result.returncode == 2
    assert f"Cannot listen on 127.0.0.1:{port}: Address already in use" in result.stderr


def test_a_port_that_is_reserved_for_workers_is_taken_before_they_listen():
    def settings(port):
        return Settings.from_flags({"grpc_port": port, "workers": 2})

    with reserve_for_grpc(settings(0)) as address:
        again = reserve_for_grpc(settings(int(address.rpartition(":")[2])))
        with pytest.raises(CannotStart, match="Address already in use"), again:
            pass


def test_a_stalled_message_times_out_and_a_drain_finishes_the_calls_under_way(tmp_path):
    with Server(tmp_path, *FLAGS, "--body-timeout", 3) as server, ExitStack() as stack:

        def stall():
            relay = stack.enter_context(stalling(server, 1 << 18, pause=0.002))
            service = stack.enter_context(stub(relay.address))
            call = service.ModelInfer.future(request("m", {"x": LARGE}), PATIENCE)
            assert relay.has_stalled.wait(PATIENCE)
            return relay, call

        _, stalled = stall()
        server.deploy("m", scaler())
        messages = queue.Queue()
        stack.callback(messages.put, None)
        service = stack.enter_context(stub(server.grpc_address))
        stream = service.ModelStreamInfer(iter(messages.get, None))
        health = health_pb2_grpc.HealthStub(stack.enter_context(channel(server.grpc_address)))
        watch = health.Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        with refused("DEADLINE_EXCEEDED", r"over 3 s to arrive \(--body-timeout\)"):
            stalled.result()
        messages.put(request("m", {"x": ROW}))
        assert outputs_of(next(stream).infer_response)["y"].tolist() == [[2, 4]]
        relay, under_way = stall()
        service.ServerLive(pb.ServerLiveRequest())  # By its answer, the call before has been seen.

        server.process.terminate()

        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        relay.may_go_on.set()
        np.testing.assert_array_equal(outputs_of(under_way.result())["y"], 2 * LARGE)
        for idle in stream, watch:
            with refused("UNAVAILABLE", "shutting down"):
                next(idle)
        server.process.wait(PATIENCE)
    assert {entry["level"] for entry in server.logs()} == {"info"}
    assert server.logs()[-1]["event"] == "stopped"


def test_workers_share_the_port_their_models_and_their_counts_and_are_replaced(tmp_path):
    def reach_both():
        """A connection to each worker, and perhaps more."""
        found = []
        while len(workers(server, psutil.CONN_ESTABLISHED)) < 2 or not found:
            found.append(stack.enter_context(stub(server.grpc_address)))
            found[-1].ServerLive(pb.ServerLiveRequest())
        return found

    def factors(services):
        answers = [each.ModelInfer(request("m", {"x": ROW})) for each in services]
        return {outputs_of(answer)["y"][0, 0] for answer in answers}

    files = {"file:1/model.onnx": {"bytes_param": as_bytes(scaler(3))}}
    with Server(tmp_path, *FLAGS, "--workers", 2) as server, ExitStack() as stack:
        services = reach_both()
        load = pb.RepositoryModelLoadRequest(model_name="m", parameters=files)
        services[0].RepositoryModelLoad(load)
        assert factors(services) == {3}
        (counted,) = services[0].ModelStatistics(pb.ModelStatisticsRequest()).model_stats
        assert counted.inference_count == len(services)

        (dead := workers(server, psutil.CONN_LISTEN)[0]).kill()
        eventually(lambda: not dead.is_running())
        eventually(lambda: len(workers(server, psutil.CONN_LISTEN)) == 2)
        assert factors(reach_both()) == {3}
    assert server.process.returncode == 0
