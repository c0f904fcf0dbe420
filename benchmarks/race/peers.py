"""A server on one core, and wrk on another."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.race.workloads import HEADER, Workload, encode, first_output
from tests.servers import TENSORGATE

SERVER_CORE, LOAD_CORE = 0, 1
_HERE = Path(__file__).parent
_TRITON = _HERE.parent.parent / ".cache/triton"
_TRITON_PACKAGES = "nvidia-pytriton==0.7.0", "numpy==1.26.4"
_BODIES = 8


@dataclass
class Load:
    good: int
    refused: int
    broken: int
    seconds: float
    p50_ms: float
    p99_ms: float

    @property
    def rate(self) -> float:
        return self.good / self.seconds


class Peer:
    def __init__(
        self, process: subprocess.Popen[bytes], port: int, grpc_port: int, folder: Path
    ) -> None:
        self.port, self._folder, self._process = port, folder, psutil.Process(process.pid)
        self.grpc_port, self.launched = grpc_port, time.perf_counter()
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False)

    def wait_until_ready(self) -> None:
        while self._process.status() != psutil.STATUS_ZOMBIE:
            with suppress(httpx.TransportError):
                if self.http.get("/v2/health/ready").is_success:
                    return
            time.sleep(0.01)
        raise RuntimeError((self._folder / "log").read_text())

    def check(self, workload: Workload, binary: bool, requests: int = 32) -> None:
        """Different inputs at once, so that a batcher that mixes up rows is caught."""

        def ask(seed: int) -> None:
            body, headers = encode(inputs := workload.inputs(seed), binary)
            answer = self.http.post(_route(workload), content=body, headers=headers)
            y = first_output(answer.raise_for_status().content, answer.headers.get(HEADER))
            np.testing.assert_allclose(y, workload.answer(inputs), 1e-3, 1e-3, strict=True)

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(ask, range(requests)))

    def load(self, workload: Workload, binary: bool, connections: int, seconds: int) -> Load:
        files = [self._folder / f"{workload.name}-{binary}-{seed}" for seed in range(_BODIES)]
        for seed, file in enumerate(files):
            if not file.exists():
                file.write_bytes(raw_request(workload, binary, seed))
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s"]
        command += ["-s", str(_HERE / "post.lua"), str(self.http.base_url), "--", *map(str, files)]
        return Load(**json.loads(subprocess.check_output(command).splitlines()[-1]))

    def wait_until_idle(self) -> None:
        """Until it has worked off the requests that wrk abandoned."""
        before = -1.0
        while (used := self.cpu_seconds()) - before > 0.015:
            before = used
            time.sleep(0.1)

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._family())

    def megabytes(self) -> float:
        return sum(process.memory_info().rss for process in self._family()) / 2**20

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    def _family(self) -> list[psutil.Process]:
        return [self._process, *self._process.children(recursive=True)]


def raw_request(workload: Workload, binary: bool, seed: int) -> bytes:
    body, headers = encode(workload.inputs(seed), binary)
    headers |= {"Host": "127.0.0.1", "Content-Length": str(len(body))}
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST {_route(workload)} HTTP/1.1\r\n{fields}\r\n".encode() + body


@contextmanager
def start(
    name: str, workloads: list[Workload], store: Path | None = None, *, grpc: bool = False
) -> Iterator[Peer]:
    """`tensorgate`, with its default settings, `triton` or `floor`, serving these models."""
    with (
        socket.create_server(("127.0.0.1", 0)) as free,
        socket.create_server(("127.0.0.1", 0)) as too,
    ):
        port, grpc_port = free.getsockname()[1], too.getsockname()[1]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if name == "tensorgate":
            command = [TENSORGATE, "serve", "--port", port, "--store", store or folder / "store"]
        else:
            python = _triton_python() if name == "triton" else sys.executable
            command = [python, _HERE / f"{name}.py", port, folder]
            for workload in workloads:
                (folder / f"{workload.name}.onnx").write_bytes(workload.model)
        if grpc:
            command.append(f"--grpc-port={grpc_port}")
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen(
                ["taskset", "-c", str(SERVER_CORE), *map(str, command)],
                env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            peer = Peer(process, port, grpc_port, folder)
            peer.wait_until_ready()
            for workload in workloads if name == "tensorgate" else []:
                url = f"/api/v1/models/{workload.name}?wait=true"
                peer.http.put(url, content=workload.model).raise_for_status()
            yield peer
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _route(workload: Workload) -> str:
    return f"/v2/models/{workload.name}/infer"


def _triton_python() -> Path:
    """An environment of its own, with our ONNX Runtime. It needs a Python with libpython."""
    from onnxruntime import __version__ as version

    uv, python = [sys.executable, "-m", "uv", "--quiet"], _TRITON / "bin/python"
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, _TRITON], check=True)
    packages = *_TRITON_PACKAGES, f"onnxruntime=={version}"
    install = "pip", "install", "--compile-bytecode", "--python", python
    subprocess.run([*uv, *install, *packages], check=True)
    return python
