"""Buffers, streams and graphs on a real GPU, even one that the installed TensorRT refuses."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from engines.backends.gpu.monitoring import read_gpus
from engines.backends.tensorrt.machine import probe
from engines.errors import OutOfMemory

pytestmark = pytest.mark.gpu
pytest.importorskip("cuda.bindings")

from engines.backends.gpu.buffers import DeviceBuffer, PinnedBuffer  # noqa: E402
from engines.backends.gpu.runtime import checked, cudart  # noqa: E402


class Copier:
    """In place of a plan's context: it queues a copy of x to y, in the GPU's memory."""

    def __init__(self, *, waits=False):
        self.addresses, self.executions, self._waits = {}, 0, waits

    def set_input_shape(self, _, shape):
        self.shape = shape
        return True

    def get_tensor_shape(self, _):
        return self.shape

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        self.executions += 1
        if self._waits and cudart.cudaStreamSynchronize(stream)[0]:  # As a loop does.
            return False
        x, y, kind = self.addresses["x"], self.addresses["y"], cudart.cudaMemcpyKind
        size = 4 * self.shape[0]
        return not cudart.cudaMemcpyAsync(y, x, size, kind.cudaMemcpyDeviceToDevice, stream)[0]


def open_lane(context, capture):
    from engines.backends.tensorrt.interface import Tensor
    from engines.backends.tensorrt.lane import Lane

    fp32 = np.dtype(np.float32)
    x, y = (Tensor(name, fp32, (-1,), False, False, name, fp32, None) for name in "xy")
    return closing(Lane([context], SimpleNamespace(inputs=[x], outputs={"y": y}), capture=capture))


def copy_through(lane, sizes, seed=0):
    random = np.random.default_rng(seed)
    for size in sizes:
        x = random.random(size, np.float32)
        assert_array_equal(lane.run(0, [x], ["y"])[0], x, strict=True)


def free_bytes():
    return checked(cudart.cudaMemGetInfo(), "measuring")


def test_cuda_and_nvml_describe_the_same_gpu():
    gpu = probe().gpus[0]

    (reading, *_) = (reading for reading in read_gpus() if reading.name == gpu.name)

    assert reading.memory_total_bytes == pytest.approx(gpu.memory_bytes, rel=0.05)
    assert 0 <= reading.utilization <= 1
    assert 1 < reading.power_watts < 2000


@pytest.mark.parametrize("capture", [False, True])
def test_data_survives_buffers_that_grow_and_shapes_that_change(capture):
    with open_lane(Copier(), capture) as lane:
        copy_through(lane, [1, 1, 1, 0, 0, 0, 1000, 1000, 1000, 7, 1 << 24, 1 << 24, 1 << 24, 7])


def test_a_repeated_shape_is_replayed_from_a_graph():
    with open_lane(context := Copier(), capture=True) as lane:
        copy_through(lane, [256] * 20)

    assert context.executions == 2


def test_a_context_that_cannot_be_captured_runs_without_graphs():
    with open_lane(context := Copier(waits=True), capture=True) as lane:
        copy_through(lane, [256] * 5)

    assert context.executions == 6


def test_lanes_capture_and_allocate_side_by_side():
    sizes = [size for size in range(1, 1 << 20, 30_000) for _ in range(3)]
    with ExitStack() as stack, ThreadPoolExecutor(8) as pool:
        contexts = [Copier() for _ in range(8)]
        lanes = [stack.enter_context(open_lane(context, True)) for context in contexts]
        list(pool.map(copy_through, lanes, [sizes] * 8, range(8)))

    assert [context.executions for context in contexts] == [len(sizes) * 2 // 3] * 8


def test_running_out_of_memory_harms_no_later_run():
    with open_lane(Copier(), capture=False) as lane:
        with pytest.raises(OutOfMemory, match="allocating"):
            DeviceBuffer().reserve(1 << 50)
        assert not cudart.cudaGetLastError()[0]
        copy_through(lane, [256])


def test_closing_a_lane_returns_its_memory():
    before = free_bytes()
    with open_lane(Copier(), capture=True) as lane:
        copy_through(lane, [1 << 26] * 3)
        assert before - free_bytes() >= 1 << 29

    assert before - free_bytes() < 1 << 24


def test_a_pinned_buffer_is_host_memory_that_cuda_knows():
    buffer = PinnedBuffer()
    buffer.reserve(1024)

    attributes = checked(cudart.cudaPointerGetAttributes(buffer.address), "asking")
    buffer.free()

    assert attributes.type == cudart.cudaMemoryType.cudaMemoryTypeHost
