"""Tensors that pass between engines without leaving the GPU."""

from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from engines.backends.base import DeviceArray, SharesDeviceMemory
from engines.errors import BadInput, OutOfRange
from engines.records.report import Port
from tests.doubles.control import H100
from tests.engines.backends.loading import sizes

pytestmark = pytest.mark.rtx
X = np.float32([1, 2, 3, 4])


@pytest.fixture
def double(plug):
    return plug(H100)


@pytest.fixture
def borrowed(load):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def negate(model):
    return model("(float[n] x) => (float[n] y) { y = Neg(x) }", {"x": sizes([0], [4], [8])})


@pytest.fixture
def put(double, borrowed):
    """Call it to place an array on the device."""
    from cuda.bindings import runtime as cudart

    def put(array):
        address = cudart.cudaMalloc(array.nbytes)[1]
        borrowed.callback(cudart.cudaFree, address)
        if array.size:
            memory = double.cuda.access(address, array.nbytes, "device buffer")
            memory[:] = array.ravel().view(np.uint8)
        return DeviceArray(address, array.shape, array.dtype)

    return put


def read(double, array):
    size = int(np.prod(array.shape)) * array.dtype.itemsize
    memory = double.cuda.access(array.address, size, "device buffer")
    return memory.view(array.dtype).reshape(array.shape)


def test_a_tensor_between_two_engines_is_never_copied(double, load, negate, borrowed):
    first, second = load(negate), load(negate)
    double.cuda.calls.clear()

    (between,) = first.run_on_device({"x": X}, ["y"], {"y"}, borrowed)
    (result,) = second.run_on_device({"x": between}, ["y"], (), borrowed)

    assert isinstance(first, SharesDeviceMemory)
    assert_array_equal(result, X, strict=True)
    assert double.cuda.calls["cudaMemcpyAsync"] == 2


def test_a_kept_output_outlasts_other_requests_until_it_is_given_back(double, load, negate):
    engine = load(negate, contexts=2)

    with ExitStack() as borrowed:
        (kept,) = engine.run_on_device({"x": X}, ["y"], {"y"}, borrowed)
        for _ in range(3):
            engine.run({"x": X * 9}, ["y"])
        assert_array_equal(read(double, kept), -X, strict=True)
    with ExitStack() as borrowed:
        (again,) = engine.run_on_device({"x": X}, ["y"], {"y"}, borrowed)

    assert again == kept


def test_no_context_is_held_by_a_run_that_keeps_nothing_or_fails(double, load, model, borrowed):
    text = "(float[n] x) => (float[2,k] y) { y = Reshape(x, s) }"
    engine = load(model(text, {"x": sizes([2], [4], [8])}, s=[2, -1]), contexts=3)

    engine.run_on_device({"x": X}, ["y"], (), borrowed)
    with pytest.raises(BadInput):
        engine.run_on_device({"x": X[:3]}, ["y"], {"y"}, borrowed)

    assert len(engine._idle) == 3


@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_the_same_shape_is_read_wherever_it_lies(double, load, negate, put, borrowed, cuda_graphs):
    engine = load(negate, contexts=1, cuda_graphs=cuda_graphs)
    places = {1: X, 2: put(X * 2), 3: put(X * 3)}

    for factor in (2, 2, 2, 3, 3, 1, 1, 2):
        (result,) = engine.run_on_device({"x": places[factor]}, ["y"], (), borrowed)
        assert_array_equal(result, -X * factor)

    assert double.cuda.calls["cudaGraphLaunch"] == 4 * cuda_graphs


def test_an_empty_tensor_needs_no_address(double, load, negate, put, borrowed):
    (result,) = load(negate).run_on_device({"x": put(X[:0])}, ["y"], {"y"}, borrowed)

    assert_array_equal(result, X[:0], strict=True)


def test_shapes_and_values_on_the_device_are_held_to_the_ranges(load, model, put, borrowed):
    profile = {"x": sizes([4], [4], [4]), "s": sizes([2], [2], [2], ([1, 2], [2, 2], [2, 4]))}
    engine = load(model("(float[n] x, int64[2] s) => (float[a,b] y) { y=Reshape(x,s) }", profile))

    def reshape(x, shape):
        return engine.run_on_device({"x": put(x), "s": put(np.int64(shape))}, ["y"], (), borrowed)

    assert_array_equal(reshape(X, [1, 4])[0], [X])
    with pytest.raises(OutOfRange, match=r'"s" has the values \[4, 1\]'):
        reshape(X, [4, 1])
    with pytest.raises(OutOfRange, match=r'"x" has the shape \[2\]'):
        reshape(X[:2], [1, 2])


def test_fp64_is_converted_on_the_host_both_ways(load, model, put, borrowed):
    engine = load(model("(double[4] x) => (double[4] y) { y = Neg(x) }"))

    (result,) = engine.run_on_device({"x": put(np.float64(X))}, ["y"], {"y"}, borrowed)

    assert_array_equal(result, np.float64(-X), strict=True)


def test_a_data_dependent_output_is_kept_in_its_real_shape(double, load, model, borrowed):
    text = "(float[n] x) => (int64[1,k] y) { y = NonZero(x) }"
    engine = load(model(text, {"x": sizes([1], [2], [8])}))

    (kept,) = engine.run_on_device({"x": np.float32([0, 5, 0, 7])}, ["y"], {"y"}, borrowed)

    assert read(double, kept).tolist() == [[1, 3]]


@pytest.mark.parametrize("inside", ["float", "float16"])
def test_an_edge_stays_on_the_device_unless_it_is_cast(double, load, model, put, borrowed, inside):
    cut = model(f"({inside}[1,4,1,1] x) => ({inside}[1,4,1,1] y) {{ y = Neg(x) }}")
    cut.inputs, cut.outputs = ([Port(name=n, datatype="FP32", shape=None)] for n in "xy")
    engine = load(cut, edges={"x": (2, 2), "y": (1, 4)})

    (y,) = engine.run_on_device({"x": put(X.reshape(2, 2))}, ["y"], {"y"}, borrowed)

    assert_array_equal(read(double, y) if inside == "float" else y, -X[None], strict=True)
