"""Fixtures for a conftest.py to import."""

import gc

import pytest

from engines.backends.releases import RTX, installed_module
from tests.doubles.control import RTX_4090, Double


@pytest.fixture
def plug(tmp_path, monkeypatch):
    """Call it to give this process a GPU, or another one. A breach or a leak fails the test."""
    if installed_module() != RTX:
        pytest.skip("the double needs tensorrt-rtx to be the only TensorRT installed")
    from tests.doubles import provider  # It needs cuda-bindings, which comes with TensorRT.

    doubles = []

    def plug(hardware=RTX_4090):
        monkeypatch.undo()
        doubles.append(Double.create(tmp_path / "gpu", hardware))
        double = doubles[-1].install(monkeypatch.setattr, monkeypatch.setitem)
        provider.install(double, monkeypatch.setattr)
        return double

    # No collection may hide that an engine waits for one to free its memory.
    gc.disable()
    yield plug
    gc.enable()
    for double in doubles[-1:]:
        double.assert_clean()
