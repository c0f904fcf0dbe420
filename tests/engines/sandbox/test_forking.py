import asyncio
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest

from engines.records.files import ModelFiles
from engines.records.submission import Submission
from engines.sandbox import forking
from engines.sandbox.parent import Crashed, Limits, Sandbox
from engines.sandbox.steps import Admit, Admitted
from tests.cases.small import scaler
from tests.servers import eventually, fork_servers_of, is_gone, workers_of

ME = psutil.Process()


@pytest.fixture
def step(tmp_path):
    (tmp_path / "model").write_bytes(scaler().SerializeToString())
    return Admit(submission=Submission(files=ModelFiles(tmp_path / "model")))


@asynccontextmanager
async def started(folder, step):
    """A sandbox that has done one step, and its child."""
    async with Sandbox(folder, Limits(seconds=300, memory_bytes=2**34)) as sandbox:
        assert await sandbox.run(step) == Admitted()
        yield sandbox, max(workers_of(ME), key=lambda child: (child.create_time(), child.pid))


def end_fork_server():
    for server in fork_servers_of(ME):
        server.kill()
        eventually(lambda: not server.is_running())  # noqa: B023


def test_each_worker_gets_its_own_child_of_one_clean_fork_server(tmp_path, step):
    async def run():
        (tmp_path / "other").mkdir()
        async with started(tmp_path, step), started(tmp_path / "other", step):
            (server,) = fork_servers_of(ME)
            children = workers_of(ME)

            assert {Path(child.cwd()) for child in children} == {
                tmp_path / "empty",
                tmp_path / "other" / "empty",
            }
            assert [child.num_fds() for child in children] == [4, 4]
            assert server.num_threads() == 1
            libraries = " ".join(Path(part.path).name for part in server.memory_maps())
            assert "onnxruntime" in libraries
            assert not any(name in libraries for name in ("libcuda", "tensorrt", "nvinfer"))

    asyncio.run(run())


def test_a_crash_is_reported_with_its_signal_and_spares_the_fork_server(tmp_path, step):
    async def run():
        async with started(tmp_path, step) as (sandbox, child):
            server = child.parent()
            child.send_signal(signal.SIGSEGV)

            with pytest.raises(Crashed, match=r"crashed its process \(Segmentation fault"):
                await sandbox.run(step)
            assert await sandbox.run(step) == Admitted()
            assert fork_servers_of(ME) == [server]

    asyncio.run(run())


def test_a_fork_server_that_is_killed_takes_its_children_and_is_replaced(tmp_path, step):
    async def run():
        async with started(tmp_path, step) as (sandbox, child):
            child.suspend()
            child.parent().kill()

            assert await sandbox.run(step) == Admitted()
            assert is_gone(child)

    asyncio.run(run())


def test_an_idle_fork_server_leaves_and_its_successor_has_no_keys(tmp_path, step, monkeypatch):
    end_fork_server()
    monkeypatch.setattr(forking, "IDLE_SECONDS", 0.05)
    secrets = "TENSORGATE_ADMIN_KEY", "TENSORGATE_INFER_KEY", "AWS_SECRET_ACCESS_KEY"
    for name in *secrets, "CUDA_VISIBLE_DEVICES":
        monkeypatch.setenv(name, "0")

    async def run():
        async with started(tmp_path, step) as (_, child):
            await asyncio.sleep(0.2)  # A child at work keeps it, for however long.
            return child.environ(), child.parent()

    for _ in range(2):
        environment, server = asyncio.run(run())
        eventually(lambda: not server.is_running(), "the fork server's end")  # noqa: B023

        assert "CUDA_VISIBLE_DEVICES" in environment
        assert environment.keys().isdisjoint(secrets)


def test_a_parent_that_is_killed_leaves_neither_fork_server_nor_child(tmp_path):
    script = """if True:
        import asyncio, pathlib, time
        from engines.sandbox.forking import fork
        async def main():
            child = await fork(pathlib.Path(), pathlib.Path("stderr"))
            print(flush=True)
            time.sleep(300)
        asyncio.run(main())
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=-1) as parent:
        parent.stdout.readline()
        (server,), (child,) = fork_servers_of(parent), workers_of(parent)
        child.suspend()
        parent.kill()

    eventually(lambda: is_gone(server) and is_gone(child), "the orphans' end")
