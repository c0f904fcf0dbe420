"""Starts what an image and a manifest describe, as a process on loopback."""

import subprocess
import time
from pathlib import Path

import httpx
import numpy as np
import psutil

from tests.deployment.images import AS_USER, Config, give_to_user, under
from tests.grpc_calls import outputs_of, request, stub
from tests.servers import PATIENCE, Server


class Container(Server):
    """`image` is a built root, and `volumes` a folder that stands in for all that is mounted."""

    def __init__(self, image, launch, volumes, env=None):
        config = Config.of(launch.target)
        assert sorted(launch.writable) == ["/tmp", config.volume]
        for path in launch.writable:
            Path(under(volumes, path)).mkdir(parents=True, exist_ok=True)
        give_to_user(volumes)

        def place(text):
            return under(image if text.startswith("/opt") else volumes, text)

        self._config, self._launch = config, launch
        self._env = {name: place(value) for name, value in (config.env | launch.env).items()}
        # /tmp cannot be moved for a process, so it is told.
        self._env |= {"TMPDIR": place("/tmp")} | (env or {})
        command = [*(launch.entrypoint or config.entrypoint), *(launch.args or config.cmd)]
        command = self._on_loopback([place(word) for word in command])
        self.data = Path(place(config.volume))
        self._log = volumes / f"log-{time.monotonic_ns()}"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=place(config.workdir),
                env=self._env,
                **AS_USER,
            )

    def _on_loopback(self, command):
        """Check the address that it would listen on, and put a free loopback port in its place."""
        assert self._env["TENSORGATE_HOST"] == "0.0.0.0"
        assert not any(word.startswith("--host") for word in command)
        self._env["TENSORGATE_HOST"] = "127.0.0.1"
        if port := self._launch.grpc_port:
            command[command.index(f"--grpc-port={port}")] = "--grpc-port=0"
            self._serves_grpc = True
        if (flag := f"--port={self._launch.port}") in command:
            return ["--port=0" if word == flag else word for word in command]
        assert self._env["TENSORGATE_PORT"] == str(self._launch.port)
        self._env["TENSORGATE_PORT"] = "0"
        return command

    def __enter__(self):
        super().__enter__()
        self._env["TENSORGATE_PORT"] = self.url.rpartition(":")[2]
        return self

    def use_key(self, key):
        self.http.headers["Authorization"] = f"Bearer {key}"

    def probe_statuses(self):
        """The kubelet has no key."""
        urls = [self.url + path for path in self._launch.probes]
        return {httpx.get(url, trust_env=False, timeout=PATIENCE).status_code for url in urls}

    def passes_health_check(self):
        check = self._config.healthcheck
        return subprocess.run(check, env=self._env, capture_output=True, **AS_USER).returncode == 0

    def runs_as_root(self):
        return 0 in psutil.Process(self.process.pid).uids()

    def answer(self, name):
        """What a model that scales makes of [1, 2], which must be the same over gRPC."""
        x = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": [1, 2]}
        response = self.http.post(f"/v2/models/{name}/infer", json={"inputs": [x]})
        assert response.status_code == 200, response.text
        answer = response.json()["outputs"][0]["data"]
        if self._serves_grpc:
            key = [("authorization", self.http.headers.get("Authorization", ""))]
            with stub(self.grpc_address) as service:
                over_grpc = service.ModelInfer(
                    request(name, {"x": np.float32([[1, 2]])}), None, key
                )
            assert outputs_of(over_grpc)["y"].ravel().tolist() == answer
        return answer
