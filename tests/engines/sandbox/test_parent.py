import asyncio

import psutil
import pytest

from engines.errors import UnreadableModel
from engines.records.files import ModelFiles
from engines.records.submission import Submission
from engines.sandbox.parent import LimitExceeded, Limits, Sandbox
from engines.sandbox.steps import Admit, Admitted
from tests.cases.small import scaler
from tests.servers import workers_of


def admit(folder, *contents, seconds=300, memory_bytes=2**34):
    """Return what came of each file, all given to one sandbox."""

    async def run():
        results = []
        async with Sandbox(folder, Limits(seconds=seconds, memory_bytes=memory_bytes)) as sandbox:
            for content in contents:
                (folder / "model").write_bytes(content)
                submission = Submission(files=ModelFiles(folder / "model"))
                step = sandbox.run(Admit(submission=submission))
                results += await asyncio.gather(step, return_exceptions=True)
        return results

    results = asyncio.run(run())
    assert workers_of(psutil.Process()) == []
    return results


def test_an_error_keeps_its_kind_and_the_worker_goes_on(tmp_path):
    error, result = admit(tmp_path, b"", scaler().SerializeToString())

    assert type(error) is UnreadableModel
    assert str(error) == "Expected an ONNX model, but got 0 bytes."
    assert result == Admitted()


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"seconds": 1e-6}, "took longer than the limit of 1e-06 s (--build-timeout)."),
        (
            {"memory_bytes": 2**20},
            "needed more than the limit of 1 MiB of memory (--build-memory).",
        ),
    ],
)
def test_a_child_past_a_limit_is_ended_and_the_limit_named(tmp_path, limit, message):
    (error,) = admit(tmp_path, scaler().SerializeToString(), **limit)

    assert type(error) is LimitExceeded
    assert str(error) == f"Reading the model {message}"
