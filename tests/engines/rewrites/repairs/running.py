"""Runs and builds a model that is in memory, as the service would."""

import numpy as np

from engines.backends.build_request import BuildRequest
from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.backends.tensorrt.machine import probe
from engines.graph import saving


def run(model, inputs, folder):
    names = [value.name for value in model.graph.outputs]
    results = OnnxRuntimeEngine(saving.save(model, folder)).run(inputs, names)
    return dict(zip(names, results, strict=True))


def build(model, folder, profiles=()):
    """A plan from the real builder. Raises BuildRefused."""
    from engines.backends.tensorrt.builder import build_plan

    request = BuildRequest(profiles=list(profiles))
    return build_plan(saving.save(model, folder), request, probe(), lambda *step: None, None).plan


def interface(model):
    return [(value.name, value.dtype) for value in (*model.graph.inputs, *model.graph.outputs)]


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_same(found, expected, tolerance=1e-5):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert (found[name].dtype, found[name].shape) == (array.dtype, array.shape), name
        if array.dtype.kind in "iub":
            np.testing.assert_array_equal(found[name], array, name)
        else:
            wide = found[name].astype(np.float64), array.astype(np.float64)
            np.testing.assert_allclose(*wide, rtol=tolerance, atol=tolerance, err_msg=name)
