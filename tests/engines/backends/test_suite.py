"""What every backend must do: on ONNX Runtime, on the double, and on a real GPU."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.backends.tensorrt.machine import probe
from engines.errors import BadInput
from tests.cases.field import CASES
from tests.doubles.control import H100, H200, RTX_4090
from tests.engines.backends.cuda.loading import cuda_gpu, load_on_cuda, need_tensorrt
from tests.engines.backends.loading import sizes

DOUBLES = {"double-rtx": RTX_4090, "double-mainline-graphs": H100, "double-cuda": H200}
ROWS = {"x": sizes([0, 2], [2, 2], [64, 2])}
NEGATE = "(float[n,2] x) => (float[n,2] y) { y = Neg(x) }"


@pytest.fixture(
    params=[
        "onnxruntime",
        pytest.param("double-rtx", marks=pytest.mark.rtx),
        pytest.param("double-mainline-graphs", marks=pytest.mark.rtx),
        pytest.param("double-cuda", marks=pytest.mark.rtx),
        pytest.param("gpu-cuda", marks=pytest.mark.gpu),
        pytest.param("gpu", marks=pytest.mark.gpu),
        pytest.param("gpu-graphs", marks=pytest.mark.gpu),
    ]
)
def start(request):
    kind = request.param
    has_plans = kind != "onnxruntime" and not kind.endswith("cuda")
    if kind.startswith("double"):
        request.getfixturevalue("plug")(DOUBLES[kind])
    if kind.endswith("cuda"):
        gpu = cuda_gpu()
    elif kind.startswith("gpu"):
        need_tensorrt()

    def start(model):
        if kind == "onnxruntime":
            return stack.enter_context(closing(OnnxRuntimeEngine(model.path)))
        if kind.endswith("cuda"):
            return stack.enter_context(closing(load_on_cuda(model.path, gpu)))
        return stack.enter_context(closing(model.load(cuda_graphs=kind.endswith("graphs"))))

    start.is_rtx = has_plans and probe().release.is_rtx
    with ExitStack() as stack:
        yield start


def ramp(rows, first=0):
    return np.arange(first, first + 2 * rows, dtype=np.float32).reshape(rows, 2)


def profile_around(case):
    """The tightest one that holds each of a case's requests."""
    profile = {}
    for name, first in case.requests[0][0].items():
        arrays = [inputs[name] for inputs, _ in case.requests]
        shapes = np.array([array.shape for array in arrays], int)
        values = None
        if case.name == "shape-tensor-input" and first.dtype == np.int64:
            values = [np.min(arrays, 0).tolist(), first.tolist(), np.max(arrays, 0).tolist()]
        low, high = shapes.min(0).tolist(), shapes.max(0).tolist()
        profile[name] = sizes(low, high, high, values)
    return profile


SERVING = {
    *("shape-tensor-input", "scalars", "nothing-detected", "empty-input", "time-comes-first"),
    *("odd-tensor-names", "big-integers", "input-is-also-output"),
}


@pytest.mark.parametrize("case", [c for c in CASES if c.name in SERVING], ids=lambda c: c.name)
def test_field_cases_give_their_answers(start, model, case):
    if start.is_rtx and not case.builds:
        pytest.skip("RTX builds no data-dependent output")
    engine = start(model(case.model(), profile_around(case)))

    for inputs, expected in case.requests:
        for _ in range(3):
            results = engine.run(inputs, list(expected))
            for result, wanted in zip(results, expected.values(), strict=True):
                assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("double", np.float64),
        ("float16", np.float16),
        ("bfloat16", ml_dtypes.bfloat16),
        ("int32", np.int32),
        ("bool", np.bool_),
    ],
)
def test_tensors_keep_the_datatype_of_the_file(start, model, name, dtype):
    engine = start(model(f"({name}[2,2] x) => ({name}[2,2] y) {{ y = Transpose(x) }}"))
    x = np.array([[0, 1], [0, 3]]).astype(dtype)

    (y,) = engine.run({"x": x}, ["y"])

    assert (y.dtype, y.tolist()) == (dtype, x.T.tolist())


def test_a_convolution_with_external_weights_is_right(start, model):
    rng = np.random.default_rng(0)
    w, x = (rng.standard_normal(shape, np.float32) for shape in ((64, 32, 1, 1), (1, 32, 4, 4)))
    engine = start(model("(float[1,32,4,4] x) => (float[1,64,4,4] y) { y = Conv(x, w) }", w=w))

    (y,) = engine.run({"x": x}, ["y"])

    assert_allclose(y, np.einsum("oc,nchw->nohw", w[:, :, 0, 0], x), atol=1e-4)


def test_a_scalar_can_decide_a_shape(start, model):
    text = "(int64 n) => (int64[k] y) { y = Range(zero, n, one) }"
    profile = {"n": sizes([], [], [], values=([0], [2], [9]))}
    engine = start(model(text, profile, zero=0, one=1))

    for n in (2, 9, 9, 0, 3):
        assert_array_equal(engine.run({"n": np.array(n)}, ["y"])[0], np.arange(n), strict=True)


def test_outputs_come_in_the_order_asked_for(start, model):
    text = "(float[n,2] x) => (float[n,2] a, float[n,2] b, int64[2] c)"
    engine = start(model(text + "{ a = Neg(x) b = Add(x, x) c = Shape(x) }", ROWS))

    c, a = engine.run({"x": ramp(3)}, ["c", "a"])

    assert (c.tolist(), a.tolist()) == ([3, 2], (-ramp(3)).tolist())


def test_the_caller_owns_what_it_gets(start, model):
    engine = start(model(NEGATE, ROWS))

    results = [engine.run({"x": ramp(2, first)}, ["y"])[0] for first in range(5)]
    results[0] += 1

    assert_array_equal(results[1:], [-ramp(2, first) for first in range(1, 5)])


def test_inputs_may_be_read_only_misaligned_or_strided(start, model):
    engine = start(model(NEGATE, ROWS))
    misaligned = np.frombuffer(b"\0" + ramp(3).tobytes(), np.float32, offset=1).reshape(3, 2)

    for x in (misaligned, ramp(6)[::2], np.asfortranarray(ramp(3))):
        assert_array_equal(engine.run({"x": x}, ["y"])[0], -x)


def test_many_threads_each_get_their_own_answer(start, model):
    engine = start(model(NEGATE, ROWS))
    requests = [ramp(rows, first) for first, rows in enumerate([1, 2, 2, 2, 64, 0, 7, 7] * 8)]

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda x: engine.run({"x": x}, ["y"])[0], requests))

    for x, y in zip(requests, results, strict=True):
        assert_array_equal(y, -x, strict=True)


def test_inputs_that_contradict_each_other_leave_the_engine_usable(start, model):
    text = "(float[n,2] x, float[m,2] z) => (float[n,2] y) { y = Add(x, z) }"
    engine = start(model(text, ROWS | {"z": ROWS["x"]}))

    with pytest.raises(BadInput, match="cannot run these inputs"):
        engine.run({"x": ramp(2), "z": ramp(3)}, ["y"])

    assert_array_equal(engine.run({"x": ramp(2), "z": ramp(2)}, ["y"])[0], 2 * ramp(2))
