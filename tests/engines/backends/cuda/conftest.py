from contextlib import ExitStack, closing

import pytest

from tests.cases.graphs import proto
from tests.doubles.control import H200
from tests.engines.backends.cuda.loading import cuda_gpu, load_on_cuda


@pytest.fixture
def double(plug):
    return plug(H200)


@pytest.fixture
def on_double(double, model):
    """Call it with a graph in ONNX's text syntax. The engine is closed after the test."""
    yield from _engines(model)


@pytest.fixture(
    params=[
        pytest.param("double", marks=pytest.mark.rtx),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def on_cuda(request, model):
    """The same, on the double and on a real GPU."""
    if request.param == "double":
        request.getfixturevalue("double")
    yield from _engines(model)


def _engines(model):
    gpu = cuda_gpu()

    def load(text, opset=18, contexts=2, **weights):
        path = model(proto(text, opset, **weights)).path
        return stack.enter_context(closing(load_on_cuda(path, gpu, contexts)))

    with ExitStack() as stack:
        yield load
