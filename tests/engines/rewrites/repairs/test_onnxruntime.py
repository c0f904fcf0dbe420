import ml_dtypes
import numpy as np
import onnx
import pytest

from engines.errors import ModelRefused
from engines.graph import intake
from engines.reference.evaluator import Evaluator
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.rewrites.repairs.opsets import lower_opset
from tests.cases.field import CASES
from tests.cases.graphs import graph
from tests.engines.rewrites.repairs.running import assert_same, interface, noise, run

BF16 = ml_dtypes.bfloat16


def adapted(original, inputs, folder):
    """The results after adapting a model that ONNX Runtime refuses, and the rewrites' codes."""
    model, rewrites = adapt_for_onnxruntime(original)
    with pytest.raises(ModelRefused):
        run(original, inputs, folder)
    assert interface(model) == interface(original)
    return run(model, inputs, folder), {rewrite.code for rewrite in rewrites}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_field_case_runs_and_only_those_that_need_it_are_changed(case, tmp_path):
    original = intake.from_proto(case.model()).model

    model, rewrites = adapt_for_onnxruntime(original)

    needs_it = case.name in ("newest-opset", "opset-six")
    assert (model is not original, bool(rewrites)) == (needs_it, needs_it)
    assert_same(run(model, case.requests[0][0], tmp_path), case.requests[0][1])


def test_versions_from_the_future_are_lowered(tmp_path):
    original = graph("(float[2] x) => (float[2] y) { y = Relu(x) }", 99)
    original.ir_version = 99

    found, codes = adapted(original, {"x": np.float32([-1, 2])}, tmp_path)

    assert found["y"].tolist() == [0, 2]
    assert codes == {"converted-opset", "converted-ir-version"}


def test_an_operator_version_that_has_no_kernel_goes_back_to_one_that_has(tmp_path):
    original = graph("(float[1, 1, 2] x) => (float[1, 1, 1] y) { y = GlobalLpPool(x) }", 22)

    model, _ = adapt_for_onnxruntime(original)

    assert run(model, {"x": np.float32([[[3, 4]]])}, tmp_path)["y"].item() == pytest.approx(5)


def test_a_newer_operator_gives_way_to_its_function_body(tmp_path):
    original = graph("(float[3] x) => (float[3] y) { [act] y = Swish<alpha = 2.0>(x) }", 24)
    model, x = original.clone(), noise(3)

    rewrites = lower_opset(model, 23)

    assert [(r.code, r.node) for r in rewrites] == [
        ("expanded-function", "act"),
        ("converted-opset", None),
    ]
    assert_same(run(model, {"x": x}, tmp_path), {"y": x / (1 + np.exp(-2 * x))})


@pytest.mark.parametrize(("rounding", "opset"), [("up", 23), ("down", 24)])
def test_a_newer_attribute_is_dropped_only_at_its_default(rounding, opset):
    text = f'(float[1] x) => (int32[1] y) {{ y = Cast<to = 6, round_mode = "{rounding}">(x) }}'
    model = graph(text, 24)

    lower_opset(model, 23)

    assert model.opset_imports[""] == opset
    assert ("round_mode" in model.graph[0].attributes) == (opset == 24)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="needs ONNX's opset 29")
def test_a_newer_choice_of_an_old_attribute_keeps_the_opset():
    text = """(float[2] x, int64[2] i) => (float[2] y) {
        y = ScatterElements<reduction = "%s">(x, i, x) }"""
    mean, add = graph(text % "mean", 29), graph(text % "add", 29)

    assert lower_opset(mean, 28) == []
    assert lower_opset(add, 28)


X, ROW = noise(2, 3, 3), noise(3, seed=1)


@pytest.mark.parametrize(
    ("opset", "body", "expected"),
    [
        (6, "y = Sub<broadcast = 1, axis = 1>(x, w)", X - ROW[:, None]),
        (6, "y = Sub<broadcast = 1>(x, w)", X - ROW),
        (6, "y = PRelu(x, w)", np.where(X < 0, X * ROW[:, None], X)),
        (6, "y = Dropout<is_test = 1>(x)", X),
        (1, "a = Neg<consumed_inputs = [0]>(x)  y = Reshape<shape = [-1]>(a)", -X.ravel()),
        (1, "y = Concat(x, x)", np.hstack([X, X])),
        (1, "y = Pad<paddings = [0, 0, 1, 0, 0, 0]>(x)", np.pad(X, [(0, 0), (0, 0), (1, 0)])),
        (1, 'i = Cast<to = "INT32">(x)  y = Cast<to = "FLOAT">(i)', np.trunc(X)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_oldest_opsets_keep_their_meaning_with_dynamic_shapes(opset, body, expected, tmp_path):
    original = graph(f"(float[n, 3, 3] x) => (float[] y) {{ {body} }}", opset, w=ROW)

    found, codes = adapted(original, {"x": X}, tmp_path)

    assert codes == {"converted-opset"}
    assert_same(found, {"y": expected})


@pytest.mark.parametrize(
    ("signature", "body", "x"),
    [
        (
            "(bfloat16[2, 2] x) => (bfloat16[2, 2] y, bfloat16[2, 2] m)",
            "m = MatMul(x, x)  h = HardSwish(m)  y = Softmax(h)",
            noise(2, 2, dtype=BF16),
        ),
        (
            "(bfloat16[2] x) => (bfloat16[2] y)",
            "s = Shape(x)  k = ConstantOfShape<value = bfloat16[1] {16256}>(s)  y = Erf(k)",
            noise(2, dtype=BF16),
        ),
        ("(double[3] x) => (double[3] y)", "y = Erf(x)", noise(3, dtype=np.float64)),
        ("(int16[2] x) => (int16[2] y)", "y = Relu(x)", np.int16([-300, 300])),
    ],
    ids=["bf16", "bf16 by attribute", "fp64", "int16"],
)
def test_a_type_without_a_kernel_is_computed_through_casts(signature, body, x, tmp_path):
    original = graph(f"{signature} {{ {body} }}", 21 if "HardSwish" not in body else 22)

    found, codes = adapted(original, {"x": x}, tmp_path)

    assert codes == {"cast-for-cpu"}
    assert_same(found, Evaluator(original).run({"x": x}), 1e-2 if x.dtype == BF16 else 1e-6)


def test_fp16_is_left_to_the_casts_that_onnx_runtime_adds_itself():
    original = graph("(float16[2] x) => (float16[2] y) { y = Asinh(x) }")

    assert adapt_for_onnxruntime(original) == (original, [])
