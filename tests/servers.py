"""A real server, as its own process on a free loopback port."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import np_to_triton_dtype

TENSORGATE = Path(sys.executable).with_name("tensorgate")
PATIENCE = 300  # Seconds. It only keeps a hung test from hanging the run.


def eventually(condition, what="the condition"):
    """Return the first true result of a function that is called again and again."""
    start = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - start
        assert waited < PATIENCE, f"{what} never came true"
        time.sleep(min(0.02 + waited / 20, 0.15))  # Asking takes CPU from what is awaited.
    return result


def tensorgate(*arguments, command=TENSORGATE, env=None, cwd=None):
    return subprocess.run(
        [command, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        env={**os.environ, **(env or {})},
        cwd=cwd,
    )


def is_gone(process):
    """A zombie's other threads may still be ending, and until then its parent sees it running."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
    except psutil.NoSuchProcess:
        return True


def fork_servers_of(process):
    forks = _forks_of(process)
    return [each for each, parent in forks.items() if parent not in forks]


def workers_of(process):
    """The children that run steps. A small model's lasts a few hundredths of a second."""
    forks = _forks_of(process)
    return [each for each, parent in forks.items() if parent in forks]


def _runs_a_model(process):
    with suppress(psutil.Error):
        return "engines.backends.isolated_child" in process.cmdline()
    return False


def _forks_of(process):
    """Each fork server and each child of one, with its parent."""
    found = {}
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if "engines.sandbox.forkserver" in child.cmdline():
                found[child] = child.parent()
    return found


class Server:
    """Use it in a `with` block. Its store and its log are in `folder`."""

    _serves_grpc = False

    def __init__(self, folder, *flags, command=TENSORGATE, env=None):
        self.store, self._log = folder / "store", folder / f"log-{time.monotonic_ns()}"
        arguments = [command, "serve", "--port", "0", "--store", self.store, *map(str, flags)]
        self._serves_grpc = "--grpc-port" in flags
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                arguments,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=folder,
                env={**os.environ, **(env or {})},
            )

    def __enter__(self):
        try:
            banner = self.process.stdout.readline()
            assert "listening on" in banner, self._log.read_text()
            self.url = banner.split()[-1]
            if self._serves_grpc:
                self.grpc_address = self.process.stdout.readline().split()[-1]
            self.http = httpx.Client(base_url=self.url, timeout=PATIENCE, trust_env=False)
            eventually(lambda: self.http.get("/v2/health/ready").is_success, "readiness")
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def put(self, name, model, **options):
        """Upload a ModelProto or bytes, and by default wait."""
        content = model if isinstance(model, bytes) else model.SerializeToString()
        params = {"wait": True} | options
        return self.http.put(f"/api/v1/models/{name}", content=content, params=params)

    def deploy(self, name, model, **options):
        response = self.put(name, model, **options)
        assert response.status_code == 201, response.text
        return response.json()

    def record(self, name, version=1):
        return self.http.get(f"/api/v1/models/{name}/versions/{version}").json()

    def report(self, name, version=1):
        return self.http.get(f"/api/v1/models/{name}/versions/{version}/report").json()

    def infer(self, name, inputs, *, binary=True, version=""):
        """Ask with Triton's own client, and return the outputs by name."""
        tensors = []
        for key, array in inputs.items():
            array = np.asarray(array)
            tensors.append(triton.InferInput(key, array.shape, np_to_triton_dtype(array.dtype)))
            tensors[-1].set_data_from_numpy(array, binary_data=binary)
        with self.client() as client:
            names = [
                output["name"] for output in client.get_model_metadata(name, version)["outputs"]
            ]
            outputs = [triton.InferRequestedOutput(key, binary_data=binary) for key in names]
            result = client.infer(name, tensors, version, outputs)
        return {key: result.as_numpy(key) for key in names}

    def client(self):
        return triton.InferenceServerClient(
            self.url.removeprefix("http://"), network_timeout=PATIENCE
        )

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(values) if values else None

    @contextmanager
    def frozen(self):
        """What is sent meanwhile arrives all at once."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def logs(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]

    def family(self):
        """The serving process, and those that run models for it."""
        own = psutil.Process(self.process.pid)
        return [own, *(child for child in own.children() if _runs_a_model(child))]

    def cpu_seconds(self):
        return sum(each.cpu_times().user for each in self.family())

    def resident_mib(self):
        return sum(each.memory_info().rss for each in self.family()) / 2**20

    def children(self):
        return workers_of(self.process)
