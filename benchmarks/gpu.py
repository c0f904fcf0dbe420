"""Served latency and throughput on a GPU, beside those of the bare engine.

    python -m benchmarks.gpu [MODEL.onnx] [--precision fp16] [--dim batch:1:1:8] [--cuda-graphs]

It starts a server, uploads the model (by default a ResNet-50 with random weights), and sends it
binary requests in the profile's usual shapes. Then it stops the server, and runs the same plan on
the same inputs by calling the engine directly. Both include the copies to and from the GPU.
"""

import argparse
import http.client
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from engines.backends.tensorrt.machine import probe
from engines.datatypes import NUMPY_TYPES
from engines.records.report import Report
from tests.cases.resnet import resnet50
from tests.servers import Server

_HEADER_LENGTH = "Inference-Header-Content-Length"
_WARM_UP_CALLS = 5


def main():
    arguments = parse_arguments()
    machine = probe(arguments.gpu)
    if not machine.can_run:
        sys.exit(machine.advice)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), *server_flags(arguments)) as server,
    ):
        plan, report = upload(server, arguments)
        inputs, address = usual_inputs(report), server.url.removeprefix("http://")
        served = {
            clients: measure(lambda: http_caller(address, inputs), clients, arguments.seconds)
            for clients in arguments.clients
        }
        with http_caller(address, inputs) as call:
            answer = call()
    with closing(load(plan, report, machine, arguments)) as engine:
        names = [port.name for port in report.outputs]
        check_same(answer, engine.run(inputs, names))

        @contextmanager
        def direct_caller():
            yield lambda: engine.run(inputs, names)

        bare = {n: measure(direct_caller, n, arguments.seconds) for n in arguments.clients}
    print(f"{machine.device}, {machine.release.title}, {arguments.contexts} contexts")
    print(", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items()))
    print("\n| Clients | Path | Median, ms | 99th percentile, ms | Requests a second |")
    print("|---|---|---|---|---|")
    for clients in arguments.clients:
        for path, results in (("bare", bare), ("served", served)):
            print("| {} | {} | {:.3f} | {:.3f} | {:.1f} |".format(clients, path, *results[clients]))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", type=Path, help="one file, with no external data")
    parser.add_argument("--precision", default="model")
    parser.add_argument("--dim", action="append", default=[])
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--contexts", type=int, default=2)
    parser.add_argument("--gpu", type=int)
    parser.add_argument("--cuda-graphs", action="store_true")
    return parser.parse_args()


def server_flags(arguments):
    flags = ["--backend=tensorrt", f"--contexts={arguments.contexts}"]
    flags += ["--cuda-graphs"] * arguments.cuda_graphs
    return flags + [f"--gpu={arguments.gpu}"] * (arguments.gpu is not None)


def upload(server, arguments):
    if arguments.model:
        model, dims = arguments.model.read_bytes(), arguments.dim
    else:
        model, dims = resnet50(), arguments.dim or ["batch:1:1:8"]
    response = server.put("m", model, precision=arguments.precision, dim=dims)
    if not response.is_success:
        sys.exit(f"The upload failed: {response.json()['error']}")
    plan = server.http.get("/api/v1/models/m/versions/1/plan").raise_for_status().content
    return plan, Report.model_validate(server.report("m"))


def usual_inputs(report):
    """Random floats. Integers are ones, which are valid as indices and as masks."""
    rng, profile = np.random.default_rng(0), next(iter(report.profiles), {})
    inputs = {}
    for port in report.inputs:
        sizes, dtype = profile.get(port.name), NUMPY_TYPES[port.datatype]
        shape = sizes.opt if sizes else port.shape
        if sizes and sizes.values:
            inputs[port.name] = np.array(sizes.values.opt, dtype).reshape(shape)
        else:
            inputs[port.name] = np.asarray(
                np.ones(shape) if dtype.kind in "biu" else rng.random(shape), dtype
            )
    return inputs


@contextmanager
def http_caller(address, inputs):
    """A call gives the outputs' bytes. The request is encoded once, to keep the client cheap."""
    datatypes = {dtype: name for name, dtype in NUMPY_TYPES.items()}
    described = [
        {
            "name": name,
            "shape": array.shape,
            "datatype": datatypes[array.dtype],
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, array in inputs.items()
    ]
    head = json.dumps({"inputs": described, "parameters": {"binary_data_output": True}}).encode()
    body = b"".join([head, *(array.tobytes() for array in inputs.values())])
    with closing(http.client.HTTPConnection(address)) as connection:

        def call():
            connection.request("POST", "/v2/models/m/infer", body, {_HEADER_LENGTH: len(head)})
            response = connection.getresponse()
            content = response.read()
            if response.status != 200:
                sys.exit(f"A request got {response.status}: {content.decode(errors='replace')}")
            return content[int(response.getheader(_HEADER_LENGTH)) :]

        yield call


def load(plan, report, machine, arguments):
    from engines.backends.tensorrt.engine import TensorRTEngine

    return TensorRTEngine(
        plan,
        report.inputs,
        report.outputs,
        machine,
        profiles=report.profiles,
        contexts=arguments.contexts,
        cuda_graphs=arguments.cuda_graphs,
    )


def check_same(served, arrays):
    """Loosely, since RTX may change its kernels between two runs."""
    offset = 0
    for array in arrays:
        expected = array.astype(float).ravel()
        found = np.frombuffer(served, array.dtype, array.size, offset).astype(float)
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if not np.allclose(found, expected, rtol=0, atol=0.02 * scale, equal_nan=True):
            sys.exit("The server and the bare engine give different answers.")
        offset += array.nbytes


def measure(caller, clients, seconds):
    """Median and 99th percentile in ms, and calls a second, with each client calling in a loop."""

    def client(_):
        with caller() as call:
            for _ in range(_WARM_UP_CALLS):
                call()
            times = [time.perf_counter()]
            while times[-1] < times[0] + seconds:
                call()
                times.append(time.perf_counter())
        return np.diff(times)

    with ThreadPoolExecutor(clients) as pool:
        latencies = list(pool.map(client, range(clients)))
    rate = sum(len(each) / each.sum() for each in latencies)
    return *np.percentile(np.concatenate(latencies) * 1000, [50, 99]), rate


if __name__ == "__main__":
    main()
