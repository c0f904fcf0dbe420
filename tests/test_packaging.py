"""The package works in an environment of its own. The tests of the images install its wheel."""

import sys

import numpy as np
import pytest

from tests.cases.small import dense
from tests.deployment.images import ROOT, uv
from tests.servers import Server


@pytest.mark.download
@pytest.mark.slow
@pytest.mark.rtx
def test_a_copy_installed_from_git_checks_builds_and_serves(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    environment, (model, weights) = tmp_path / "environment", dense()
    uv("venv", "--python", sys.executable, environment)
    pinned = "--constraint", ROOT / "constraints.txt"
    uv("pip", "install", "--python", environment, *pinned, f"tensorgate[rtx] @ git+{ROOT.as_uri()}")

    with Server(tmp_path, command=environment / "bin/tensorgate") as server:
        record = server.deploy("m", model)
        answer = server.infer("m", {"x": np.eye(64, dtype=np.float32)})

    assert (record["verdict"], record["engines"][0]["state"]) == ("supported", "built")
    assert record["verification"]["passed"] is True
    np.testing.assert_array_equal(answer["y"], weights)
