"""Requests that would exhaust a machine, sent to a real server whose memory is capped."""

import gzip
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tritonclient.utils import InferenceServerException

from tests.cases.graphs import proto
from tests.cases.small import scaler
from tests.servers import Server, eventually
from tests.wire import Wire, post

pytestmark = pytest.mark.slow
BUDGET = 300
TABLE = np.random.default_rng(0).standard_normal((50, 8), np.float32)
ATTENTION = """(int64[batch, length] ids) => (float[batch, length, 8] y) {
    x = Gather(table, ids)
    keys = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, keys)
    weights = Softmax(scores)
    y = MatMul(weights, x)
}"""
EXPAND = "(float[1] x, int64[2] shape) => (float[a, b] y) { y = Expand(x, shape) }"
# Only the values of a long input tell its size, and its answer is small.
SPREAD = """(int64[n] x) => (float y) {
    size = ReduceMax(x)
    ones = ConstantOfShape<value = float[1] {1}>(size)
    y = ReduceMax<keepdims = 0>(ones)
}"""
OUTER = "(float[n, 1] x) => (float[n, n] y) { t = Transpose(x)  y = Add(x, t) }"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = "--backend", "onnxruntime", "--memory-budget", BUDGET, "--memory-wait", 2
    with Server(tmp_path_factory.mktemp("memory"), *flags) as server:
        psutil.Process(server.process.pid).rlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
        server.deploy("attention", proto(ATTENTION, table=TABLE))
        server.deploy("expand", proto(EXPAND), target="cpu")
        server.deploy("spread", proto(SPREAD), target="cpu")
        server.deploy("outer", proto(OUTER))
        server.deploy("small", scaler())
        yield server
    assert [entry for entry in server.logs() if entry["level"] == "error"] == []


@pytest.fixture(autouse=True)
def within_the_budget(server):
    """Whatever a test sends, no process grows by more than the budget, and all of it comes back."""
    before = {each: each.memory_info().rss for each in server.family()}
    for each in before:
        Path(f"/proc/{each.pid}/clear_refs").write_text("5")
    yield
    for each in set(server.family()) & before.keys():
        peak = Path(f"/proc/{each.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        assert (int(peak) << 10) - before[each] < BUDGET << 20
        eventually(lambda: each.memory_info().rss < before[each] + (40 << 20))  # noqa: B023
    for use in "runs", "answers":
        eventually(lambda: server.metric("tensorgate_memory_used_bytes", use=use) == 0)  # noqa: B023


def attend(ids):
    x = TABLE[ids].astype(float)
    weights = np.exp(x @ x.transpose(0, 2, 1))
    return weights / weights.sum(-1, keepdims=True) @ x


def refused(pattern):
    return pytest.raises(InferenceServerException, match=pattern)


def test_what_can_never_fit_gets_a_413_that_names_the_limit(server):
    # As many ids as in the request below, and quick.
    server.infer("attention", {"ids": np.zeros((40_000, 1), np.int64)})

    with refused(r"413.*needs about [\d,]+ MiB .* 300 MiB \(--memory-budget\)"):
        server.infer("attention", {"ids": np.zeros((1, 40_000), np.int64)})


def test_rows_that_fit_only_a_few_at_a_time_are_run_in_pieces(server):
    ids = np.random.default_rng(1).integers(0, 50, (61, 1000))

    y = server.infer("attention", {"ids": ids})["y"]

    assert_allclose(y[::20], attend(ids[::20]), atol=1e-3)


def test_large_requests_take_turns(server):
    ids = np.random.default_rng(2).integers(0, 50, (1, 3000))
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: server.infer("attention", {"ids": ids}), range(6)))

    assert_allclose([each["y"] for each in answers], [attend(ids)] * 6, atol=1e-3)


@pytest.mark.parametrize(
    ("rows", "flag"), [(50_000, "--max-output"), (20_000, "--memory-budget"), (0, None), (2, None)]
)
def test_the_values_of_a_shape_are_judged_before_the_run(server, rows, flag):
    runs = server.metric("tensorgate_compute_duration_seconds_count", model="expand")
    inputs = {"x": np.float32([7]), "shape": np.int64([rows, 10_000])}

    if flag is None:
        assert_array_equal(server.infer("expand", inputs)["y"], np.full((rows, 10_000), 7))
    else:
        with refused(f"413.*{flag}"):
            server.infer("expand", inputs)
        assert server.metric("tensorgate_compute_duration_seconds_count", model="expand") == runs


def test_sizes_that_data_decides_meet_a_hard_cap_which_grows_as_far_as_the_budget(server):
    server.infer("small", {"x": np.float32([[1, 2]])})
    with refused(r"413.*needs over [\d,]+ MiB .*--memory-budget"):
        server.infer("spread", {"x": np.int64([1, 500_000_000])})
    assert server.record("small")["resident"]  # What could never fit has evicted nobody.

    assert server.infer("spread", {"x": np.int64([1, 30_000_000])})["y"] == 1


def test_a_model_in_its_own_process_gives_memory_back_though_it_is_never_idle(server):
    def resident():
        assert server.infer("spread", {"x": np.int64([1])})["y"] == 1
        return sum(each.memory_info().rss for each in server.family())

    before = resident()
    server.infer("spread", {"x": np.int64([30_000_000])})

    assert resident() < before + (40 << 20)


@pytest.mark.parametrize(("count", "limit"), [(25_000_000, "half of"), (40_000_000, "a quarter")])
def test_a_small_body_cannot_grow_past_the_budget_as_it_is_decoded(server, count, limit):
    head = b'{"inputs":[{"name":"x","datatype":"INT64","shape":[%d],"data":[' % count
    body = gzip.compress(head + b"0," * (count - 1) + b"0]}]}", 1)

    headers = {"Content-Encoding": "gzip"}
    response = server.http.post("/v2/models/spread/infer", content=body, headers=headers)

    assert response.status_code == 413
    assert limit in response.text


def test_answers_that_nobody_reads_leave_room_for_other_callers(server):
    tensor = {"name": "x", "datatype": "FP32", "shape": [2500, 1], "data": [1] * 2500}
    request = {"inputs": [tensor], "parameters": {"binary_data_output": True}}
    with ExitStack() as stack:
        wires = [
            stack.enter_context(Wire(server, post("/v2/models/outer/infer", request)))
            for _ in range(16)
        ]
        eventually(lambda: server.metric("tensorgate_queue_length", model="outer"))
        assert server.infer("outer", {"x": np.float32([[3]])})["y"] == 6
        assert server.infer("small", {"x": np.float32([[1, 2]])})["y"].tolist() == [[2, 4]]
        eventually(lambda: server.metric("tensorgate_queue_length", model="outer") == 0)
        assert 100 << 20 < server.metric("tensorgate_memory_used_bytes", use="answers") < 200 << 20

        answers = [wire.read() for wire in wires[:-1]]

    assert {answer.status for answer in answers} == {200, 503}
    for answer in answers:
        if answer.status == 200:
            assert set(np.frombuffer(answer.body[-25_000_000:], np.float32)[::999]) == {2}
        else:
            assert "unread answers" in answer.error
            assert answer.headers["retry-after"] == "1"
