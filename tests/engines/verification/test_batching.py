"""The numbers have the last word. A wrong engine is ONNX Runtime on another graph."""

import numpy as np
import pytest

from benchmarks.verification_harness import default_profiles, onnxruntime_opener
from engines.backends.tensorrt.plans import TRAITS
from engines.comparison.tolerances import default_tolerances
from engines.describing import describe_ports
from engines.records.options import Options
from engines.records.report import Batching
from engines.records.signature import Signature
from engines.rules import infer
from engines.verification.batching import confirm
from tests.cases.graphs import graph

PROVED = Batching(safe=True, reason="Proved.")
CONSTANTS = {"first": np.int64([0]), "zero": np.float32(0), "table": np.float32([1, 2])}


class Watched:
    def __init__(self, engine, traits):
        self._engine, self.traits, self.seen = engine, traits or engine.traits, []

    def run(self, inputs, outputs):
        self.seen.append(inputs["x"])
        return self._engine.run(inputs, outputs)


@pytest.fixture
def tried(tmp_path):
    def run(body, served=None, traits=None, sample=None, x="float[n, 4]", **options):
        model, candidate = (
            graph(f"({x} x) => (float[n, ?] y) {{ {text} }}", **CONSTANTS)
            for text in (body, served or body)
        )
        facts = infer(model)
        signature = Signature(
            inputs=describe_ports(model.graph.inputs, facts),
            outputs=describe_ports(model.graph.outputs, facts),
            profiles=default_profiles(model, Options(**options)),
            batched_inputs=["x"],
        )
        engine = Watched(onnxruntime_opener(tmp_path)(candidate), traits)
        tolerances = default_tolerances("FP32")
        return confirm(PROVED, model, signature, engine, tolerances, sample), engine.seen

    return run


def test_independent_rows_are_confirmed_between_a_huge_row_and_one_of_nan(tried):
    batching, seen = tried("y = Softmax(x)")

    assert (batching.safe, batching.confirmed) == (True, True)
    assert [len(x) for x in seen] == [1, 1, 3, 3]
    assert (seen[-1][0] > 1e38).all()
    assert np.isnan(seen[-1][2]).all()


@pytest.mark.parametrize(
    ("served", "when"),
    [
        ("y = Softmax<axis=0>(x)", "when rows run together"),
        ("s = ReduceSum(x, first)  z = Mul(s, zero)  y = Add(x, z)", "when the other rows change"),
    ],
    ids=["mixes rows", "lets NaN through"],
)
def test_an_engine_that_mixes_rows_overrules_the_proof(tried, served, when):
    batching, _ = tried("y = Identity(x)", served)

    assert (batching.safe, batching.confirmed) == (False, False)
    assert f'a row of "y" changes {when}' in batching.reason


@pytest.mark.parametrize(
    ("dim", "rows"), [("n:1:1:2", [1, 1, 2, 2]), ("n:4:4:8", [4, 4, 6, 6]), ("n:1", [])]
)
def test_a_plan_is_run_only_within_its_profile(tried, dim, rows):
    batching, seen = tried("y = Neg(x)", traits=TRAITS, dim=dim)

    assert batching.confirmed
    assert [len(x) for x in seen] == rows


def test_nan_is_kept_from_a_graph_that_makes_indices_of_numbers(tried):
    batching, seen = tried("a = Tanh(x)  i = Cast<to=7>(a)  y = Gather(table, i)")

    assert batching.confirmed
    assert all(np.isfinite(x).all() for x in seen)


def test_a_model_that_no_generated_input_can_run_is_confirmed_only_by_its_sample(tried):
    body = "k = Constant<value_int=100>()  i = Sub(x, k)  y = Gather(table, i)"

    without, _ = tried(body, x="int64[n, 1]")
    with_sample, _ = tried(body, x="int64[n, 1]", sample={"x": np.int64([[100], [101]])})

    assert (without.safe, without.confirmed, with_sample.confirmed) == (True, False, True)
    assert "No run could confirm it" in without.reason


def test_outputs_that_are_all_nan_confirm_nothing(tried):
    batching, _ = tried("z = Mul(x, zero)  y = Div(z, z)")

    assert (batching.safe, batching.confirmed) == (True, False)


def test_a_costly_model_is_confirmed_in_two_runs_and_still_refuted(tried, monkeypatch):
    monkeypatch.setattr("engines.verification.batching._COSTLY", 0)

    batching, seen = tried("y = Neg(x)")

    assert (batching.confirmed, [len(x) for x in seen]) == (True, [1, 3])
    assert not tried("y = Softmax(x)", "y = Softmax<axis=0>(x)")[0].safe
