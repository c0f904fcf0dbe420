"""Engines made of engines."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.backends.spare import WithSpare
from engines.backends.staged import OpenStage, StagedEngine
from engines.errors import BadInput, OutOfMemory
from tests.doubles.control import RTX_4090
from tests.engines.backends.loading import sizes

pytestmark = pytest.mark.rtx
X = np.float32([1, 2, 3])


@pytest.fixture
def gpu(plug):
    return plug(replace(RTX_4090, cuda_provider=True))


@pytest.fixture
def negation(gpu, model):
    """Call it for a step of one backend that negates one tensor into another."""
    from engines.backends.cuda.engine import CudaEngine
    from engines.backends.tensorrt.machine import probe

    def step(backend, x, y):
        text = f"(float[n] {x}) => (float[n] {y}) {{ {y} = Neg({x}) }}"
        made = model(text, {x: sizes([1], [3], [4])})
        opener = {
            "plan": made.load,
            "cuda": lambda: CudaEngine(made.path, probe().gpu, contexts=2),
            "cpu": lambda: OnnxRuntimeEngine(made.path),
        }
        return OpenStage(opener[backend](), [x], [y])

    return step


def chain(negation, *backends):
    names = "abcdef"
    return closing(StagedEngine([negation(b, *names[i : i + 2]) for i, b in enumerate(backends)]))


def count_copies(monkeypatch):
    from cuda.bindings import runtime as cudart

    copies, copy = Counter(), cudart.cudaMemcpyAsync

    def counting(to, source, size, kind, stream):
        copies[kind.name.removeprefix("cudaMemcpy")] += 1
        return copy(to, source, size, kind, stream)

    monkeypatch.setattr(cudart, "cudaMemcpyAsync", counting)
    return copies


@pytest.mark.parametrize(("middle", "each_way"), [("cuda", 1), ("cpu", 2)])
def test_tensors_stay_on_the_gpu_between_two_stages_there(negation, monkeypatch, middle, each_way):
    with chain(negation, "plan", middle, "plan") as engine:
        copies = count_copies(monkeypatch)

        (d,) = engine.run({"a": X}, ["d"])

        assert d.tolist() == [-1, -2, -3]
        assert copies == {"HostToDevice": each_way, "DeviceToHost": each_way}


def test_an_inner_tensor_that_is_asked_for_comes_to_the_host_and_later_stages_are_skipped(
    negation, monkeypatch
):
    with chain(negation, "plan", "cuda", "plan") as engine:
        assert [y.tolist() for y in engine.run({"a": X}, ["d", "c"])] == [[-1, -2, -3], [1, 2, 3]]
        copies = count_copies(monkeypatch)

        assert engine.run({"a": X}, ["b"])[0].tolist() == [-1, -2, -3]
        assert copies == {"HostToDevice": 1, "DeviceToHost": 1}


def test_requests_in_flight_together_do_not_share_what_stays_on_the_gpu(negation):
    rows = [np.full(1 + index % 4, index, np.float32) for index in range(40)]

    with chain(negation, "plan", "cuda", "plan") as engine, ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(lambda a: engine.run({"a": a}, ["d"])[0], rows))

    assert [each.tolist() for each in answers] == [(-a).tolist() for a in rows]


def test_a_stage_that_fails_gives_back_the_contexts_of_those_before_it(negation):
    with chain(negation, "cuda", "plan") as engine:
        for _ in range(engine.concurrency + 1):
            with pytest.raises(BadInput, match="built for"):
                engine.run({"a": np.zeros(9, np.float32)}, ["c"])

        assert engine.run({"a": X}, ["c"])[0].tolist() == [1, 2, 3]


def test_the_spare_is_opened_on_first_need_and_again_if_that_failed(negation):
    attempts = []

    def open_spare():
        attempts.append(None)
        if len(attempts) == 1:
            raise OutOfMemory("No room.")
        return negation("cuda", "a", "b").engine

    plan, long = negation("plan", "a", "b").engine, {"a": np.ones(9, np.float32)}
    with closing(WithSpare(plan, open_spare)) as engine:
        engine.run({"a": X}, ["b"])
        assert not attempts
        with pytest.raises(OutOfMemory):
            engine.run(long, ["b"])
        assert [engine.run(long, ["b"])[0].sum() for _ in range(2)] == [-9, -9]

    assert len(attempts) == 2
