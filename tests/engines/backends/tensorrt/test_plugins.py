"""Operators that mainline TensorRT implements as plugins."""

import numpy as np
import pytest

from engines.backends.tensorrt.machine import probe
from engines.errors import MachineFault
from tests.doubles.control import H100

pytestmark = pytest.mark.rtx
PRODUCT = """(float[3] x, int64[2] i, float[2] u) => (float[3] y) {
    y = ScatterElements<reduction="mul">(x, i, u)
}"""


def test_a_process_that_only_builds_or_only_loads_has_the_plugins(plug, load, model):
    double, product, machine = plug(H100), model(PRODUCT), probe()
    inputs = {"x": np.float32([1, 2, 3]), "i": np.int64([2, 2]), "u": np.float32([5, 7])}

    double.has_plugins = False
    plan = product.build(machine=machine).plan
    double.has_plugins = False
    engine = load(product, plan=plan, machine=machine)

    assert engine.run(inputs, ["y"])[0].tolist() == [1, 2, 105]


def test_plugins_that_do_not_load_are_not_blamed_on_the_model(plug, model, monkeypatch):
    plug(H100)
    machine = probe()
    monkeypatch.setattr("tensorrt_rtx.init_libnvinfer_plugins", lambda *_: False)

    with pytest.raises(MachineFault, match="cannot load its plugins"):
        model(PRODUCT).build(machine=machine)
