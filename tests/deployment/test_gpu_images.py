"""The `gpu` and `jetson` images and their manifests, with the double in place of a GPU.

The `gpu` image is built with TensorRT-RTX, which the double needs. Its files also stand in for
those of the `jetson` image, whose packages are for another processor and are only resolved. It has
the real onnxruntime-gpu, but not the gigabytes of NVIDIA's libraries that come with it.
"""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.cases.small import scaler
from tests.deployment import manifests
from tests.deployment.containers import Container
from tests.deployment.images import (
    ROOT,
    Builder,
    instructions_of,
    pins,
    reachable_folder,
    unpinned,
    uv,
)
from tests.deployment.manifests import KEYS
from tests.doubles.control import H100, ORIN, VARIABLE, Double

pytestmark = [pytest.mark.image, pytest.mark.download, pytest.mark.slow, pytest.mark.rtx]
ADMIN_KEY = KEYS["tensorgate-keys"]["admin"]
HARDWARE = {"gpu": (H100, "tensorrt-11"), "jetson": (ORIN, "orin-10")}
LIBRARIES = [pin.partition("==")[0] for pin in pins() if re.match("nvidia-(?!ml)", pin)]
PROBE = """
from engines.backends.cuda.provider import clash, probe
from engines.backends.machine import Gpu
gpu = Gpu(index=0, name="any", capability=(9, 0), memory_bytes=1 << 30, supported=False)
print(clash(), probe([gpu], None))
"""


@pytest.fixture(scope="module")
def image():
    with reachable_folder() as folder:
        # Compiling every module is most of a build, and the `cpu` image's tests have done it.
        variables = {"TENSORRT": "tensorrt-rtx", "UV_COMPILE_BYTECODE": "0"}
        (folder / "left-out").write_text("\n".join(LIBRARIES))
        # Relative to the build's /src, since absolute paths are moved below its root.
        variables["UV_EXCLUDE"] = "../../left-out"
        yield Builder(folder, **variables).build("gpu")


def plug(volumes, hardware):
    """The double is copied, so that the checkout's engines/ does not hide the image's."""
    copy = shutil.copytree(ROOT / "tests/doubles", volumes / "double/tests/doubles")
    gpu = Double.create(volumes / "double/gpu", hardware)
    return gpu, {VARIABLE: str(gpu.folder), "PYTHONPATH": f"{copy / 'site'}:{copy.parents[1]}"}


def assert_serves_on_the_gpu(image, launch, volumes, target):
    hardware, tensorrt = HARDWARE[target]
    gpu, env = plug(volumes, hardware)
    assert launch.target == target
    env["PYTHONPYCACHEPREFIX"] = str(image.parent / "bytecode")

    with Container(image, launch, volumes, env) as container:
        container.use_key(ADMIN_KEY)
        record = container.deploy("m", scaler())

        assert (record["backend"], record["engines"][0]["target"]) == ("tensorrt", tensorrt)
        assert container.answer("m") == [2, 4]
        assert container.passes_health_check()
    assert gpu.breaches() == []


@pytest.mark.parametrize("target", HARDWARE)
def test_compose_serves_on_the_gpu_with_the_key_that_it_is_given(image, volumes, target):
    launch = manifests.launch_of_compose(target, TENSORGATE_ADMIN_KEY=ADMIN_KEY)

    assert_serves_on_the_gpu(image, launch, volumes, target)


@pytest.mark.parametrize("target", HARDWARE)
def test_an_overlay_serves_on_the_gpu(image, volumes, target):
    assert_serves_on_the_gpu(image, manifests.launch_of_overlay(target), volumes, target)


def test_the_jetson_images_packages_are_pinned_and_have_wheels_for_jetpack_6():
    steps = " ".join(text for keyword, text in instructions_of("jetson-packages"))
    named = re.findall(r"[\w-]+==[\w.]+", steps)
    extras = re.findall(r"--extra \w+", steps)
    command = (
        f"pip compile pyproject.toml - {' '.join(extras)} --constraint constraints.txt "
        "--python-version 3.10 --python-platform aarch64-manylinux_2_35 --only-binary :all: "
        "--no-header --no-annotate"
    )

    resolved = uv(*command.split(), input="\n".join(named))

    assert set(resolved.split()) - pins() == set(named) - pins()
    assert any(pin.startswith("cuda-bindings==12.") for pin in named)


def test_every_package_in_the_image_is_pinned(image):
    assert unpinned(image) == set()


def python(environment, *arguments):
    """Run an environment's Python in the checkout, and return what it prints."""
    command = [environment / "bin/python", "-B", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_images_provider_names_what_it_lacks_and_is_no_gpu(image):
    printed = python(image / "opt/tensorgate", "-c", PROBE)

    assert printed.startswith("None gpu=None")
    assert re.search(r"These libraries do not load: .*libcudnn\.so\.9", printed)


def test_the_real_provider_keeps_the_contract_and_has_the_recorded_kernels(image):
    python(image / "opt/tensorgate", "-m", "tests.doubles.hollow.contract")


def test_the_remedy_for_a_clash_works(tmp_path):
    if sys.version_info < (3, 11):
        pytest.skip("the extra `cuda` needs Python 3.11")
    uv("venv", "--seed", "--python", sys.executable, tmp_path)
    install = "pip", "install", "--python", tmp_path, "--constraint", "constraints.txt"
    uv(*install, "onnxruntime-gpu", "onnx", "onnx-ir", "pydantic", "psutil", "cuda-bindings")
    uv(*install, "onnxruntime")

    remedy = re.search("Mend it with `(.*?)`", python(tmp_path, "-c", PROBE))[1]
    subprocess.run(shlex.split(remedy), check=True, capture_output=True)

    assert re.match("None .*with CUDA 13", python(tmp_path, "-c", PROBE))
