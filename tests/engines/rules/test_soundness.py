"""Inferred facts, held against what ONNX's node tests expect and what ONNX Runtime computes."""

import itertools
import random

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from engines.graph import intake
from engines.records.files import ModelFiles
from engines.rules import Fact, infer
from engines.rules.dims import symbol
from tests.cases import node_tests
from tests.cases.graphs import proto
from tests.cases.inference import (
    EveryTensor,
    Score,
    contradiction,
    contradictions,
    score_node_test,
    strip_declarations,
)
from tests.cases.mutations import can_mutate, mutant

INT_MAX = 2**63 - 1


def test_the_comparison_itself_notices_a_wrong_type_rank_size_or_value():
    real, n = np.zeros((2, 3), np.float32), symbol("n")
    wrong = Fact(ir.DataType.INT64), Fact(shape=(2,)), Fact(shape=(n, n)), Fact(source=real + 1)

    assert all(contradiction(fact, real, {}) for fact in wrong)
    assert contradiction(Fact(shape=(n, n + 1)), real, {}) is None


@pytest.mark.slow
def test_a_sample_of_node_tests_is_inferred_soundly_and_almost_always_exactly():
    score = Score()
    for test in node_tests.sample(300):
        score_node_test(test, score)

    assert score.faults == []
    assert len(score.missed) <= 0.05 * score.outputs


@pytest.mark.slow
def test_a_damaged_node_test_gets_a_cause_and_never_breaks_a_rule():
    rng, codes = random.Random(0), set()
    for test in filter(can_mutate, node_tests.sample(1500)):
        model, array = mutant(test, rng)
        model = intake.from_proto(model).model
        for shapes in {}, {model.graph.inputs[0].name: array.shape}:
            codes |= {finding.code for finding in infer(model, shapes).findings}

    assert codes >= {"shape-conflict", "bad-attribute", "bad-arity"}
    assert "rule-failed" not in codes


def check_at_sizes(text, sizes, opset=18, **weights):
    """Every tensor resolves, and is right wherever the constraints hold."""
    original = proto(f"(float[1, 2, n] x, float[m] z) => (y) {{ {text} }}", opset, **weights)
    model = intake.from_proto(original).model
    facts = infer(model)
    assert (facts.findings, facts.data_dependent) == ([], {})
    assert None not in facts[model.graph.outputs[0]].shape
    run, ran = EveryTensor(onnx.ModelProto.FromString(original.SerializeToString())), 0
    for n, m in sizes:
        inputs = {"x": np.zeros((1, 2, n), np.float32), "z": np.zeros(m, np.float32)}
        if all(constraint.holds({"n": n, "m": m}) for constraint in facts.constraints):
            assert contradictions(model, facts, run(inputs), {"n": n, "m": m}) == []
            ran += 1
    assert ran >= 3


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_a_slice_clamps_as_onnx_runtime_does(step):
    ends = [-INT_MAX, -4, -1, 0, 2, 5] + [INT_MAX] * (step > 0)
    for start, end in itertools.product([-4, -1, 0, 1, 5, INT_MAX], ends):
        cut = {"start": [start], "end": [end], "axis": [2], "step": [step]}
        check_at_sizes("y = Slice(x, start, end, axis, step)", [(n, 1) for n in range(8)], **cut)


@pytest.mark.parametrize("step", [1, -2])
@pytest.mark.parametrize("bounds", ["at, two", "two, at", "at, length", "back, length"])
def test_a_slice_may_have_bounds_whose_sign_is_unknown(bounds, step):
    text = f"""length = Shape(z)  at = Sub(length, two)  back = Neg(length)
        y = Slice(x, {bounds}, two, step)"""
    check_at_sizes(text, itertools.product(range(7), range(7)), two=[2], step=[step])


@pytest.mark.parametrize(
    "node",
    [
        "Conv<strides=[2], pads=[1, 0], dilations=[2]>(x, w)",
        'Conv<strides=[3], auto_pad="SAME_UPPER">(x, w)',
        'Conv<strides=[2], auto_pad="VALID">(x, w)',
        "ConvTranspose<strides=[2], pads=[1, 1], output_padding=[1]>(x, w)",
        'ConvTranspose<strides=[2], auto_pad="SAME_LOWER">(x, w)',
        "MaxPool<kernel_shape=[3], strides=[2], ceil_mode=1>(x)",
        "MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(x)",
        "AveragePool<kernel_shape=[3], strides=[3], pads=[0, 2]>(x)",
        'Resize(x, "", scales)',
        "Pad(x, pads)",
        "Reshape(x, rows)",
        "Add(x, z)",
        'Einsum<equation="...j,k->k...j">(x, z)',
    ],
)
def test_a_symbolic_size_matches_onnx_runtime(node):
    check_at_sizes(
        f"y = {node}",
        itertools.product(range(1, 12), [1, 3]),
        w=np.ones((2, 2, 3), np.float32), scales=np.float32([1, 1, 1.5]),
        pads=[0, 0, 2, 0, 0, -1], rows=[-1, 4],
    )  # fmt: skip


@pytest.mark.parametrize(
    "arithmetic",
    [
        "d = Sub(n, m)  k = Div(d, three)",
        "d = Sub(n, m)  k = Mod(d, three)",
        "d = Sub(n, m)  k = Abs(d)",
        "a = Min(n, m)  k = Max(a, three)",
        "f = Cast<to=1>(n)  q = Div(f, seven)  r = Ceil(q)  k = Cast<to=7>(r)",
        "f = Cast<to=1>(n)  q = Mul(half, f)  r = Floor(q)  k = Cast<to=7>(r)",
        "d = Sub(n, m)  f = Cast<to=1>(d)  q = Mul(f, half)  k = Cast<to=7>(q)",
    ],
)
def test_arithmetic_on_sizes_matches_onnx_runtime(arithmetic):
    check_at_sizes(
        f"""n = Shape<start=2>(x)  m = Shape(z)  {arithmetic}
            j = Add(k, three)  y = ConstantOfShape(j)""",
        itertools.product(range(16), [0, 1, 5]),
        three=[3], seven=np.float32(7), half=np.float32(0.5),
    )  # fmt: skip


def test_a_scale_that_runtimes_round_apart_leaves_the_size_unknown(inferred):
    facts = inferred(
        '(float[10, 5, n] x) => (y) { y = Resize(x, "", by) }', by=np.float32([0.7, 0.7, 0.7])
    )

    assert facts["y"] == "float32[?, 3, ?]"


def resolve_and_run(path, inputs_at, sizes):
    model = intake.load(ModelFiles(path)).model
    strip_declarations(model)
    facts, run = infer(model), EveryTensor(onnx.load(path))
    assert (facts.findings, facts.data_dependent) == ([], {})
    for node in model.graph:
        assert all(facts[out].dtype and None not in facts[out].shape for out in node.outputs)
    for at in sizes:
        assert contradictions(model, facts, run(inputs_at(*at.values())), at) == []
    return facts


@pytest.mark.slow
def test_every_tensor_of_resnet_resolves(resnet_path):
    def inputs_at(batch):
        return {"pixel_values": np.zeros((batch, 3, 224, 224), np.float32)}

    assert resolve_and_run(resnet_path, inputs_at, [{"batch": 1}, {"batch": 2}]).constraints == []


@pytest.mark.download
def test_every_tensor_of_minilm_resolves_and_its_length_is_bounded(minilm_path):
    def inputs_at(*shape):
        return dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones(shape, int))

    sizes = [{"batch_size": b, "sequence_length": s} for b, s in ((1, 1), (2, 7), (3, 16))]
    facts = resolve_and_run(minilm_path, inputs_at, sizes)

    assert list(map(str, facts.constraints)) == ["sequence_length <= 512"]


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_a_backward_slice_that_runtimes_read_differently_has_no_size(inferred, end):
    facts = inferred(
        "(float[5] x) => (y) { y = Slice(x, back, end, , back) }", back=[-1], end=[end]
    )

    assert facts.fact("y").shape == (None,)
