"""What the CUDA backend does beyond the suite that every backend passes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from engines.backends.base import DeviceArray, Interruptible, SharesDeviceMemory
from engines.errors import BadInput, DeviceLost, MachineFault, ModelRefused, OutOfMemory
from tests.doubles.control import H100, H200, RTX_4090
from tests.engines.backends.cuda.loading import cuda_gpu, load_on_cuda
from tests.engines.backends.loading import sizes

NEGATE = "(float[n] x) => (float[n] y) { y = Neg(x) }"
FILL = "(int64[1] size) => (float[n] y) { y = ConstantOfShape(size) }"
X = np.arange(4, dtype=np.float32)


def test_strings_and_bf16_pass_through_one_model(on_cuda):
    engine = on_cuda(
        "(string[n] s, bfloat16[n] x) => (string[n] t, bfloat16[n] y)"
        "{ t = Identity(s) y = Add(x, x) }"
    )
    words, x = np.array(["a", "é"], object), np.array([1.5, -2], ml_dtypes.bfloat16)

    t, y = engine.run({"s": words, "x": x}, ["t", "y"])

    assert (t.tolist(), y.dtype, y.tolist()) == (["a", "é"], x.dtype, [3, -4])


def test_fp32_is_not_rounded_to_tf32(on_cuda):
    text = "(float[64,64] x) => (float[64,64] y) { y = MatMul(x, w) }"
    x = np.full((64, 64), 1 + 2**-20, np.float32)

    (y,) = on_cuda(text, w=2 * np.eye(64, dtype=np.float32)).run({"x": x}, ["y"])

    assert_array_equal(y, 2 * x)


def test_a_kept_output_outlives_later_runs_and_feeds_another_engine(on_cuda):
    first, second = on_cuda(NEGATE, contexts=1), on_cuda(NEGATE)
    assert isinstance(first, SharesDeviceMemory)

    with ExitStack() as borrowed:
        (kept,) = first.run_on_device({"x": X}, ["y"], {"y"}, borrowed)
        first.run({"x": X + 1}, ["y"])
        (y,) = second.run_on_device({"x": kept}, ["y"], (), borrowed)

    assert isinstance(kept, DeviceArray)
    assert_array_equal(y, X, strict=True)


def test_a_tensor_on_the_device_can_decide_a_shape(on_cuda):
    first = on_cuda("(int64[1] x) => (int64[1] y) { y = Neg(x) }")

    with ExitStack() as borrowed:
        (size,) = first.run_on_device({"x": np.array([-3])}, ["y"], {"y"}, borrowed)
        (y,) = on_cuda(FILL).run_on_device({"size": size}, ["y"], (), borrowed)

    assert y.tolist() == [0, 0, 0]


def test_an_input_that_is_kept_as_an_output_survives_the_next_request(on_cuda):
    engine = on_cuda("(float[n] x) => (float[n] x, float[n] y) { y = Neg(x) }", contexts=1)

    with ExitStack() as borrowed:
        (kept,) = engine.run_on_device({"x": X}, ["x"], {"x"}, borrowed)
        engine.run({"x": X + 1}, ["y"])
        (y,) = engine.run_on_device({"x": kept}, ["y"], (), borrowed)

    assert_array_equal(y, -X)


@pytest.mark.rtx
@pytest.mark.parametrize("hardware", [RTX_4090, H100], ids=["rtx", "mainline"])
def test_a_plan_and_a_session_hand_tensors_to_each_other(plug, model, load, hardware):
    plug(replace(hardware, cuda_provider=True))
    negate = model(NEGATE, {"x": sizes([1], [4], [8])})
    plan, session = load(negate), load_on_cuda(negate.path, cuda_gpu())

    with ExitStack() as borrowed:
        borrowed.callback(session.close)
        (a,) = session.run_on_device({"x": X}, ["y"], {"y"}, borrowed)
        (b,) = plan.run_on_device({"x": a}, ["y"], {"y"}, borrowed)
        (c,) = session.run_on_device({"x": b}, ["y"], (), borrowed)

    assert {type(a), type(b)} == {DeviceArray}
    assert_array_equal(c, -X)


@pytest.mark.gpu
def test_a_request_beyond_the_arena_fails_alone(model):
    gpu = cuda_gpu()
    engine = load_on_cuda(model(FILL).path, gpu.model_copy(update={"memory_bytes": 1 << 28}))

    with pytest.raises(OutOfMemory):
        engine.run({"size": np.array([1 << 26])}, ["y"])

    assert engine.run({"size": np.array([2])}, ["y"])[0].tolist() == [0, 0]
    engine.close()


@pytest.mark.rtx
class TestOnTheDouble:
    def test_the_weights_are_on_the_gpu_once(self, double, on_double):
        text = "(float[n] x) => (float[n] y) { y = Add(x, w) }"

        on_double(text, contexts=3, w=np.ones(4096, np.float32))

        assert double.held() == {"session": 1, "stream": 3}

    def test_one_model_gets_its_weights_and_half_of_the_rest(self, plug, model):
        plug(replace(H200, memory_bytes=4 * 60_000))
        text = "(int64[1] size) => (float[n] y, float[m] w) { y = ConstantOfShape(size) }"
        engine = load_on_cuda(model(text, w=np.ones(40_000, np.float32)).path, cuda_gpu())

        assert engine.run({"size": np.array([9_000])}, ["y"])[0].size == 9_000
        with pytest.raises(OutOfMemory):
            engine.run({"size": np.array([11_000])}, ["y"])
        engine.close()

    def test_a_run_without_memory_is_tried_once_more(self, double, on_double):
        engine = on_double(NEGATE)
        engine.run({"x": X}, ["y"])

        double.inject("out-of-memory", once=True)
        assert_array_equal(engine.run({"x": X}, ["y"])[0], -X)
        double.inject("out-of-memory")
        with pytest.raises(OutOfMemory):
            engine.run({"x": X}, ["y"])
        double.clear("out-of-memory")
        assert_array_equal(engine.run({"x": X}, ["y"])[0], -X)

    def test_a_load_without_memory_keeps_nothing(self, double, on_double):
        double.inject("out-of-memory")

        with pytest.raises(OutOfMemory):
            on_double(NEGATE)

        assert double.held() == {}

    def test_a_model_that_cannot_load_is_refused(self, on_double):
        with pytest.raises(ModelRefused, match=r"cannot load the model.*Mystery"):
            on_double("(float[1] x) => (float[1] y) { y = com.example.Mystery(x) }")

    def test_a_sticky_error_loses_the_device(self, double, model):
        engine = load_on_cuda(model(NEGATE).path, cuda_gpu())
        double.inject("sticky-error", once=True)

        for _ in range(2):
            with pytest.raises(DeviceLost, match="must be restarted"):
                engine.run({"x": X}, ["y"])

        double.cuda.ruined = False
        engine.close()

    def test_an_interruption_stops_one_run(self, double, on_double):
        engine = on_double(NEGATE)
        assert isinstance(engine, Interruptible)
        double.inject("run-stalls")

        with ThreadPoolExecutor(1) as pool:
            thread = pool.submit(threading.get_ident).result()
            stalled = pool.submit(engine.run, {"x": X}, ["y"])
            while not (double.folder / "stalled").exists():
                time.sleep(0.01)
            engine.interrupt(thread)
            assert isinstance(stalled.exception(), BadInput)
            double.clear("run-stalls")
            assert_array_equal(pool.submit(engine.run, {"x": X}, ["y"]).result()[0], -X)

    def test_the_second_gpu_serves_any_thread(self, plug, model):
        from engines.backends.cuda.provider import probe
        from engines.backends.tensorrt import machine

        double = plug(replace(H200, gpus=2))
        engine = load_on_cuda(model(NEGATE).path, probe(machine.probe().gpus, 1).gpu)

        with ThreadPoolExecutor(1) as pool:
            assert_array_equal(pool.submit(engine.run, {"x": X}, ["y"]).result()[0], -X)

        assert {resource.gpu for resource in double.cuda.resources.values()} == {1}
        engine.close()


WHERE = " ; GPU=0 ; hostname=secret ; file=/src/conv.cc ; line=5 ; expr=cudaMalloc(); "


@pytest.mark.rtx
@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("CUDA failure 700: an illegal memory access was encountered" + WHERE, DeviceLost),
        ("CUDA failure 710: device-side assert triggered" + WHERE, DeviceLost),
        ("CUDA failure 2: out of memory" + WHERE, OutOfMemory),
        ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED" + WHERE, OutOfMemory),
        ("Available memory of 5 is smaller than requested bytes of 256", OutOfMemory),
        ("CUDNN failure 5000: CUDNN_STATUS_EXECUTION_FAILED" + WHERE, MachineFault),
        ("CUDA error cudaErrorNoKernelImageForDevice:no kernel image", MachineFault),
        ("cuDNN is unavailable or disabled for CUDA Execution Provider: ", MachineFault),
        ("CUDNN failure 2000: CUDNN_STATUS_BAD_PARAM" + WHERE, BadInput),
        ("CUDA error cudaErrorInvalidConfiguration:invalid configuration argument", BadInput),
        ("Add node. Name:'CUDA failure 700:' Status Message: cannot broadcast", BadInput),
    ],
)
def test_errors_are_sorted_by_who_is_at_fault(said, kind):
    from engines.backends.cuda.failures import sort_error

    error = sort_error(RuntimeError(said), BadInput, "It fails")

    assert type(error) is kind
    assert "secret" not in str(error)
