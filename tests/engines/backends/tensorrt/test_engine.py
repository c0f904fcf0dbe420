"""What only the TensorRT engine does. The `plug` fixture fails each test on a breach or a leak."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from engines.backends.tensorrt.machine import probe
from engines.errors import BadInput, DeviceLost, MachineFault, ModelRefused, OutOfMemory, StalePlan
from engines.records.report import Port
from tests.doubles.control import H100, ORIN, RTX_4090
from tests.engines.backends.loading import sizes

pytestmark = pytest.mark.rtx


@pytest.fixture
def negate(model):
    return model("(float[n] x) => (float[n] y) { y = Neg(x) }", {"x": sizes([1], [4], [4096])})


@pytest.fixture
def locate(model):
    text = "(float[n] x) => (int64[1,k] y) { y = NonZero(x) }"
    return model(text, {"x": sizes([1], [4], [4096])})


def negates(engine, count, first=0):
    x = np.arange(first, first + count, dtype=np.float32)
    return np.array_equal(engine.run({"x": x}, ["y"])[0], -x)


def test_after_the_warm_up_a_usual_request_allocates_nothing(plug, load, negate):
    calls = plug().cuda.calls
    engine = load(negate)
    calls.clear()

    assert all(negates(engine, count) for count in (4, 4, 2, 1, 4))
    assert set(calls) == {"cudaSetDevice", "cudaMemcpyAsync", "cudaStreamSynchronize"}


def test_a_growing_request_does_not_move_the_buffers_each_time(plug, load, negate):
    calls = plug().cuda.calls
    engine = load(negate, contexts=1)
    calls.clear()

    assert all(negates(engine, count) for count in range(100, 150))
    assert calls["cudaMalloc"] == 4


def test_each_context_has_a_stream_and_runs_beside_the_others(plug, load, negate, monkeypatch):
    from cuda.bindings import runtime as cudart

    double = plug()
    engine = load(negate, contexts=3)
    all_in_flight, synchronize = threading.Barrier(3, timeout=30), cudart.cudaStreamSynchronize

    def meet(stream):
        all_in_flight.wait()
        return synchronize(stream)

    monkeypatch.setattr(cudart, "cudaStreamSynchronize", meet)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda first: negates(engine, 4, first), range(3)))
    assert engine.concurrency == double.held()["stream"] == double.held()["context"] == 3


def test_closing_frees_everything_while_the_engine_is_still_referenced(plug, locate):
    double = plug(H100)
    engine = locate.load(cuda_graphs=True)
    assert double.held()

    engine.close()
    engine.close()

    assert double.held() == {}


def test_a_request_takes_the_first_profile_that_fits(plug, load, model):
    plug()
    small, large = {"x": sizes([1], [2], [4])}, {"x": sizes([8], [8], [16])}
    engine = load(model("(float[n] x) => (float[n] y) { y = Neg(x) }", small, large), contexts=1)

    assert all(negates(engine, count) for count in (1, 16, 8, 4))
    with pytest.raises(BadInput, match=r"none of the 2.* \[6\].*\[1\] to \[4\].*\[8\] to \[16\]"):
        negates(engine, 6)


@pytest.mark.parametrize("version", ["10.3.0", "10.12.0.36", "10.13.0.35", None])
def test_a_shape_in_range_that_the_graph_cannot_run_is_bad_input(plug, load, model, version):
    plug(replace(RTX_4090, version=version))
    text = "(float[n] x) => (float[2,k] y) { y = Reshape(x, s) }"
    engine = load(model(text, {"x": sizes([2], [4], [8])}, s=[2, -1]), contexts=1)

    with pytest.raises(BadInput, match=r"cannot run these inputs: .*[Rr]eshape"):
        engine.run({"x": np.zeros(3, np.float32)}, ["y"])
    assert engine.run({"x": np.zeros(6, np.float32)}, ["y"])[0].shape == (2, 3)


TWO_PROFILES = {"x": sizes([1], [2], [4])}, {"x": sizes([8], [8], [16])}


@pytest.mark.parametrize("version", ["10.3.0", "10.12.0.36"])
def test_where_a_failed_change_of_profile_crashes_no_request_makes_one(plug, load, model, version):
    double = plug(replace(ORIN, version=version))
    text = "(float[n] x) => (int64[1,k] y) { y = NonZero(x) }"
    engine = load(model(text, *TWO_PROFILES), contexts=1)
    double.inject("profile-change-fails")

    for count in (16, 3, 8, 8, 1):
        assert_array_equal(engine.run({"x": np.ones(count, np.float32)}, ["y"])[0], [range(count)])
    activations = [r for r in double.cuda.resources.values() if r.size == 1 << 16]
    assert (double.held()["context"], len(activations)) == (2, 1)


@pytest.mark.parametrize("version", ["10.13.0.35", None])
def test_elsewhere_a_failed_change_of_profile_fails_that_request_only(plug, load, model, version):
    double = plug(replace(RTX_4090, version=version))
    engine = load(model("(float[n] x) => (float[n] y) { y = Neg(x) }", *TWO_PROFILES), contexts=1)
    double.inject("profile-change-fails", once=True)

    with pytest.raises(OutOfMemory):
        negates(engine, 8)
    assert all(negates(engine, count) for count in (2, 8))


def test_a_request_beyond_the_profile_is_told_the_range(plug, load, negate):
    plug()

    with pytest.raises(BadInput, match=r'^Input "x" has the shape \[5000\].* \[1\] to \[4096\]\.$'):
        negates(load(negate), 5000)


def test_a_shape_tensor_beyond_its_values_is_told_the_range(plug, load, model):
    plug()
    profile = {"s": sizes([2], [2], [2], values=([1, 2], [2, 3], [3, 6]))}
    engine = load(model("(float[6] x, int64[2] s) => (float[a,b] y) { y=Reshape(x,s) }", profile))
    x = np.arange(6, dtype=np.float32)

    assert engine.run({"x": x, "s": np.array([3, 2])}, ["y"])[0].shape == (3, 2)
    with pytest.raises(BadInput, match=r'"s" has the values \[6, 1\].*\[1, 2\] to \[3, 6\]'):
        engine.run({"x": x, "s": np.array([6, 1])}, ["y"])


def test_reshapes_and_casts_cut_off_the_edges_are_done_on_the_host(plug, load, model):
    plug()
    cut = model("(float16[1,4,1,1] x) => (float16[1,4,1,1] y) { y = Neg(x) }")
    cut.inputs, cut.outputs = ([Port(name=n, datatype="FP32", shape=None)] for n in "xy")
    engine = load(cut, edges={"x": (2, 2), "y": (1, 4)})
    x = np.array([[1, 2], [3, 4]], np.float32)

    assert_array_equal(engine.run({"x": x}, ["y"])[0], -x.reshape(1, 4), strict=True)
    with pytest.raises(BadInput, match=r"shape \[4, 1\], but .* \[2, 2\] only"):
        engine.run({"x": x.reshape(4, 1)}, ["y"])


def test_an_input_is_told_from_the_renamed_twin_of_another(plug, load, model):
    plug()
    text = "(float[1] x, float[1] __z) => (float[1] x, float[1] y) { y = Sub(x, __z) }"
    inputs = {"x": np.float32([5]), "__z": np.float32([2])}

    assert_array_equal(load(model(text)).run(inputs, ["x", "y"]), [[5], [3]])


def test_a_model_that_cannot_run_zeros_still_loads(plug, load, model):
    plug()
    text = "(int32[1] x) => (int32[1] y) { i = Sub(x, first) y = Gather(w, i) }"
    engine = load(model(text, first=np.int32([2]), w=np.int32([3])))

    assert engine.run({"x": np.int32([2])}, ["y"])[0].tolist() == [3]


def test_every_thread_runs_on_the_chosen_gpu(plug, load, negate):
    double = plug(replace(H100, gpus=2))
    engine = load(negate, machine=probe(gpu=1))

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(negates, engine, 100).result()
    assert (double.builds[0].gpu, double.cuda.used(0)) == (1, 0)


def test_a_graph_is_captured_once_for_repeated_shapes_and_again_for_new_ones(plug, load, negate):
    calls = plug(H100).cuda.calls
    engine = load(negate, contexts=1, cuda_graphs=True)

    assert all(negates(engine, count, first) for first, count in enumerate([4, 4, 4, 99, 99, 99]))
    assert (calls["cudaGraphInstantiate"], calls["cudaGraphLaunch"]) == (2, 5)


def test_alternating_shapes_each_keep_a_context_and_its_graph(plug, load, negate):
    calls = plug(H100).cuda.calls
    engine = load(negate, cuda_graphs=True)

    assert all(negates(engine, count) for count in [4, 9] * 5)
    assert (calls["cudaGraphInstantiate"], calls["cudaGraphLaunch"]) == (2, 9)


def test_a_failed_capture_falls_back_and_is_not_tried_again(plug, load, negate):
    double = plug(H100)
    engine = load(negate, contexts=1, cuda_graphs=True)
    double.inject("capture-fails")

    assert all(negates(engine, 4, first) for first in range(3))
    assert double.cuda.calls["cudaStreamBeginCapture"] == 1


@pytest.mark.parametrize("hardware", [H100, RTX_4090])
def test_graphs_are_off_unless_asked_for(plug, load, negate, hardware):
    calls = plug(hardware).cuda.calls
    engine = load(negate)

    assert all(negates(engine, 4) for _ in range(3))
    assert not [name for name in calls if "capture" in name.lower()]


def test_rtx_is_left_to_capture_graphs_by_itself(plug, load, negate):
    calls = plug().cuda.calls

    assert negates(load(negate, cuda_graphs=True), 4)
    assert calls["contexts that capture by themselves"] == 2


def test_out_of_memory_fails_that_request_only(plug, load, negate):
    double = plug()
    engine = load(negate, contexts=1)

    double.inject("out-of-memory")
    with pytest.raises(OutOfMemory, match="16384 bytes"):
        negates(engine, 4096)
    double.clear("out-of-memory")

    assert negates(engine, 4)
    assert negates(engine, 4096)


def test_a_buffer_does_without_headroom_when_memory_is_short(plug, load, negate):
    double = plug()
    engine = load(negate, contexts=1)
    double.inject("out-of-memory", once=True)

    assert negates(engine, 5)


def test_out_of_memory_for_a_data_dependent_output_fails_that_request_only(plug, load, locate):
    double = plug(H100)
    engine = load(locate, contexts=1)
    engine.run({"x": np.zeros(999, np.float32)}, ["y"])

    double.inject("out-of-memory")
    with pytest.raises(OutOfMemory):
        engine.run({"x": np.ones(999, np.float32)}, ["y"])
    double.clear("out-of-memory")

    assert_array_equal(engine.run({"x": np.ones(999, np.float32)}, ["y"])[0], [np.arange(999)])


@pytest.mark.parametrize("allocations", range(7))
def test_a_load_that_runs_out_of_memory_at_any_point_frees_all(plug, negate, allocations):
    double = plug()
    plan, granted = negate.build().plan, iter([True] * allocations)
    double.cuda.fits = lambda size: next(granted, False)

    with pytest.raises(OutOfMemory) as failure:
        negate.load(plan)

    assert double.held() == {}, failure


def test_a_sticky_error_is_a_lost_device_from_then_on(plug, negate):
    double = plug()
    plan, machine = negate.build().plan, probe()
    engine = negate.load(plan)
    double.inject("sticky-error", once=True)

    run, load = partial(negates, engine, 4), partial(negate.load, plan, machine)
    for attempt in (run, run, load, engine.close):
        with pytest.raises(DeviceLost, match="cudaErrorIllegalAddress"):
            attempt()
    double.publish({})  # Only the end of the process frees what a lost device held.


@pytest.mark.parametrize("hardware", [H100, RTX_4090])
def test_a_damaged_plan_is_stale(plug, negate, hardware):
    plug(hardware)

    with pytest.raises(StalePlan, match="cannot load the plan"):
        negate.load(negate.build().plan[:-100])


@pytest.mark.parametrize("change", [{"name": "NVIDIA H200"}, {"version": "10.16.1.11"}])
def test_a_plan_from_another_gpu_or_tensorrt_is_stale(plug, negate, change):
    plug(H100)
    plan = negate.build().plan
    plug(replace(H100, **change))

    with pytest.raises(StalePlan, match=r"was built for TensorRT 11\S+ on NVIDIA H100"):
        negate.load(plan)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("(float[n] z) => (float[n] y) { y = Neg(z) }", 'has a tensor "x"'),
        ("(float[n] x) => (float[n] y, float[n] z) { y = Neg(x) z = Abs(x) }", 'lacks .* "z"'),
        ("(float[n] x) => (float[n] y) { y = Neg(x) }", "other profiles"),
    ],
)
def test_the_plan_of_another_model_is_stale(plug, model, negate, text, complaint):
    plug()

    with pytest.raises(StalePlan, match=complaint):
        model(text).load(negate.build().plan)


def test_an_old_driver_is_not_blamed_on_the_plan(plug, negate, monkeypatch):
    import tensorrt_rtx as trt

    from tests.doubles.runtime import Runtime

    plug()
    verdict = trt.EngineValidity.INVALID, int(trt.EngineInvalidityDiagnostics.OLD_CUDA_DRIVER)
    monkeypatch.setattr(Runtime, "get_engine_validity", lambda *_: verdict)

    with pytest.raises(MachineFault, match="driver is too old") as failure:
        negate.load()
    assert not isinstance(failure.value, StalePlan)


def test_a_padded_tensor_format_is_refused(plug, negate, monkeypatch):
    import tensorrt_rtx as trt

    from tests.doubles.runtime import Engine

    plug()
    monkeypatch.setattr(Engine, "get_tensor_format", lambda *_: trt.TensorFormat.CHW32)

    with pytest.raises(ModelRefused, match='"x" has the format CHW32'):
        negate.load()


@pytest.mark.parametrize(
    "method", ["set_input_shape", "set_tensor_address", "execute_async_v3", "get_tensor_shape"]
)
def test_a_refusal_by_the_context_fails_the_request(plug, load, negate, monkeypatch, method):
    from tests.doubles.context import Context

    plug()
    engine = load(negate, contexts=1)

    with monkeypatch.context() as patch:
        patch.setattr(Context, method, lambda *_: () if method == "get_tensor_shape" else False)
        with pytest.raises((BadInput, MachineFault)):
            negates(engine, 7)
    assert negates(engine, 7)


def test_without_a_gpu_a_load_says_what_is_missing(plug, negate):
    plug(replace(RTX_4090, gpus=0))

    with pytest.raises(MachineFault, match="No GPU was found"):
        negate.load()
