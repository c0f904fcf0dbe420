"""A store on a small disk that is really full: a tmpfs that only the test's own processes see."""

import itertools
import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.cases.small import dense, scaler
from tests.servers import TENSORGATE, Server, eventually

pytestmark = pytest.mark.slow
CPU = "--backend", "onnxruntime"
X = {"x": np.float32([[1, 2]])}


class SmallDisk:
    def __init__(self, folder, holder):
        self._folder, self._command = folder, folder / "tensorgate"
        self.store = Path(f"/proc/{holder}/root{folder}/store")
        enter = f"nsenter --target {holder} --user --mount --preserve-credentials"
        self._command.write_text(f'#!/bin/sh\nexec {enter} {shlex.quote(str(TENSORGATE))} "$@"\n')
        self._command.chmod(0o755)

    def server(self, *flags):
        return Server(self._folder, *flags, command=self._command)

    @contextmanager
    def full(self, *, blocks=None, files=None):
        """Leave room for only so many blocks, or so many files."""
        ballast = self.store / ".ballast"
        ballast.mkdir()
        room = os.statvfs(ballast)
        if files is None:
            (ballast / "large").write_bytes(bytes(max(room.f_bavail - blocks, 0) * room.f_bsize))
        for number in range(0 if files is None else room.f_favail - files):
            (ballast / str(number)).touch()
        try:
            yield
        finally:
            shutil.rmtree(ballast)


@pytest.fixture
def disk(tmp_path):
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("unshare and nsenter are needed to mount a small disk")
    (tmp_path / "store").mkdir()
    script = "mount -t tmpfs -o size=8m,nr_inodes=600 none store && echo mounted && read end"
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(["unshare", "-Urm", "sh", "-c", script], cwd=tmp_path, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs in a namespace of its own")
        yield SmallDisk(tmp_path, holder.pid)


def errors_of(server):
    return [entry for entry in server.logs() if entry["level"] == "error"]


@pytest.mark.parametrize("scarce", ["blocks", "files"])
def test_an_upload_gets_a_507_wherever_the_room_ends_and_succeeds_once_there_is_enough(
    disk, scarce
):
    model, weights = dense()
    with disk.server() as server:
        server.deploy("steady", scaler())
        refusals = []
        for room in itertools.count():
            with disk.full(**{scarce: room}):
                response = server.put("m", model)
                assert server.infer("steady", X)["y"].tolist() == [[2, 4]]
            if response.is_success:
                break
            assert response.status_code == 507, (room, response.text)
            assert "disk is full" in response.json()["error"]
            refusals.append(response.json().get("state"))

        assert set(refusals) == {None, "failed"}  # Both before and after the version was stored.
        assert response.json()["version"] == 1
        assert response.json()["blockers"] == []
        y = server.infer("m", {"x": np.eye(64, dtype=np.float32)})["y"]
        np.testing.assert_array_equal(y, weights)
        assert errors_of(server) == []


def test_on_a_full_disk_a_server_starts_and_serves_and_a_delete_makes_room(disk):
    with disk.server(*CPU) as server:
        server.deploy("steady", scaler())
        old = server.deploy("old", dense()[0])["sha256"]

    pin = {"url": "/api/v1/models/steady", "json": {"default_version": 1}}
    with disk.full(blocks=0):
        with disk.server(*CPU) as server:
            for refused in (
                server.put("new", scaler(3)),
                server.http.post("/api/v1/check", content=scaler().SerializeToString()),
                server.http.patch(**pin),
                server.http.post("/v2/repository/models/steady/unload"),
            ):
                assert refused.status_code == 507, refused.text
            assert server.infer("steady", X)["y"].tolist() == [[2, 4]]
            assert server.http.delete("/api/v1/models/old").status_code == 204
            assert errors_of(server) == []

        # Only now, as collecting a superseded report would have made room too early.
        with disk.server(*CPU, "--collect-after", 1) as server:
            eventually(lambda: not (disk.store / "blobs" / old).exists(), "the disk's return")
            assert server.http.patch(**pin).is_success
