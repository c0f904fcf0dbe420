import json
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.doubles.control import H100, ORIN, RTX_4090, Double
from tests.servers import tensorgate

pytestmark = pytest.mark.rtx


def able(result):
    abilities = json.loads(result.stdout)["abilities"]
    return {name for name in ("build", "serve_on_gpu", "dla") if abilities[name]["able"]}


def test_with_no_gpu_rtx_builds_and_the_cpu_serves():
    result = tensorgate("doctor", env={"CUDA_VISIBLE_DEVICES": ""})

    assert (result.returncode, result.stderr) == (0, "")
    assert "yes  Serve on the CPU   With ONNX Runtime" in result.stdout
    assert "yes  Build plans        For tensorrt-rtx." in result.stdout
    assert "no   Serve on a GPU     No GPU was found" in result.stdout


@pytest.mark.parametrize(
    ("hardware", "target", "abilities"),
    [
        (RTX_4090, "tensorrt-rtx", {"build", "serve_on_gpu"}),
        (H100, "tensorrt-11", {"build", "serve_on_gpu"}),
        (ORIN, "orin-10", {"build", "serve_on_gpu", "dla"}),
    ],
)
def test_a_gpu_that_can_be_used_is_a_yes(tmp_path, hardware, target, abilities):
    result = tensorgate("doctor", "--json", env=Double.create(tmp_path, hardware).environment())

    assert (result.returncode, able(result)) == (0, abilities)
    assert json.loads(result.stdout)["tensorrt"]["target"] == target


def test_a_gpu_that_the_installed_tensorrt_cannot_use_is_a_no_with_the_remedy(tmp_path):
    with_rtx = Double.create(tmp_path, replace(H100, version=None))

    result = tensorgate("doctor", env=with_rtx.environment())

    assert result.returncode == 1
    assert "NVIDIA H100, compute capability 9.0, 24 GiB; not usable" in result.stdout
    assert 'pip install ".[tensorrt]"' in result.stdout


def test_each_missing_extra_comes_with_its_command():
    hide = "import sys; sys.modules.update(dict.fromkeys(['tensorrt_rtx', 'cuda', 'boto3']))"
    script = f"{hide}; from service.cli.main import main; main(['doctor', '--json'])"

    abilities = json.loads(subprocess.check_output([sys.executable, "-c", script]))["abilities"]

    assert {name: each["install"] for name, each in abilities.items() if each["install"]} == {
        "build": 'pip install ".[rtx]"',
        "serve_on_gpu": 'pip install ".[tensorrt]"',
        "s3": 'pip install ".[s3]"',
    }
