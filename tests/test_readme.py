"""The commands of the README and of the guide, read out of them and run as a reader would.

The environment that runs the tests stands in for the one that `make` would set up, and the test's
own server for port 8000. Installing is left to test_packaging.py and the tests of the images.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from markdown_it import MarkdownIt

from tests.cases.adapted import plain
from tests.cases.graphs import proto
from tests.servers import PATIENCE, Server

ROOT = Path(__file__).parents[1]
_INSTALLS = "git", "cd", "pip", "docker"
# Without -f, curl counts an error from the server as a success.
_PRELUDE = 'set -eo pipefail\ncurl() { command curl -fsS "$@"; }\n'


def commands(page="README.md"):
    """Each command of the shell blocks. One goes on over lines while a quote is open."""
    tokens = MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8"))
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


def run(script, server, folder):
    script = re.sub(r"(localhost|127\.0\.0\.1):8000", server.url.removeprefix("http://"), script)
    result = subprocess.run(
        ["bash", "-c", _PRELUDE + script],
        cwd=folder,
        env=os.environ | {"TENSORGATE_URL": server.url, "no_proxy": "*"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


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
        printed = run(script, server, tmp_path)
        models = server.http.get("/api/v1/models").json()["models"]

    scores = re.search(r'"direction".*?"data": ?\[([^,]+),', printed)
    assert float(scores[1]) > 0.95
    assert "model.onnx: supported by" in printed
    assert [model["versions"][-1]["state"] for model in models] == ["ready", "ready"]


def stand_ins(folder):
    """A small classifier of colors, with ResNet-50's input and output."""
    rng = np.random.default_rng(0)
    model = proto(
        """(float[batch, 3, 224, 224] pixel_values) => (float[batch, 1000] logits) {
            c = Conv<strides = [8, 8]>(pixel_values, w)
            r = Relu(c)
            p = GlobalAveragePool(r)
            f = Flatten(p)
            logits = MatMul(f, classes)
        }""",
        w=rng.standard_normal((16, 3, 1, 1), np.float32),
        classes=rng.standard_normal((16, 1000), np.float32),
    )
    (folder / "resnet50.onnx").write_bytes(model.SerializeToString())
    (folder / "photos").mkdir()
    for index, color in enumerate(rng.integers(0, 256, (64, 3)).tolist()):
        (folder / f"photos/{index}.jpg").write_bytes(plain(tuple(color), "JPEG"))
    (folder / "cat.jpg").write_bytes(plain("orange", "JPEG"))


@pytest.mark.download
@pytest.mark.slow
def test_the_guide_ends_with_int8_behind_an_image_endpoint(tmp_path):
    """TENSORGATE_TEST_GUIDE may name a folder with the real files that the guide asks for."""
    try:
        config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    except OSError as error:
        pytest.skip(f"ResNet-50's files cannot be downloaded: {type(error).__name__}")
    if real := os.environ.get("TENSORGATE_TEST_GUIDE"):
        shutil.copytree(real, tmp_path, dirs_exist_ok=True)
    else:
        stand_ins(tmp_path)
    script = "".join(text for _, text in commands("docs/guide.md"))

    with Server(tmp_path) as server:
        printed = run(f"source {sys.prefix}/bin/activate\n{script}", server, tmp_path)
        model = server.http.get("/api/v1/models/resnet50").json()

    index, label = re.search(r'"data":\["[^:]+:(\d+):([^"]+)"', printed).groups()
    assert label == json.loads(config.read_bytes())["id2label"][index]
    assert not real or "cat" in label
    assert printed.count(f":{index}:") == 3
    assert [each["against"] for each in model["versions"][1]["accuracy"]] == ["float", "live"]
    assert (model["versions"][1]["options"]["precision"], model["default_version"]) == ("int8", 1)
