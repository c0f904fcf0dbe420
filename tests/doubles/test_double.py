"""The double computes real answers, and catches each breach of the execution contract."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests.doubles.control import H100, Breach, Double
from tests.engines.backends.loading import Model, sizes

trt = pytest.importorskip("tensorrt_rtx")
cudart = pytest.importorskip("cuda.bindings.runtime")
pytestmark = pytest.mark.rtx
UP, DOWN = (
    cudart.cudaMemcpyKind.cudaMemcpyHostToDevice,
    cudart.cudaMemcpyKind.cudaMemcpyDeviceToHost,
)


def negation(folder):
    text = "(float[n] x) => (float[n] y) { y = Neg(x) }"
    return Model(folder, text, [{"x": sizes([1], [4], [64])}], {})


class Rig:
    """One inference by hand, in steps that a test can leave out or get wrong."""

    def __init__(self, double, plan):
        from engines.backends.tensorrt.library import LOGGER

        self.double = double
        self.context = trt.Runtime(LOGGER).deserialize_cuda_engine(plan).create_execution_context()
        self.stream = cudart.cudaStreamCreateWithFlags(cudart.cudaStreamNonBlocking)[1]
        self.x, self.y = cudart.cudaMalloc(16)[1], cudart.cudaMalloc(16)[1]
        self.pinned = cudart.cudaMallocHost(32)[1]
        self.host = double.cuda.access(self.pinned, 32, "pinned buffer").view(np.float32)
        self.host[:4] = 1, 2, 3, 4

    def bind(self, length=4, names="xy"):
        assert self.context.set_input_shape("x", (length,))
        for name in names:
            assert self.context.set_tensor_address(name, getattr(self, name))
        return self

    def enqueue(self):
        cudart.cudaMemcpyAsync(self.x, self.pinned, 16, UP, self.stream)
        assert self.context.execute_async_v3(int(self.stream))
        cudart.cudaMemcpyAsync(self.pinned + 16, self.y, 16, DOWN, self.stream)
        return self

    def synchronize(self):
        cudart.cudaStreamSynchronize(self.stream)
        return self

    def capture(self):
        mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        cudart.cudaStreamBeginCapture(self.stream, mode)
        self.context.execute_async_v3(int(self.stream))
        return cudart.cudaGraphInstantiate(cudart.cudaStreamEndCapture(self.stream)[1], 0)[1]


@pytest.fixture
def rig(plug, tmp_path):
    double = plug(replace(H100, gpus=2))
    yield Rig(double, negation(tmp_path / "model").build().plan)
    # These tests breach and leak on purpose.
    double.cuda.ruined = True
    double.assert_clean = lambda: None


def elsewhere(action):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action).result()


def test_the_answer_is_real_and_a_read_before_the_synchronize_gets_poison(rig):
    rig.bind().enqueue()
    assert np.isnan(rig.host[4:]).all()

    rig.synchronize()
    assert rig.host[4:].tolist() == [-1, -2, -3, -4]


def write_early(rig):
    rig.bind().enqueue().host[0] = 9
    rig.synchronize()


def replay_with_other_shapes(rig):
    graph = rig.bind().enqueue().synchronize().capture()
    cudart.cudaGraphLaunch(graph, rig.bind(2).stream)


def use_after_free(rig):
    cudart.cudaFree(rig.bind().y)
    rig.enqueue()


def copy_on_a_second_stream(rig):
    other = cudart.cudaStreamCreateWithFlags(cudart.cudaStreamNonBlocking)[1]
    cudart.cudaMemcpyAsync(rig.bind().enqueue().pinned, rig.y, 16, DOWN, other)


@pytest.mark.parametrize(
    ("misdeed", "breach"),
    [
        (lambda rig: rig.bind(names="x").enqueue(), "An address is unset"),
        (lambda rig: rig.enqueue(), "shape is unset"),
        (lambda rig: rig.context.set_tensor_address("x", 0), "null"),
        (lambda rig: rig.context.set_tensor_address("x", rig.x + 4), "misaligned"),
        (lambda rig: rig.bind(5).enqueue(), "device buffer is too small"),
        (lambda rig: cudart.cudaMemcpyAsync(rig.x, rig.pinned, 17, UP, rig.stream), "too small"),
        (lambda rig: cudart.cudaMemcpyAsync(rig.x, 4096, 4, UP, rig.stream), "pinned .* not held"),
        (lambda rig: elsewhere(rig.bind().enqueue().bind), "context was used on two threads"),
        (lambda rig: elsewhere(rig.bind().enqueue), "context was used on two threads"),
        (lambda rig: rig.bind().enqueue().bind(), "context was used before the synchronize"),
        (write_early, "written before the synchronize"),
        (lambda rig: cudart.cudaFree(rig.bind().enqueue().x), "freed while in use"),
        (lambda rig: [cudart.cudaFree(rig.x) for _ in range(2)], "freed that is not held"),
        (use_after_free, "used that is not held"),
        (copy_on_a_second_stream, "used on two streams"),
        (lambda rig: rig.bind().context.execute_async_v3(0), "default stream"),
        (lambda rig: cudart.cudaSetDevice(1) and rig.bind(), "of another GPU"),
        (lambda rig: rig.bind().capture(), "captured before a run"),
        (replay_with_other_shapes, "graph outlived"),
    ],
)
def test_a_breach_raises_and_is_written_down(rig, misdeed, breach):
    with pytest.raises(Breach, match=breach):
        misdeed(rig)

    assert len(rig.double.breaches()) == 1


def test_each_kind_of_leak_is_counted(rig):
    rig.bind().enqueue().synchronize().capture()

    with pytest.raises(AssertionError, match="Leaked"):
        rig.double.assert_clean()
    single = "engine", "context", "stream", "pinned buffer", "graph", "executable graph"
    assert rig.double.held() == dict.fromkeys(single, 1) | {"device buffer": 2}


def test_a_fault_injected_once_strikes_once(rig):
    rig.double.inject("wrong-numbers", once=True)

    assert [rig.bind().enqueue().synchronize().host[4] for _ in range(2)] == [0, -1]


@pytest.mark.slow
def test_the_environment_gives_a_tree_of_processes_the_gpu(tmp_path):
    build = """
import sys, pathlib
from tests.doubles.test_double import negation
sys.stdout.buffer.write(negation(pathlib.Path(sys.argv[1])).build().plan)
"""
    serve = """
import subprocess, sys, pathlib, numpy
from tests.doubles.test_double import negation
plan = subprocess.check_output([sys.executable, "-c", *sys.argv[1:]])
print(negation(pathlib.Path(sys.argv[2])).load(plan).run({"x": numpy.float32([7])}, ["y"])[0])
"""
    double = Double.create(tmp_path / "gpu", H100)
    command = [sys.executable, "-c", serve, build, tmp_path / "model"]

    assert subprocess.check_output(command, env=double.environment(), text=True) == "[-7.]\n"
    assert double.breaches() == []
