"""The file that keeps TensorRT-RTX's compiled kernels from one load to the next."""

from dataclasses import replace

import numpy as np
import pytest

from tests.doubles.control import H100, RTX_4090
from tests.engines.backends.loading import sizes

pytestmark = pytest.mark.rtx


@pytest.fixture
def path(tmp_path):
    return tmp_path / "caches" / "kernels"


@pytest.fixture
def compilations(plug, model, path):
    """Call it to load a model, run some lengths and close it. It counts the kernels compiled."""
    negate = model("(float[n] x) => (float[n] y) { y = Neg(x) }", {"x": sizes([1], [4], [8])})

    def serve(*lengths, hardware=RTX_4090, meanwhile=lambda: None):
        double = plug(hardware)
        engine = negate.load(kernel_cache=path)
        meanwhile()
        for length in lengths:
            assert engine.run({"x": np.ones(length, np.float32)}, ["y"])[0].sum() == -length
        engine.close()
        engine.close()
        double.assert_clean()
        return double.compilations

    return serve


def test_each_kernel_is_compiled_once_across_contexts_and_loads(compilations, path):
    assert [compilations(7), compilations(7), compilations(7, 2)] == [2, 0, 1]
    assert list(path.parent.iterdir()) == [path]


def test_the_kernels_of_the_warm_up_are_kept_before_the_close(compilations, path):
    seen = []

    compilations(meanwhile=lambda: seen.append(path.read_bytes()))

    assert seen == [path.read_bytes()]


def test_a_cache_that_has_not_changed_leaves_the_file_of_another_process(compilations, path):
    compilations()

    compilations(4, meanwhile=lambda: path.write_bytes(b"newer"))

    assert path.read_bytes() == b"newer"


@pytest.mark.parametrize("length", [0, 10, -1])
def test_a_damaged_file_never_reaches_tensorrt_and_is_replaced(compilations, path, length):
    compilations()
    path.write_bytes(path.read_bytes()[:length])

    assert [compilations(), compilations()] == [1, 0]


def test_the_file_of_another_gpu_is_replaced(compilations):
    compilations(hardware=replace(RTX_4090, name="NVIDIA GeForce RTX 3060"))

    assert [compilations(), compilations()] == [1, 0]


@pytest.mark.parametrize("obstacle", ["a folder in its place", "a file in its folder's place"])
def test_a_file_that_cannot_be_read_or_written_fails_nothing(compilations, path, obstacle, caplog):
    if obstacle == "a folder in its place":
        path.mkdir(parents=True)
    else:
        path.parent.touch()

    assert [compilations(), compilations()] == [1, 1]
    assert "cannot be kept" in caplog.text
    assert not list(path.parent.parent.rglob("*.part"))


def test_mainline_has_no_kernels_to_keep(compilations, path):
    compilations(4, hardware=H100)

    assert not path.parent.exists()
