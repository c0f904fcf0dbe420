import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.doubles.control import H100, H200, ORIN, RTX_4090, Double
from tests.servers import tensorgate

pytestmark = pytest.mark.rtx


def able(result):
    abilities = json.loads(result.stdout)["abilities"]
    return {name for name in ("build", "serve_on_gpu", "cuda", "dla") if abilities[name]["able"]}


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
        (H200, "tensorrt-rtx", {"build", "serve_on_gpu", "cuda"}),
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
    hidden = ["tensorrt_rtx", "cuda", "grpc", "boto3"]
    hide = f"import sys; sys.modules.update(dict.fromkeys({hidden}))"
    script = f"{hide}; from service.cli.main import main; main(['doctor', '--json'])"

    abilities = json.loads(subprocess.check_output([sys.executable, "-c", script]))["abilities"]

    assert {name: each["install"] for name, each in abilities.items() if each["install"]} == {
        "build": 'pip install ".[rtx]"',
        "serve_on_gpu": 'pip install ".[tensorrt]"',
        "grpc": 'pip install ".[grpc]"',
        "s3": 'pip install ".[s3]"',
    }


def test_a_module_that_the_cpu_package_has_overwritten_is_named_with_its_remedy(tmp_path):
    (info := tmp_path / "onnxruntime_gpu-1.32.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.32.0\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    result = tensorgate("doctor", "--json", env={"PYTHONPATH": path})

    detail = json.loads(result.stdout)["abilities"]["cuda"]["detail"]
    assert result.returncode == 1
    assert "--force-reinstall --no-deps onnxruntime-gpu==1.32.0" in detail


def test_the_cores_are_those_that_it_may_use():
    script = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    script += "from service.cli.main import main; main(['doctor', '--json'])"

    assert json.loads(subprocess.check_output([sys.executable, "-c", script]))["cores"] == 1


def backend_of(device):
    return next(word for word in ("TensorRT", "CUDA", "CPU") if word in device)


def self_test(gpu):
    """With no deadline, which a busy machine could miss."""
    script = "from service.cli.selftest import running; running.SECONDS = 280; "
    script += "from service.cli.main import main; main()"
    environment = gpu.environment() | {"TENSORGATE_ADMIN_KEY": "the user's own key"}
    result = tensorgate(
        "-c", script, "doctor", "--test", "--json", command=sys.executable, env=environment
    )
    tests = json.loads(result.stdout)["tests"]
    return result.returncode, {(backend_of(each["device"]), each["test"]): each for each in tests}


@pytest.mark.slow
def test_the_self_test_tries_each_device_and_fails_the_one_that_computes_wrongly(tmp_path):
    gpu = Double.create(tmp_path, RTX_4090)
    gpu.inject("wrong-numbers")

    status, tests = self_test(gpu)

    titles = "Dynamic shapes", "FP16", "Stages", "A bad request"
    passed = {key: each["passed"] for key, each in tests.items()}
    assert passed == {(d, title): d == "CPU" for d in ("TensorRT", "CPU") for title in titles}
    assert tests["TensorRT", "FP16"]["detail"].startswith("Verification failed")
    assert status == 1


@pytest.mark.slow
def test_the_self_test_passes_through_every_kind_of_stage(tmp_path):
    gpu = Double.create(tmp_path, replace(ORIN, cuda_provider=True))

    status, tests = self_test(gpu)

    assert (status, gpu.breaches()) == (0, []), tests
    assert len(tests) == 13
    assert "tensorrt on gpu, onnxruntime on gpu, tensorrt" in tests["TensorRT", "Stages"]["detail"]
