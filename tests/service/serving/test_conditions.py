"""The sizes that a graph cannot run, beside what ONNX Runtime makes of them."""

import itertools
import re

import numpy as np
import onnxruntime
import pytest

from engines.describing import describe_ports
from engines.needs import find_needs
from engines.records.signature import Signature
from engines.rules import infer
from service.errors import BadRequest
from service.limits import RequestLimits
from service.model_config import ModelConfig
from service.serving.contract import Contract
from service.serving.sizes import Estimator
from tests.cases.graphs import graph, proto

WEIGHTS = {
    "table": np.ones((512, 1), np.float32),
    "window": np.ones((1, 1, 400), np.float32),
    "zero": np.int64([0]),
    "one": np.int64([1]),
    "eights": np.int64([-1, 8]),
    "row": np.int64([1, 1, -1]),
}
GRAPHS = {
    "positions": """(float[length, 1] x) => (float[length, 1] y) {
        n = Shape<end = 1>(x)
        used = Slice(table, zero, n)
        y = Add(x, used)
    }""",
    "window": """(float[length, 1] x) => (float[1, 1, m] y) {
        signal = Reshape(x, row)
        y = Conv(signal, window)
    }""",
    "frames": "(float[length, 1] x) => (float[m, 8] y) { y = Reshape(x, eights) }",
    "pair": "(float[a, 1] x, float[b, 1] z) => (float[m, 1] y) { y = Add(x, z) }",
}


def signature_of(text, opset=18):
    model = graph(text, opset, **WEIGHTS)
    facts = infer(model)
    inputs, outputs = (describe_ports(v, facts) for v in (model.graph.inputs, model.graph.outputs))
    return Signature(inputs=inputs, outputs=outputs, needs=find_needs(model, facts))


def contract_of(name):
    return Contract(signature_of(GRAPHS[name]), ModelConfig(), RequestLimits())


@pytest.mark.parametrize(
    ("name", "sizes", "words"),
    [
        ("positions", [600], 'length, on axis 0 of input "x", may be at most 512, but got 600'),
        ("positions", [10**9], "may be at most 512"),
        ("window", [7], "must be at least 400, but got 7. At Conv"),
        ("frames", [30], "could be 24 or 32"),
        ("pair", [2, 3], 'a = 2 (axis 0 of "x") and b = 3 (axis 0 of "z")'),
    ],
)
def test_a_refusal_names_the_dim_and_what_would_work(name, sizes, words):
    with pytest.raises(BadRequest, match=re.escape(words)):
        contract_of(name).check_shapes({x: (n, 1) for x, n in zip("xz", sizes, strict=False)})


@pytest.mark.parametrize("name", GRAPHS)
def test_just_the_sizes_that_onnxruntime_cannot_run_are_refused(name):
    onnxruntime.set_default_logger_severity(4)
    session = onnxruntime.InferenceSession(proto(GRAPHS[name], **WEIGHTS).SerializeToString())
    contract = contract_of(name)

    def works(call, *arguments):
        try:
            call(*arguments)
        except Exception:
            return False
        return True

    for sizes in itertools.product([1, 2, 8, 399, 400, 512, 513], repeat=len(contract.inputs)):
        shapes = {x: (n, 1) for x, n in zip(contract.inputs, sizes, strict=True)}
        inputs = {x: np.ones(shape, np.float32) for x, shape in shapes.items()}
        assert works(contract.check_shapes, shapes) == works(session.run, None, inputs), sizes


@pytest.mark.parametrize(
    ("body", "tensors"),
    [
        ("a = Neg(x)  b = Neg(a)  c = Neg(b)  y = Neg(c)", 2),
        ("a = Neg(x)  b = Neg(a)  c = Neg(b)  y = Sum(a, b, c)", 4),
        ("a = Neg(x)  b = Identity(a)  c = Identity(b)  y = Sum(a, b, c)", 2),
        ("a = Neg(table)  b = ReduceSum(a)  y = Add(x, b)", 1),
    ],
)
def test_the_estimate_counts_the_tensors_that_are_alive_together(body, tensors):
    def peak(body):
        signature = signature_of(f"(float[n, 100] x) => (float[n, 100] y) {{ {body} }}")
        return Estimator(signature).peak_bytes({"n": 1000})

    assert peak(body) == pytest.approx(tensors * peak("y = Neg(x)"), rel=0.01)
    assert 1 <= peak("y = Neg(x)") / 400_000 <= 3


def test_the_estimate_has_the_scores_inside_an_attention():
    text = "(float[1, 4, n, 8] x) => (float[1, 4, n, 8] y) { y = Attention(x, x, x) }"

    assert Estimator(signature_of(text, 23)).peak_bytes({"n": 10_000}) > 4 * 4 * 10_000**2


def test_the_estimate_has_a_value_for_each_row_and_support_vector():
    ones = ", ".join(["1.0"] * 500)
    text = f"""(float[n, 1] x) => (float[n, 1] y) {{
        y = ai.onnx.ml.SVMRegressor<kernel_type = "RBF", n_supports = 500, rho = [0.0],
            kernel_params = [1.0, 0.0, 3.0], coefficients = [{ones}], support_vectors = [{ones}]>(x)
    }}"""

    assert Estimator(signature_of(text)).peak_bytes({"n": 1000}) > 4 * 500 * 1000


LOOKUP = """(int64[n] x) => (string[n] y) {
    words = Constant<value = string[1] {"%s"}>()
    y = Gather(words, x)
}"""
BRANCHES = """(float[n] x, bool c) => (float y) {
    y = If(c) <
        then_branch = a () => (float p) { t = %s  p = ReduceSum<keepdims = 0>(t) },
        else_branch = b () => (float q) { u = Abs(x)  q = ReduceSum<keepdims = 0>(u) }>
}"""


def test_a_branch_that_may_not_be_taken_refuses_no_request():
    signature = signature_of(BRANCHES % 'Einsum<equation = "i,j->ij">(x, x)')

    assert 80_000 < Estimator(signature).peak_bytes({"n": 20_000}) < 1 << 20


@pytest.mark.parametrize(
    ("text", "is_bounded"),
    [
        ("(float[n] x) => (float[n] y) { y = Neg(x) }", True),
        ("(float[n] x) => (int64[1, m] y) { y = NonZero(x) }", False),
        ("(float[n] x, int64[1] k) => (float[m] y) { y = Tile(x, k) }", False),
        ("(string[n] x, string[1] z) => (string[n] y) { y = StringConcat(x, z) }", False),
        (LOOKUP % "short", True),
        (LOOKUP % ("long" * 1000), False),
        (BRANCHES % "Neg(x)", True),
        (BRANCHES % 'Einsum<equation = "i,j->ij">(x, x)', False),
        ("(float[n] x) => (float[n] y) { y = com.example.Unknown(x) }", False),
    ],
)
def test_a_model_is_bounded_only_if_shapes_decide_every_size(text, is_bounded):
    assert signature_of(text, 20).needs.is_bounded == is_bounded
