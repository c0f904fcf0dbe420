"""A new version beside the live one."""

import numpy as np
import pytest

from engines.sandbox import compare
from engines.sandbox.steps import Compare, Compared
from engines.verification.accuracy import draws, edges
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


def through(nodes, shape="n, 4", out=None, **weights):
    return proto(f"(float[{shape}] x) => (float[{out or shape}] y) {{ {nodes} }}", **weights)


def positions(rows, hidden=False):
    """With `hidden`, the rules cannot tell how long a sequence the table allows."""
    counted = "ones = Equal(ids, ids) c = Cast<to=7>(ones) r = CumSum<exclusive=1>(c, one)"
    ranged = "s = Shape(ids) t = Gather(s, one) r = Range(zero, t, one)"
    nodes = (
        f"{counted if hidden else ranged} p = Gather(at, r) e = Gather(words, ids) y = Add(e, p)"
    )
    tables = {"at": np.ones((rows, 4), "f"), "words": np.ones((9, 4), "f")}
    text = f"(int64[batch, sequence] ids) => (float[batch, sequence, 4] y) {{ {nodes} }}"
    return proto(text, **tables, one=np.int64(1), zero=np.int64(0))


def strided(step):
    nodes = f"p = MaxPool<kernel_shape=[{step}], strides=[{step}]>(x) u = Resize(p, , k)"
    return through(f"{nodes} y = Add(u, x)", "n, 1, t", k=np.float32([1, 1, step]))


def shifted_lookup(table):
    text = "(int64[n, 3] ids) => (float[n, 3, 4] y) { i = Add(ids, two) y = Gather(table, i) }"
    return proto(text, table=table, two=np.int64(2))


@pytest.mark.parametrize(
    ("new", "live", "what"),
    [
        (through("y = Reshape(x, s)", s=[1, 4]), through("y = Neg(x)"), "shape [2, 4]"),
        (positions(256), positions(512), "shape [2, 257]"),
        (positions(900), positions(1000), "shape [2, 1000]"),
        (positions(256, hidden=True), positions(512, hidden=True), "shape [1, 512]"),
        (strided(8), strided(4), ", 1, 4]"),
        (lookup(29_998), lookup(30_000), "the value 29999"),
        (*(shifted_lookup(np.ones((n, 4), "f")) for n in (99, 100)), "the value 97"),
    ],
)
def test_sizes_and_indices_that_only_the_live_version_takes_are_found(compared, new, live, what):
    assert what in compared(new, live).unrunnable


@pytest.mark.parametrize(
    ("new", "live"),
    [
        (positions(512), positions(256)),
        (positions(300), positions(300, hidden=True)),
        (strided(4), strided(8)),
        (through("y = Neg(x)"), through("y = Reshape(x, s)", s=[1, 4])),
    ],
)
def test_the_same_limit_on_sizes_or_a_wider_one_is_no_fault(compared, new, live):
    only_accuracy(compared(new, live))


def test_the_rules_decide_on_a_size_that_is_too_costly_to_run(compared, monkeypatch):
    monkeypatch.setattr(edges, "_MOST_WORK_TO_CONFIRM", 0)

    assert "shape [2, 257]" in compared(positions(256), positions(512)).unrunnable


def test_a_sample_adds_to_the_generated_inputs(compared):
    live = through("a = Abs(x) y = Sqrt(a)")

    found = compared(through("y = Sqrt(x)"), live, {"x": np.ones((2, 4), "f")})

    assert "NaN on generated inputs" in found.nonfinite
    assert (found.accuracy.inputs, found.accuracy.rows) == ("sample", 2)


def naive_softmax(w):
    nodes = "h = MatMul(x, w) e = Exp(h) t = ReduceSum(e, a) y = Div(e, t)"
    return through(nodes, out="n, 3", w=w, a=[1])


TABLE = np.ones((30_000, 4), "f")
SPOILT = np.where(np.arange(30_000)[:, None] == 103, np.nan, TABLE)


@pytest.mark.parametrize(
    ("new", "live", "what"),
    [
        (naive_softmax(W), classifier(), "inputs from 0 to 255"),
        (
            through("h = Div(x, k) e = Exp(h) y = Log(e)", "n, 8000", k=np.float32(100)),
            through("y = Neg(x)", "n, 8000"),
            "16-bit audio",
        ),
        (through("a = Abs(x) y = Div(x, a)"), through("y = Sign(x)"), "inputs of zero"),
        (shifted_lookup(SPOILT), shifted_lookup(TABLE), 'the value 101 in input "ids"'),
    ],
)
def test_values_that_noise_misses_are_tried(compared, new, live, what):
    assert f"on {what}, where" in compared(new, live).nonfinite


def exponential(w):
    return through("h = MatMul(x, w) y = Exp(h)", out="n, 3", w=w)


@pytest.mark.parametrize(
    ("new", "live"),
    [
        (naive_softmax(RETRAINED), naive_softmax(W / 20)),
        (exponential(abs(W)), exponential(-abs(W))),
        (shifted_lookup(SPOILT * 2), shifted_lookup(SPOILT)),
    ],
)
def test_what_the_live_version_escapes_by_chance_or_has_too_is_no_fault(compared, new, live):
    only_accuracy(compared(new, live))


@pytest.mark.parametrize(
    ("live", "shapes"),
    [
        (through("y = ReduceSum(x, a)", out="n, 1", a=[1]), ("[8]", "[8, 1]")),
        (through("y = ReduceSum<keepdims=0>(x, a)", out="n", a=[1]), ("[]", "[1]")),
    ],
)
def test_the_ranks_that_outputs_really_have_are_compared(compared, live, shapes):
    new = through("h = ReduceSum(x, a) y = Squeeze(h)", out="n", a=[1])
    new.graph.output[0].type.tensor_type.ClearField("shape")

    found = compared(new, live).reshaped

    assert f"has the shape {shapes[0]} on" in found
    assert found.endswith(f"live version has {shapes[1]}.")
