"""The scheduler on a real engine. Requests submitted in one turn of the loop queue together."""

import asyncio
import gc
import threading
import time
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.errors import BadInput
from engines.records.report import InputRange, Port
from engines.records.signature import Signature
from service.errors import QueueFull, Unavailable
from service.limits import RequestLimits
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
from service.serving.admission import Admission
from service.serving.pace import Pace
from service.serving.request import Request
from service.serving.scheduler import Scheduler
from tests.cases.graphs import proto
from tests.service.serving.asking import Supplying, means

TABLE = np.arange(100, dtype=np.float32) * 10
LOOKUP = """(int64[n, m] i, float gain) => (float[n, m] y, float[n, m] plain) {
    plain = Gather(table, i)
    y = Mul(plain, gain)
}"""
SIGNATURE = Signature(
    inputs=[
        Port(name="i", datatype="INT64", shape=["n", "m"]),
        Port(name="gain", datatype="FP32", shape=[]),
    ],
    outputs=[Port(name=name, datatype="FP32", shape=["n", "m"]) for name in ("y", "plain")],
    batched_inputs=["i"],
)


class Observed(OnnxRuntimeEngine):
    def run(self, inputs, outputs):
        self.shapes.append(inputs["i"].shape)
        self.threads.append(threading.current_thread())
        return super().run(inputs, outputs)

    def close(self):
        """The tests share it."""


class Asker:
    def __init__(self, scheduler, i, gain=1, outputs=("y",), timeout=None):
        self.answer = asyncio.get_running_loop().create_future()
        self.finish, self.fail = self.answer.set_result, self.answer.set_result
        inputs = {"i": np.int64(i), "gain": np.array(gain, np.float32)}
        self.request = Request(inputs, outputs, timeout)
        scheduler.submit(self.request, self)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    path = tmp_path_factory.mktemp("lookup") / "model.onnx"
    path.write_bytes(proto(LOOKUP, table=TABLE).SerializeToString())
    return Observed(path)


def run(engine, scenario, config=None, limits=None, **signature):
    async def main():
        changed = SIGNATURE.model_copy(update=signature)
        settings = config or ModelConfig(), means(limits), Traffic()
        scheduler = Scheduler("m", Supplying(lambda: engine, engine.traits), changed, *settings)
        await scheduler.residence.load()
        try:
            return await scenario(scheduler)
        finally:
            assert scheduler.traffic.waiting == 0
            await scheduler.close()

    engine.shapes, engine.threads = [], []
    return asyncio.run(main())


def ask_together(engine, *requests, **setup):
    async def scenario(scheduler):
        askers = [Asker(scheduler, *request) for request in requests]
        return [await asker.answer for asker in askers]

    return run(engine, scenario, **setup)


def within(*ranges):
    """Profiles, each given as the least and the most of `i`."""
    profiles = [{"i": InputRange(min=low, opt=low, max=high)} for low, high in ranges]
    return {"profiles": profiles, "bounded_axes": {"i": [0, 1]}}


def test_requests_that_have_queued_share_a_run(engine):
    answers = ask_together(engine, [[[1]]], [[[2], [3]]], [[[4]]])

    assert [y.tolist() for (y,) in answers] == [[[10]], [[20], [30]], [[40]]]
    assert engine.shapes == [(4, 1)]


def test_only_requests_that_differ_in_nothing_but_their_rows_are_joined(engine):
    wider, louder, other_output = [[[1, 2]]], [[[1]], 2], [[[1]], 1, ("plain",)]

    answers = ask_together(engine, [[[1]]], wider, louder, other_output, [[[2]]], wider)

    assert engine.shapes == [(2, 1), (2, 2), (1, 1), (1, 1)]
    assert answers[2][0] == 20


@pytest.mark.parametrize(
    ("setup", "rows"),
    [
        ({"batched_inputs": []}, [1, 1, 1, 1, 1]),
        ({"config": ModelConfig(max_batch_size=0)}, [1, 1, 1, 1, 1]),
        ({"config": ModelConfig(max_batch_size=2)}, [2, 2, 1]),
        ({"limits": RequestLimits(max_batch=4)}, [4, 1]),
        (within(([1, 1], [3, 1])), [3, 2]),
        (within(([1, 1], [2, 1]), ([1, 2], [8, 2]), ([3, 1], [8, 1])), [2, 2, 1]),
    ],
)
def test_a_batch_keeps_within_the_proof_the_settings_and_the_profile(engine, setup, rows):
    ask_together(engine, *[[[[1]]]] * 5, **setup)

    assert [shape[0] for shape in engine.shapes] == rows


def test_a_request_beyond_the_profile_is_split_with_no_piece_below_it(engine):
    i = np.arange(9).reshape(9, 1)

    ((y,),) = ask_together(engine, [i], **within(([3, 1], [4, 1])))

    assert_array_equal(y, TABLE[i], strict=True)
    assert engine.shapes == [(4, 1), (4, 1), (3, 1)]


def test_a_bad_request_fails_alone(engine):
    before, bad, after = ask_together(engine, [[[1]]], [[[500]]], [[[2]]])

    assert (before[0], after[0]) == (10, 20)
    assert isinstance(bad, BadInput)


def test_a_bad_neighbour_does_not_use_up_a_timeout(engine):
    async def scenario(scheduler):
        bad, good = Asker(scheduler, [[500]]), Asker(scheduler, [[1]], timeout=3600)
        await asyncio.sleep(0)  # Their run has begun,
        good.request.deadline = time.perf_counter() - 3600  # and is long.
        return await bad.answer, await good.answer

    _, good = run(engine, scenario)

    assert engine.shapes == [(2, 1), (1, 1), (1, 1)]
    assert good[0] == 10


def test_a_run_that_fails_frees_its_tensors_with_no_collection(engine):
    async def scenario(scheduler):
        asker = Asker(scheduler, [[500]])
        await asker.answer
        return weakref.ref(asker.request.inputs["i"])

    gc.disable()
    try:
        assert run(engine, scenario)() is None
    finally:
        gc.enable()


@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(1, 2), st.integers(0, 105), st.integers(1, 2)),
        max_size=20,
    ),
    st.integers(1, 6),
)
def test_every_request_gets_what_it_would_get_alone(engine, cases, most):
    requests = [(np.arange(n * m).reshape(n, m) + first, gain) for n, m, first, gain in cases]

    answers = ask_together(engine, *requests, **within(([0, 1], [most, 2])))

    for (i, gain), answer in zip(requests, answers, strict=True):
        if i.size and i.max() >= len(TABLE):
            assert isinstance(answer, BadInput)
        else:
            assert_array_equal(answer[0], TABLE[i] * gain, strict=True)
    assert all(rows <= most for rows, _ in engine.shapes)


def test_a_withdrawn_request_is_never_run(engine):
    async def scenario(scheduler):
        gone, staying = Asker(scheduler, [[1], [2]]), Asker(scheduler, [[3]])
        scheduler.withdraw(gone.request)
        await staying.answer
        assert not gone.answer.done()

    run(engine, scenario)

    assert engine.shapes == [(1, 1)]


@pytest.mark.parametrize(("own", "configured"), [(1e-9, None), (None, 1e-9)])
def test_a_request_that_outwaits_its_timeout_is_not_run(engine, own, configured):
    async def scenario(scheduler):
        first, late = Asker(scheduler, [[1]], timeout=own), Asker(scheduler, [[1, 2]], timeout=own)
        return await first.answer, await late.answer

    config = ModelConfig(timeout_seconds=configured)
    first, late = run(engine, scenario, config, batched_inputs=[])

    assert first[0] == 10
    assert isinstance(late, Unavailable)
    assert engine.shapes == [(1, 1)]


@pytest.mark.parametrize("predictable", [True, False])
def test_only_runs_whose_time_is_predictable_ever_leave_the_thread(engine, predictable):
    async def scenario(scheduler):
        for _ in range(200):
            await Asker(scheduler, [[1]]).answer

    run(engine, scenario, predictable=predictable)

    assert engine.threads[0] is not threading.current_thread()
    assert (threading.current_thread() in engine.threads) == predictable


def test_a_slow_run_sends_its_size_back_to_the_thread_and_shrinks_batches():
    pace = Pace()
    pace.note(100, 1e-5, 1e-5)
    assert pace.quick_size == 100
    assert pace.most_elements > 1e6

    pace.note(100, 1, 1)

    assert pace.quick_size == 0
    assert pace.most_elements < 100


def test_a_long_queue_is_full_once_it_holds_too_much_work():
    admission = Admission("m", RequestLimits(max_queue_wait=1), None)
    admission.run_seconds = 10
    for _ in range(64):
        admission.enter(1)

    with pytest.raises(QueueFull, match=r"over 1 s of work \(--max-queue-wait\)"):
        admission.enter(1)
    admission.run_seconds = 0.001
    admission.enter(1)


def test_a_body_larger_than_the_queue_is_taken_only_alone():
    admission = Admission("m", RequestLimits().model_copy(update={"queue_bytes": 100}), None)
    admission.enter(500)

    with pytest.raises(QueueFull, match="--max-queue-size"):
        admission.enter(1)
    admission.leave()
    admission.bytes = 0
    admission.hold(80, already_held=0)
    admission.hold(80, already_held=80)
    with pytest.raises(QueueFull, match="--max-queue-size"):
        admission.hold(1, already_held=0)
