"""Starts a server for each device, and puts the trials to it as a client would."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx
import numpy as np

from engines.backends.host import Host
from engines.records.report import Record
from service.cli.output import counted
from service.cli.selftest.trials import ON_THE_DLA, TRIALS, Trial

SECONDS = 50  # For all trials, which leaves the command within a minute.
_START = "from service.cli.main import main; main()"


class Result(Record):
    device: str
    test: str
    passed: bool
    detail: str
    seconds: float


@dataclass(frozen=True)
class _Device:
    title: str
    flags: list[str]
    is_gpu: bool
    trials: list[Trial]


class _Failed(Exception):
    pass


def try_devices(hosts: Sequence[Host], deadline: float) -> list[Result]:
    """All at once, and in separate processes, so that a crash or a hang stops no other device."""
    devices = list({each.title: each for host in hosts for each in _devices(host)}.values())
    with ThreadPoolExecutor(len(devices)) as pool:
        found = pool.map(lambda device: _try_device(device, deadline), devices)
        return [result for results in found for result in results]


def _devices(host: Host) -> Iterator[_Device]:
    for name in host.usable:
        offer = host.offers[name]
        if offer.gpu:
            has_dla = host.machine.dla_cores and name == host.plan_backend
            flags = ["--backend", name, "--gpu", str(offer.gpu.index)]
            yield _Device(str(offer.title), flags, True, TRIALS + [ON_THE_DLA] * bool(has_dla))
        else:  # With no GPU, a TensorRT that builds all the same is tried along with the CPU.
            yield _Device(str(offer.title), ["--backend", name] * host.has_gpu, False, TRIALS)


def _try_device(device: _Device, deadline: float) -> list[Result]:
    with _server(device, deadline) as server, ThreadPoolExecutor(len(device.trials)) as pool:

        def attempt(trial: Trial) -> Result:
            started, passed = time.monotonic(), False
            try:
                detail, passed = _try(trial, device, server), True
            except _Failed as failure:
                detail = str(failure)
            except httpx.HTTPError:
                detail = server.why_gone()
            seconds = round(time.monotonic() - started, 1)
            return Result(
                device=device.title, test=trial.title, passed=passed, detail=detail, seconds=seconds
            )

        return list(pool.map(attempt, device.trials))


def _try(trial: Trial, device: _Device, server: "_Server") -> str:
    name, options = f"trial{device.trials.index(trial)}", trial.options | {"wait": "true"}
    if not device.is_gpu and "precision" in options:  # Or the CPU would serve it in FP32.
        options |= {"target": "cpu"}
    query = urlencode(options, doseq=True)
    _, record = server.ask("PUT", f"/api/v1/models/{name}?{query}", content=trial.model)
    if record.get("state") != "ready":
        raise _Failed(record.get("error"))
    if not record["verification"]["passed"]:
        raise _Failed(f"It was not verified. {record['verification'].get('reason')}")
    stages = [f"{stage['backend']} on {stage['device']}" for stage in record["stages"]]
    if device.is_gpu and record["device"] != "gpu":
        raise _Failed(f"It runs on the CPU. {record['stages'][0]['reason'] or ''}")
    worst = max(_error(trial, shape, name, server) for shape in trial.shapes)
    plans = sum(engine["state"] == "built" for engine in record["engines"])
    built = (
        f"; {counted(plans, 'plan')} built, not run"
        if plans and record["backend"] != "tensorrt"
        else ""
    )
    return f"error {worst:.0e}; {', '.join(stages)}{built}"


def _error(trial: Trial, shape: tuple[int, ...], name: str, server: "_Server") -> float:
    x = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    tensor = {"name": "x", "datatype": "FP32", "shape": shape, "data": x.ravel().tolist()}
    status, answer = server.ask("POST", f"/v2/models/{name}/infer", json={"inputs": [tensor]})
    wanted = trial.answer(x.astype(np.float64))
    if status != (expected := 400 if wanted is None else 200):
        raise _Failed(f"{list(shape)} got {status}, not {expected}. {answer.get('error', '')}")
    if wanted is None:
        return 0
    (output,) = answer["outputs"]
    if tuple(output["shape"]) != wanted.shape:
        raise _Failed(f"{list(shape)} gave the shape {output['shape']}, not {list(wanted.shape)}.")
    error = float(
        np.abs(np.array(output["data"], float) - wanted.ravel()).max() / np.abs(wanted).max()
    )
    if not error <= trial.tolerance:
        raise _Failed(f"{list(shape)} gave an error of {error:.0e}, above {trial.tolerance:.0e}.")
    return error


class _Server:
    def __init__(self, process: "subprocess.Popen[str]", log: Path, deadline: float) -> None:
        self._process, self._log, self._deadline = process, log, deadline
        assert process.stdout
        self._url = process.stdout.readline().rpartition(" ")[2].strip()
        self._http = httpx.Client(timeout=None, trust_env=False)

    def ask(self, method: str, path: str, **content: Any) -> tuple[int, Any]:
        if not self._url:
            raise _Failed(self.why_gone())
        response = self._http.request(method, self._url + path, **content)
        return response.status_code, response.json()

    def why_gone(self) -> str:
        status = self._process.wait()
        if time.monotonic() >= self._deadline:
            return f"It had not finished after {SECONDS} s."
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"The server ended with status {status}. {last_words[:300]}"


@contextmanager
def _server(device: _Device, deadline: float) -> Iterator[_Server]:
    """On loopback, with a store of its own, and with none of the user's settings or keys."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TENSORGATE_")}
    with tempfile.TemporaryDirectory(prefix="tensorgate-", ignore_cleanup_errors=True) as folder:
        flags = ["--port", "0", "--store", f"{folder}/store", "--max-builds", "4", *device.flags]
        with (log := Path(folder, "log")).open("wb") as errors:
            process = subprocess.Popen(
                [sys.executable, "-c", _START, "serve", *flags],
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                cwd=folder,
                env=environment,
            )
        limit = threading.Timer(deadline - time.monotonic(), process.kill)
        limit.start()
        with process:
            try:
                yield _Server(process, log, deadline)
            finally:
                limit.cancel()
                process.kill()
