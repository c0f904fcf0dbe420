"""The README's commands, read out of it and run as a reader would.

The environment that runs the tests stands in for the one that `make` would set up, and the test's
own server for port 8000. Installing is left to test_packaging.py and the tests of the images.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from tests.cases.graphs import proto
from tests.servers import PATIENCE, Server

ROOT = Path(__file__).parents[1]
_INSTALLS = "git", "cd", "pip", "docker"
# Without -f, curl counts an error from the server as a success.
_PRELUDE = 'set -eo pipefail\ncurl() { command curl -fsS "$@"; }\n'


def commands():
    """Each command of the shell blocks. One goes on over lines while a quote is open."""
    tokens = MarkdownIt().parse((ROOT / "README.md").read_text(encoding="utf-8"))
    text, pending = "".join(token.content for token in tokens if token.info == "sh"), ""
    for line in text.replace("\\\n", "").splitlines(keepends=True):
        pending += line
        try:
            words = shlex.split(pending, comments=True)
        except ValueError:
            continue
        if words:
            yield words, pending
        pending = ""
    assert not pending, "A quote is never closed."


def recipe(words):
    """What that call of make would run, word by word, once the environment is there."""
    env = {name: value for name, value in os.environ.items() if name == "PATH"}
    lines = subprocess.check_output([*words, "--dry-run"], cwd=ROOT, env=env, text=True)
    return shlex.split(lines.splitlines()[-1])


def small_cnn():
    return proto(
        "(float[1, 3, 8, 8] image) => (float[1, 4, 6, 6] y) { c = Conv(image, w) y = Relu(c) }",
        w=np.random.default_rng(0).standard_normal((4, 3, 3, 3), np.float32),
    )


@pytest.mark.rtx
@pytest.mark.slow
def test_the_readmes_commands_work_in_order(tmp_path):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / "model.onnx").write_bytes(small_cnn().SerializeToString())
    recipes = {words[1]: recipe(words) for words, _ in commands() if words[0] == "make"}
    program, serve, *flags = recipes["run"]
    script = "".join(text for words, text in commands() if words[0] not in ("make", *_INSTALLS))
    assert (serve, recipes["test"][0]) == ("serve", ".venv/bin/pytest")

    with Server(tmp_path, *flags, command=tmp_path / program) as server:
        script = re.sub(
            r"(localhost|127\.0\.0\.1):8000", server.url.removeprefix("http://"), script
        )
        result = subprocess.run(
            ["bash", "-c", _PRELUDE + script],
            cwd=tmp_path,
            env=os.environ | {"TENSORGATE_URL": server.url, "no_proxy": "*"},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        models = server.http.get("/api/v1/models").json()["models"]

    assert result.returncode == 0, result.stdout + result.stderr
    scores = re.search(r'"direction".*?"data": ?\[([^,]+),', result.stdout)
    assert float(scores[1]) > 0.95
    assert "model.onnx: supported by" in result.stdout
    assert [model["versions"][-1]["state"] for model in models] == ["ready", "ready"]
