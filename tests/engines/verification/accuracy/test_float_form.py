"""A narrowed or quantized model beside its float form."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import quantization

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.graph import intake
from engines.graph.saving import save
from engines.sandbox import measure, verify
from engines.sandbox.steps import Measurement, Verify
from engines.verification.accuracy.floatform import float_form
from tests.cases.graphs import graph, proto
from tests.engines.verification.accuracy.versions import ROUNDED, STEP, W, X, quantized, version

LINEAR = "(float[n, 8] x) => (float[n, 5] logits) { logits = MatMul(x, w) }"


@pytest.fixture
def measured(tmp_path):
    def measured(model, *samples, **options):
        made = version(tmp_path / "version", model, samples, **options)
        return verify.run(Verify(**vars(made)), None).measurement

    return measured


def run(model, folder, **inputs):
    return OnnxRuntimeEngine(save(model, folder), 1).run(inputs, ["y"])[0]


@pytest.mark.parametrize("rows", ["n", 1, 16])
def test_quantization_is_measured_on_every_row(measured, rows):
    found = measured(quantized(rows), {"x": X[:150]}, {"x": X[150:]})

    (accuracy,) = found.accuracy
    assert (accuracy.against, accuracy.rows, accuracy.measure) == ("float", 200, "top-1")
    assert accuracy.agreement == ROUNDED.mean() < 0.95
    assert found == Measurement(accuracy=[accuracy])


@pytest.mark.parametrize("verification", ["require", "warn", "off"])
@pytest.mark.parametrize(("margin", "is_short"), [(0, False), (0.001, True)])
def test_the_floor_holds_however_it_is_verified(measured, verification, margin, is_short):
    floor = ROUNDED.mean() + margin

    found = measured(quantized(), {"x": X}, min_agreement=floor, verify=verification)

    assert bool(found.shortfall) == is_short


def test_a_floor_is_not_met_without_samples(measured):
    found = measured(quantized(), min_agreement=0.1)

    assert not found.accuracy
    assert (
        "could not be measured, and min_agreement is 0.1. There are no samples" in found.shortfall
    )


def test_no_samples_is_said(measured):
    found = measured(proto(LINEAR, w=W), precision="fp16")

    assert (found.accuracy, found.shortfall) == ([], None)
    assert "no samples" in found.not_measured[0].reason


def test_a_plain_model_has_nothing_to_measure(measured):
    assert measured(proto(LINEAR, w=W), {"x": X}) == Measurement()


def test_a_floor_that_waits_for_a_live_version_says_so(measured):
    found = measured(proto(LINEAR, w=W), {"x": X}, min_agreement=0.9)

    assert "only against a live version" in found.not_measured[0].reason


def test_weights_alone_give_no_figure(measured):
    text = "(float[n, 8] x) => (float[n, 5] y) { v = DequantizeLinear(w, s) y = MatMul(x, v) }"

    found = measured(proto(text, 19, w=(W * 20).astype(np.int8), s=STEP), {"x": X})

    assert not found.accuracy
    assert "Only the weights are quantized" in found.not_measured[0].reason


@pytest.mark.parametrize(
    ("declared", "narrow", "options"),
    [
        ("float", "float16", {"precision": "fp16"}),
        ("float", "bfloat16", {"precision": "bf16"}),
        ("double", "float32", {"precision": "fp32"}),
        ("float16", "float16", {}),
    ],
)
def test_narrowing_is_measured_with_a_gpus_rounding(measured, declared, narrow, options):
    x = X.astype({"float": "f4", "double": "f8", "float16": "f2"}[declared])
    text = f"({declared}[n, 8] x) => ({declared}[n, 8] y) {{ a = Mul(x, x) y = Mul(a, x) }}"

    (accuracy,) = measured(proto(text), {"x": x}, **options).accuracy

    rounded, wide = x.astype(narrow), x.astype("f8" if declared == "double" else "f4")
    error = np.abs((rounded * rounded * rounded).astype("f8") - wide * wide * wide).max()
    assert (accuracy.backend, accuracy.rows) == ("rounding-evaluator", 200)
    assert accuracy.outputs["y"].max_abs_error == pytest.approx(error)
    assert 0.99 < accuracy.agreement < 1


def test_rows_beyond_the_evaluators_budget_are_named(measured, monkeypatch):
    monkeypatch.setattr(measure, "_WORK", 2e7)

    found = measured(proto(LINEAR, w=W), {"x": X}, precision="fp16")

    assert 0 < (rows := found.accuracy[0].rows) < 200
    assert found.not_measured[0].what.startswith(f"{200 - rows} of the samples' rows")


NETWORK = """(float[n, 2, 6, 6] x) => (float[n, 3] y) {
    c = Conv<pads=[1, 1, 1, 1]>(x, k, b) r = Relu(c) p = MaxPool<kernel_shape=[2, 2]>(r)
    e = Conv(p, j) f = Clip(e, low, six) a = Add(f, p) g = GlobalAveragePool(a) h = Flatten(g)
    m = MatMul(h, v) y = Gemm<transB=1>(m, w, d) }"""
SHAPES = {"k": (4, 2, 3, 3), "j": (4, 4, 1, 1), "v": (4, 6), "w": (3, 6), "b": 4, "d": 3}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"per_channel": True, "extra_options": {"ActivationSymmetric": True}},
        {"extra_options": {"AddQDQPairToWeight": True, "QuantizeBias": False}},
        {"quant_format": quantization.QuantFormat.QOperator},
        {"quant_format": quantization.QuantFormat.QOperator, "per_channel": True},
        pytest.param(
            None,
            marks=pytest.mark.skipif(
                ort.__version__ < "1.24", reason="It has ConvInteger only for UINT8"
            ),
        ),
    ],
    ids=["qdq", "symmetric", "float-weights", "operators", "operators-per-channel", "dynamic"],
)
def test_the_float_form_of_a_real_quantizers_model_is_the_model_before_it(tmp_path, options):
    # Whole weights up to 127 survive INT8, so whatever differs comes from the activations.
    rng = np.random.default_rng(1)
    weights = {name: rng.integers(-127, 128, shape) for name, shape in SHAPES.items()}
    for name in "kjw":
        weights[name].reshape(len(weights[name]), -1)[:, 0] = 127
    weights["v"][0] = 127
    weights = {
        name: (each / 100 * (name not in "bd")).astype("f") for name, each in weights.items()
    }
    weights["b"] += 1.5
    model = proto(NETWORK, 17, **weights, low=np.float32(0), six=np.float32(6))
    x = rng.normal(size=(16, 2, 6, 6)).astype("f")
    onnx.save(model, tmp_path / "float.onnx")

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": x}])

        def get_next(self):
            return next(self.feeds, None)

    paths = tmp_path / "float.onnx", tmp_path / "steps.onnx"
    if options is None:
        quantization.quantize_dynamic(*paths)
    else:
        unsigned = {"activation_type": quantization.QuantType.QUInt8}
        is_fused = "quant_format" in options
        quantization.quantize_static(*paths, Reader(), **options, **unsigned if is_fused else {})
    stepped = intake.from_proto(onnx.load(paths[1])).model

    form = float_form(stepped)

    # Three times the calibration's range, which the quantized model saturates at.
    expected = run(intake.from_proto(model).model, tmp_path / "a", x=3 * x)
    tolerance = 1e-4 * np.abs(expected).max()
    np.testing.assert_allclose(run(form.model, tmp_path / "b", x=3 * x), expected, atol=tolerance)
    assert np.abs(run(stepped, tmp_path / "c", x=3 * x) - expected).max() > 5 * tolerance
    assert form.left == []


def test_an_input_that_is_cut_off_at_zero_is_not_taken_for_a_relu(tmp_path):
    text = (
        "(float[n, 8] x) => (float[n, 8] y) { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"
    )

    form = float_form(graph(text, 19, s=STEP))

    np.testing.assert_array_equal(run(form.model, tmp_path, x=X), X)


@pytest.mark.parametrize("name", ["logits", "features"])
def test_scores_that_are_cut_off_at_zero_are_not_taken_for_a_relu(name, tmp_path):
    nodes = f"h = Neg(x) q = QuantizeLinear(h, s) {name} = DequantizeLinear(q, s)"

    form = float_form(graph(f"(float[n, 8] x) => (float[n, 8] {name}) {{ {nodes} }}", 19, s=STEP))

    expected = -X if name == "logits" else np.maximum(-X, 0)
    np.testing.assert_array_equal(
        OnnxRuntimeEngine(save(form.model, tmp_path), 1).run({"x": X}, [name])[0], expected
    )


def test_halves_in_a_branch_are_widened_and_the_model_is_left_alone(tmp_path):
    model = graph(
        """(float16[n, 8] x, bool c) => (float16[n, 8] y) { y = If(c) <
            then_branch = a () => (float16[n, 8] p) { p = Mul(x, big) },
            else_branch = b () => (float16[n, 8] q) { q = Cast<to=10>(x) }> }""",
        big=np.float16(60000),
    )
    before = str(model)

    form = float_form(model)

    np.testing.assert_array_equal(run(form.model, tmp_path, x=X, c=np.array(True)), X * 60000)
    np.testing.assert_array_equal(run(form.model, tmp_path, x=X, c=np.array(False)), X)
    assert str(model) == before
