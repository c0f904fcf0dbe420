"""The `gpu` and `jetson` images and their manifests, with the double in place of a GPU.

The `gpu` image is built with TensorRT-RTX, which the double needs. Its files also stand in for
those of the `jetson` image, whose packages are for another processor and are only resolved.
"""

import re
import shutil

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


@pytest.fixture(scope="module")
def image():
    with reachable_folder() as folder:
        # Compiling every module is most of a build, and the `cpu` image's tests have done it.
        variables = {"TENSORRT": "tensorrt-rtx", "UV_COMPILE_BYTECODE": "0"}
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
