"""A new version beside the live one."""

import numpy as np
import pytest

from engines.sandbox import compare
from engines.sandbox.steps import Compare, Compared
from engines.verification.accuracy import draws
from tests.cases.graphs import proto
from tests.engines.verification.accuracy.versions import version

RNG = np.random.default_rng(0)
W, RETRAINED = RNG.normal(size=(2, 4, 3)).astype("f")
X = RNG.normal(size=(70, 4)).astype("f")


def classifier(w=W, rows="n", last="Softmax"):
    nodes = f"h = MatMul(x, w) y = {last}(h)"
    return proto(f"(float[{rows}, 4] x) => (float[{rows}, 3] y) {{ {nodes} }}", w=w)


def lookup(rows):
    text = "(int64[n, 3] ids) => (float[n, 3, 4] y) { y = Gather(table, ids) }"
    return proto(text, table=np.ones((rows, 4), "f"))


@pytest.fixture
def compared(tmp_path):
    def compared(new, live, *samples, live_options=None, **options):
        ours = version(tmp_path / "new", new, samples, **options)
        theirs = version(tmp_path / "live", live, **live_options or {})
        step = Compare(submission=ours.submission, new=ours.loadable, live=theirs.loadable)
        return compare.run(step, None)

    return compared


def only_accuracy(found):
    assert found == Compared(accuracy=found.accuracy)
    return found.accuracy


@pytest.mark.parametrize(("rows", "live_rows"), [("n", "n"), (8, 8), (1, "n"), ("n", 16)])
def test_every_row_of_the_samples_counts_once(compared, rows, live_rows):
    new, live = classifier(RETRAINED, rows), classifier(W, live_rows)

    accuracy = only_accuracy(compared(new, live, {"x": X[:67]}, {"x": X[67:]}))

    assert (accuracy.against, accuracy.inputs) == ("live", "sample")
    assert (accuracy.rows, accuracy.measure) == (70, "top-1")
    assert accuracy.agreement == np.mean((X @ W).argmax(1) == (X @ RETRAINED).argmax(1)) < 0.7


def test_generated_inputs_lie_in_both_ranges_and_are_marked(compared):
    model = proto("(float[n, t] x) => (float[n, t] y) { y = Relu(x) }")

    found = compared(model, model, dim="t:1:4:20", live_options={"dim": ["t:16:64:64", "n:2"]})

    accuracy = only_accuracy(found)
    assert (accuracy.inputs, accuracy.rows, accuracy.agreement) == ("generated", 64, 1)


def test_ranges_with_nothing_in_common_are_not_compared(compared):
    found = compared(classifier(rows=2), classifier(rows=3))

    assert found == Compared(not_compared="No inputs were found that both versions answer.")


def test_another_interface_is_not_compared(compared):
    found = compared(proto("(float[n] a) => (float[n] y) { y = Neg(a) }"), classifier())

    assert found == Compared(
        not_compared='The live version needs the input "x", which this one lacks.'
    )


def test_added_outputs_and_optional_inputs_leave_agreement_whole(compared):
    nodes = "h = MatMul(x, w) z = Mul(h, gain) y = Softmax(z)"
    text = f"(float[n, 4] x, float gain) => (float[n, 3] y, float[n, 3] z) {{ {nodes} }}"

    accuracy = only_accuracy(compared(proto(text, w=W, gain=np.float32(1)), classifier()))

    assert (list(accuracy.outputs), accuracy.agreement) == (["y"], 1)
    assert accuracy.outputs["y"].max_abs_error < 1e-6


@pytest.mark.parametrize("samples", [[], [{"x": X}]])
@pytest.mark.parametrize(("weight", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_one_bad_weight_is_found(compared, samples, weight, word):
    spoilt = np.where(np.arange(12).reshape(4, 3) == 5, weight, W).astype("f")

    found = compared(classifier(spoilt, last="Abs"), classifier(last="Abs"), *samples)

    assert f'"y" has {word} on' in found.nonfinite
    assert found.accuracy.agreement == 0


def test_nan_that_the_inputs_cause_in_both_is_no_fault(compared):
    found = compared(classifier(RETRAINED, last="Log"), classifier(last="Log"))

    assert only_accuracy(found).agreement < 0.5


@pytest.mark.parametrize("samples", [[], [{"ids": np.array([[1, 2, 50]])}]])
def test_a_table_that_has_shrunk_is_found(compared, samples):
    found = compared(lookup(10), lookup(100), *samples)

    assert "which the live version answers" in found.unrunnable


def test_rows_that_only_the_new_version_answers_are_left_out(compared):
    found = compared(lookup(100), lookup(10), {"ids": [[1, 2, 50]]}, {"ids": [[1, 2, 3]] * 2})

    assert (found.accuracy.rows, found.unrunnable) == (2, None)
    assert "1 were left out. The live version refuses the samples" in found.not_compared


def test_a_table_that_has_grown_is_no_fault(compared):
    assert only_accuracy(compared(lookup(100), lookup(10))).agreement == 1


def test_sizes_that_must_add_up_still_do_when_they_are_cut_down(compared, monkeypatch):
    inputs = "float[n, past, 999] a, float[n, sequence, 999] b, float[n, total] gains"
    nodes = """c = Concat<axis=1>(a, b) m = ReduceSum<keepdims=0>(c, last)
        y = Einsum<equation="nt,nt->n">(m, gains)"""
    model = proto(f"({inputs}) => (float[n] y) {{ {nodes} }}", last=[2])
    monkeypatch.setattr(draws, "_MOST_WORK", 2e8)

    assert only_accuracy(compared(model, model)).rows > 1
