"""Many engines in a small budget. They are real, and their sizes are given."""

import asyncio
import random
import threading

import numpy as np
import pytest

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.errors import OutOfMemory
from engines.records.report import Port
from engines.records.signature import Signature
from service.errors import NoRoom, Unavailable
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
from service.serving.budget import Amount
from service.serving.endpoint import ModelEndpoint
from tests.cases.small import scaler
from tests.servers import PATIENCE
from tests.service.serving.asking import Supplying, ask, means

X, Y = (Port(name=name, datatype="FP32", shape=["n", 2]) for name in "xy")
SIGNATURE = Signature(inputs=[X], outputs=[Y], predictable=False)


class Watched(OnnxRuntimeEngine):
    def __init__(self, path, fleet):
        super().__init__(path, 1)
        self._fleet, self._is_running = fleet, False
        fleet.open.add(self)
        fleet.most_open = max(fleet.most_open, len(fleet.open))

    def run(self, inputs, outputs):
        self._is_running = True
        assert self._fleet.may_run.wait(PATIENCE)
        results = super().run(inputs, outputs)
        self._is_running = False
        return results

    def close(self):
        if not self._is_running:  # Or it stays open, and the test fails.
            self._fleet.open.remove(self)
        super().close()


class Fleet:
    """Model `n` multiplies by `n`, and takes 100 bytes."""

    def __init__(self, folder, count, total, **memory):
        self.means, self.open, self.most_open = means(total=total, **memory), set(), 0
        self.may_run, self.failure = threading.Event(), None
        self.may_run.set()
        self.suppliers = [self._supplier(folder, n) for n in range(count)]
        self.traffic = [Traffic() for _ in range(count)]
        self.endpoints = [
            ModelEndpoint(f"m{n}", 1, each, SIGNATURE, ModelConfig(), self.means, self.traffic[n])
            for n, each in enumerate(self.suppliers)
        ]

    def _supplier(self, folder, n):
        (path := folder / f"{n}.onnx").write_bytes(scaler(n).SerializeToString())

        def open_engine():
            if self.failure:
                raise self.failure
            return Watched(path, self)

        return Supplying(open_engine, Watched.traits, 100)

    def ask(self, n, **more):
        return ask(self.endpoints[n], {"x": np.float32([[1, 1]])}, ["y"], **more)

    async def call(self, *numbers, **more):
        for n in numbers:
            assert (await self.ask(n, **more))[0].tolist() == [[n, n]]

    @property
    def resident(self):
        return {n for n, each in enumerate(self.endpoints) if each.is_resident}


@pytest.fixture
def run(tmp_path):
    def run(scenario, count, total, **memory):
        async def main():
            fleet = Fleet(tmp_path, count, total, **memory)
            try:
                await asyncio.wait_for(scenario(fleet), PATIENCE)
            finally:
                fleet.may_run.set()
            for each in fleet.endpoints:
                await each.close()
            assert (fleet.open, fleet.means.budget.free) == (set(), Amount(total))

        asyncio.run(main())

    return run


def test_a_model_is_loaded_once_however_many_ask(run):
    async def scenario(fleet):
        await asyncio.gather(*(fleet.call(1) for _ in range(20)))

        assert (fleet.resident, fleet.traffic[1].loads) == ({1}, 1)

    run(scenario, 2, 1000)


def test_old_versions_are_evicted_first_and_then_the_least_recently_used(run):
    async def scenario(fleet):
        fleet.suppliers[2].is_live = False
        await fleet.call(0, 1, 0, 2, 3)
        assert fleet.resident == {0, 1, 3}

        await fleet.call(4)
        assert fleet.resident == {0, 3, 4}

        await fleet.call(1)
        assert (fleet.traffic[1].evictions, fleet.traffic[1].early_reloads) == ({"room": 1}, 1)

    run(scenario, 5, 400)


def test_an_old_version_that_nobody_calls_leaves_by_itself(run):
    async def scenario(fleet):
        fleet.suppliers[0].is_live = False
        await fleet.call(0, 1)
        tidying = asyncio.create_task(fleet.means.budget.keep_tidy())
        while len(fleet.open) > 1:
            await asyncio.sleep(0.05)
        tidying.cancel()

        assert fleet.resident == {1}

    run(scenario, 2, 1000, keep_unused=0.01)


def test_a_model_with_work_in_flight_stays_and_whoever_waits_gets_room_or_a_503(run):
    async def scenario(fleet):
        await fleet.call(0)
        fleet.may_run.clear()
        busy = fleet.ask(0)

        with pytest.raises(NoRoom, match="Loading the model needs"):
            await fleet.ask(1)
        with pytest.raises(Unavailable, match="timeout expired"):
            await fleet.ask(1, timeout=0.01)
        fleet.may_run.set()

        await asyncio.gather(busy, fleet.call(1))
        assert fleet.resident == {1}

    run(scenario, 2, 150, memory_wait=1)


def test_a_model_that_is_never_idle_takes_turns_with_one_that_waits(run):
    async def scenario(fleet):
        async def client():
            while not other.done():
                await fleet.call(0)

        await fleet.call(0)
        other = asyncio.ensure_future(fleet.call(1))

        await asyncio.gather(other, *(client() for _ in range(16)))

    run(scenario, 2, 150, memory_wait=20)


def test_a_load_that_fails_is_tried_again_by_the_next_request(run):
    async def scenario(fleet):
        fleet.failure = OutOfMemory("No memory.")
        answers = await asyncio.gather(fleet.ask(0), fleet.ask(0), return_exceptions=True)
        assert answers == [fleet.failure] * 2

        fleet.failure = None
        await fleet.call(0)

    run(scenario, 1, 1000)


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_loads_and_large_runs_is_answered_within_the_budget(run, seed):
    async def scenario(fleet):
        rng = random.Random(seed)

        async def client():
            for _ in range(15):
                await fleet.call(rng.randrange(12), peak=rng.choice([0, 10, 150, 400]))
                assert fleet.means.budget.free.cpu >= 0

        await asyncio.gather(*(client() for _ in range(16)))

        assert fleet.most_open <= 5

    run(scenario, 12, 500, memory_wait=PATIENCE)
