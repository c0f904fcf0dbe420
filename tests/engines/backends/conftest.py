from contextlib import ExitStack, closing

import pytest

from engines.backends.releases import installed_module
from tests.doubles.fixtures import plug  # noqa: F401
from tests.engines.backends.loading import Model


@pytest.fixture(autouse=True)
def _skip_tensorrts_lanes_without_it(request):
    """They run on any GPU, even one that TensorRT refuses, but importing them loads it."""
    if request.path.name == "test_real_cuda.py" and installed_module() is None:
        pytest.skip("TensorRT is not installed")


@pytest.fixture
def model(tmp_path_factory):
    """Call it with a graph in ONNX's text syntax, and its profiles."""
    return lambda source, *profiles, **weights: Model(
        tmp_path_factory.mktemp("model"), source, profiles, weights
    )


@pytest.fixture
def load(plug):  # noqa: F811
    """Call it to build a model and load it on the double. It is closed after the test."""
    with ExitStack() as stack:
        yield lambda model, **options: stack.enter_context(closing(model.load(**options)))
