"""Programs from outside Python that tests run. `.ci/install-programs` installs them all."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.servers import PATIENCE

PROGRAMS = Path(__file__).parents[1] / ".cache" / "programs"


def require(name):
    """Return the path of a program, or skip the test that needs it."""
    search = os.pathsep.join([str(PROGRAMS / "bin"), os.environ.get("PATH", "")])
    if found := shutil.which(name, path=search):
        return Path(found)
    return missing(name)


def run(*command):
    """Return what it prints. It must succeed."""
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def missing(what):
    """Skip, except in CI, where a skip would hide that an install step is broken."""
    reason = f"{what} is not installed; `.ci/install-programs` installs it"
    if os.environ.get("TENSORGATE_TEST_STRICT"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
