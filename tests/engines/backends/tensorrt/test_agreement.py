"""The real parser's shapes and types against the rules'. Every other build here must agree."""

import numpy as np
import pytest

from engines.backends.tensorrt.plans import BuildRefused
from engines.records.report import TensorFact
from tests.cases.graphs import proto
from tests.doubles.control import ORIN
from tests.engines.backends.loading import sizes

pytestmark = pytest.mark.rtx
CHAIN = "(float[n,3] x) => (float[n,3] y) { [first] t = Abs(x) [second] y = Neg(t) }"
PROFILE = {"x": sizes([1, 3], [2, 3], [4, 3])}


def misreading(model, **request):
    with pytest.raises(BuildRefused) as caught:
        model.build(**request)
    (finding,) = caught.value.findings
    assert (finding.severity, finding.code) == ("error", "parser-misread")
    return finding


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_batch_first_recurrence_is_named_though_the_output_hides_it(model, op, gates):
    text = f"""(float[2,3,4] x) => (float y) {{
        [before] t = Abs(x)
        [cell] steps = {op}<hidden_size=5, layout=1>(t, w, r)
        [after] u = Neg(steps)
        [sum] y = ReduceSum<keepdims=0>(u)
    }}"""
    w, r = (np.ones((1, 5 * gates, width), np.float32) for width in (4, 5))

    finding = misreading(model(text, w=w, r=r))

    assert (finding.node, finding.op) == ("cell", op)
    assert '"steps" FP32 [2, 1, 3, 5], but ONNX defines FP32 [2, 3, 1, 5].' in finding.message


def test_a_window_that_starts_in_the_padding_is_named_as_uploaded(model):
    text = """(float[1,1,2,2] x) => (float[1,1,1,1] y) {
        [part] y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)
    }"""

    finding = misreading(model(proto(text, 22)), origins={"part": ("whole", "Pool")})

    assert (finding.node, "[1, 1, 2, 2]" in finding.message) == ("whole", True)


@pytest.mark.parametrize(
    ("datatype", "shape", "words"),
    [
        ("FP32", ["n", 3, 1], "FP32 [n, 3, 1]"),
        (None, [None, 4], "[?, 4]"),
        ("FP16", None, "FP16"),
        ("INT32", ["n", 3], "INT32 [n, 3]"),
    ],
)
def test_a_rank_a_size_or_a_type_that_differs_is_refused(model, datatype, shape, words):
    fact = TensorFact(datatype=datatype, shape=shape)

    finding = misreading(model(CHAIN, PROFILE), expected={"t": fact, "y": fact})

    assert finding.node == "first"
    assert finding.message.endswith(f'"t" FP32 [?, 3], but ONNX defines {words}.')


@pytest.mark.parametrize(
    ("datatype", "shape"), [(None, None), ("FP64", [2, 3]), ("FP32", [None, "m"])]
)
def test_what_one_side_does_not_know_is_no_disagreement(model, datatype, shape):
    expected = dict.fromkeys(("t", "y", "folded"), TensorFact(datatype=datatype, shape=shape))

    assert model(CHAIN, PROFILE).build(expected=expected).plan


def test_weak_typing_may_choose_the_precision_but_not_the_kind(plug, model):
    plug(ORIN)
    chain, weak = model(CHAIN, PROFILE), {"dynamic_ranges": {"x": 1.0}}

    assert chain.build(expected={"t": TensorFact(datatype="FP16", shape=None)}, **weak).plan
    assert misreading(chain, expected={"t": TensorFact(datatype="BOOL", shape=None)}, **weak)


def test_a_tensor_of_a_branch_is_not_taken_for_its_namesake(model):
    text = """(bool c, float[2,3] x) => (float[3,2] y) {
        chosen = If(c) <
            then_branch = a () => (float[2,3] p) { t = Abs(x) p = Neg(t) },
            else_branch = b () => (float[2,3] q) { q = Neg(x) }
        >
        t = Transpose(chosen)
        y = Abs(t)
    }"""

    assert model(text).build().plan
