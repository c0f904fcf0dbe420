"""Requests beyond the ranges of a plan. The plan is real, and the double runs it."""

import asyncio
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.backends.tensorrt.plans import TRAITS
from engines.records.report import Port
from engines.records.signature import Signature
from service.errors import QueueFull
from service.limits import RequestLimits
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
from service.serving.endpoint import ModelEndpoint
from tests.doubles.fixtures import plug  # noqa: F401
from tests.engines.backends.loading import Model, sizes
from tests.servers import PATIENCE
from tests.service.serving.asking import Supplying, ask, means

pytestmark = pytest.mark.rtx
NEGATION = "(float[n, m] x) => (float[n, m] y) { y = Neg(x) }"
PROFILE = {"x": sizes([1, 1], [2, 2], [4, 8])}


class Spare(OnnxRuntimeEngine):
    def run(self, inputs, outputs):
        self.shapes.append(inputs["x"].shape)
        return super().run(inputs, outputs)


class Served:
    """The user has bounded the rows, and the second axis has a default range."""

    def __init__(self, model):
        self.model, self.traffic, self.may_load = model, Traffic(), threading.Event()
        self.shapes = []

    def open_spare(self):
        assert self.may_load.wait(PATIENCE)
        spare = Spare(self.model.path)
        spare.shapes = self.shapes
        return spare

    def run(self, scenario, profile=PROFILE):
        x, y = (Port(name=name, datatype="FP32", shape=["n", "m"]) for name in "xy")
        signature = Signature(
            inputs=[x],
            outputs=[y],
            profiles=[profile],
            bounded_axes={"x": [0]},
            batched_inputs=["x"],
        )

        async def main():
            spare = Supplying(self.open_spare, Spare.traits)
            settings = ModelConfig(), means(RequestLimits(max_queue=4)), self.traffic
            plan = Supplying(self.model.load, TRAITS)
            endpoint = ModelEndpoint("m", 1, plan, signature, *settings, spare)
            try:
                await scenario(lambda x: ask(endpoint, {"x": x}, ["y"]))
            finally:
                self.may_load.set()
                await endpoint.close()

        asyncio.run(main())


@pytest.fixture
def served(plug, tmp_path):  # noqa: F811
    plug()
    return Served(Model(tmp_path, NEGATION, [PROFILE], {}))


def numbers(rows, columns):
    return np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)


def test_requests_in_range_are_answered_while_the_spare_loads_and_its_queue_is_full(served):
    async def scenario(ask):
        beyond = [ask(numbers(1, 9 + n)) for n in range(4)]
        with pytest.raises(QueueFull):
            await ask(numbers(1, 9))

        (y,) = await ask(numbers(9, 8))

        assert_array_equal(y, -numbers(9, 8))
        assert not any(each.done() for each in beyond)
        served.may_load.set()
        assert [(await each)[0].shape for each in beyond] == [(1, 9), (1, 10), (1, 11), (1, 12)]

    served.run(scenario)

    assert (served.traffic.successes, served.traffic.beyond_range) == (5, 4)
    assert served.traffic.failures == {"unavailable": 1}


@pytest.mark.parametrize("columns", [8, 100], ids=["foreseen", "refused by the plan"])
def test_the_spare_splits_rows_beyond_the_users_range_as_a_cpu_server_does(served, columns):
    async def scenario(ask):
        assert_array_equal((await ask(numbers(10, 9)))[0], -numbers(10, 9))

    served.may_load.set()
    served.run(scenario, {"x": sizes([1, 1], [2, 2], [4, columns])})

    assert served.shapes == [(4, 9), (4, 9), (2, 9)]
    assert (served.traffic.successes, served.traffic.failures) == (1, {})
