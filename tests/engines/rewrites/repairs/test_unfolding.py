"""Sequences of known length, and the branches and trips that are known ahead."""

import onnx_ir as ir
import pytest

from benchmarks.support_agreement import build_checked, check
from engines.graph import intake
from engines.profiles import choose_ranges
from engines.records.options import Options
from engines.records.targets import TARGETS
from engines.rewrites.repairs import repair
from engines.rules import infer
from engines.support import check_support
from tests.cases.graphs import proto
from tests.engines.rewrites.repairs.exports import answers, assert_left_alone, assert_rescued, feeds
from tests.engines.rewrites.repairs.running import assert_same

RTX = TARGETS["tensorrt-rtx"]
PORTS = """(float[n,3,4] x) => (float[] y) <int64 i0={0}, int64 i1={1}, int64 i3={3},
    int64 last={-1}, int64[2] sizes={1,3}, int64[1] v0={0}, int64[1] v1={1}, bool yes={1}>"""
SEQUENCES = {
    "split, with a shorter last part": """s = SplitToSequence<axis=2>(x, i3)
        a = SequenceAt(s, i0)  b = SequenceAt(s, last)  y = Mul(a, b)""",
    "split by sizes": "s = SplitToSequence<axis=-1>(x, sizes)  y = SequenceAt(s, i1)",
    "unbind and stack": """s = SplitToSequence<axis=1, keepdims=0>(x)
        y = ConcatFromSequence<axis=-1, new_axis=1>(s)""",
    "a list": """a = Neg(x)  b = Abs(x)  e = SequenceEmpty()  s = SequenceInsert(e, x)
        t = SequenceInsert(s, a, last)  u = SequenceInsert(t, b)  v = SequenceErase(u, i1)
        c = ConcatFromSequence<axis=1>(v)  n = SequenceLength(v)  f = Cast<to=1>(n)
        y = Mul(c, f)""",
    "a list that a loop fills": """s = SplitToSequence<axis=1, keepdims=0>(x, i1)
        n = SequenceLength(s)  e = SequenceEmpty()
        t, scanned = Loop(n, yes, e) <body = b (int64 i, bool c, seq(float[]) l)
                                             => (bool d, seq(float[]) m, float[] q) {
            p = SequenceAt(s, i)  q = Exp(p)  m = SequenceInsert(l, p)  d = Identity(c) }>
        a = ConcatFromSequence<axis=0, new_axis=1>(t)  y = Add(a, scanned)""",
    "a map": """a = Neg(x)  s = SequenceConstruct(x, a)
        t = SequenceMap(s, x) <body = b (float[] p, float[] q) => (float[] r) { r = Max(p, q) }>
        y = ConcatFromSequence<axis=0>(t)""",
}


def squeeze(axis):
    """As PyTorch's older exporter writes `x.squeeze(axis)`, on a shape it has lost."""
    return f"""own = Shape(x)  h = Reshape(x, own)
        s = Shape(x)  d = Gather(s, v{axis})  c = Equal(d, v1)
        z = If(c) <then_branch = t () => (float[] a) {{ a = Squeeze(h, v{axis}) }},
                   else_branch = e () => (float[] b) {{ b = Identity(x) }}>
        y = Relu(z)"""


def model_of(body, opset=18):
    return proto(f"{PORTS} {{ {body} }}", opset)


@pytest.mark.rtx
@pytest.mark.parametrize("name", SEQUENCES)
def test_a_sequence_becomes_tensors(name):
    assert_rescued(model_of(SEQUENCES[name]), "dissolved-sequence")


def test_before_opset_13_axes_and_sizes_are_attributes():
    assert_rescued(model_of(SEQUENCES["unbind and stack"], 11), "dissolved-sequence", build=False)


def test_each_of_many_splits_may_need_the_shape_from_the_one_before():
    layers = [
        f"""s{i} = SplitToSequence<axis=1, keepdims=0>(x{i}, i1)
            x{i + 1} = ConcatFromSequence<axis=2, new_axis=1>(s{i})"""
        for i in range(12)
    ]
    model = model_of(f"x0 = Abs(x) {' '.join(layers)} y = Neg(x12)")

    assert_rescued(model, "dissolved-sequence", build=False)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param("s = SplitToSequence(x)  y = SequenceAt(s, last)", id="a dynamic length"),
        pytest.param("s = SequenceConstruct(x)  y = SequenceAt(s, i1)", id="beyond the end"),
        pytest.param(
            "s = SequenceConstruct(x, x, x, x)  n = Size(x)  y = SequenceAt(s, n)",
            id="a dynamic position",
        ),
        pytest.param(squeeze(0), id="a branch that the batch decides"),
    ],
)
def test_what_is_known_only_at_run_time_stays(body):
    assert_left_alone(model_of(body))


@pytest.mark.rtx
def test_the_builder_refuses_a_branch_that_is_never_taken_until_it_is_gone():
    model = model_of(squeeze(1))
    checked = check(model.SerializeToString(), repair=False)

    assert checked.report.verdict == "unsupported"
    assert not build_checked(checked).built
    assert_rescued(model, "inlined-subgraph")


@pytest.mark.parametrize(
    "test", ["c = Equal(d, v1)", "k = Sub(d, v1)  f = Cast<to=9>(k)  c = Not(f)"]
)
@pytest.mark.parametrize(("dim", "rows"), [("n:1", [1]), ("n:2:4:8", [2, 8]), ("n:1:4:8", [])])
def test_ranges_that_the_user_gives_decide_a_branch(dim, rows, test):
    body = squeeze(0).replace("c = Equal(d, v1)", test)
    original, model = model_of(body), intake.from_proto(model_of(body)).model
    facts = infer(model)
    ranges = choose_ranges(model, facts, Options.parse({"dim": dim}), RTX)

    rewrites = repair(model, facts, RTX, check_support(model, facts, RTX, []), ranges)

    assert [rewrite.code for rewrite in rewrites] == ["inlined-subgraph"] * bool(rows)
    for feed in feeds(original, rows):
        assert_same(answers(ir.to_proto(model), feed), answers(original, feed))
