"""Quantization that TensorRT has no form for, against ONNX Runtime's own integer kernels."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from benchmarks.support_agreement import check
from engines.records.options import Options
from engines.verification.rounding import RoundingEngine
from engines.verification.verifier import verify
from tests.cases.graphs import proto
from tests.engines.rewrites.repairs.exports import assert_left_alone, assert_rescued
from tests.engines.rewrites.repairs.running import noise

CODE = "rewrote-quantization"
NETWORK = """(float[n,4,8,8] x) => (float[n,8] y) {
    c = Conv<kernel_shape=[3,3], pads=[1,1,1,1]>(x, w, b)  r = Relu(c)
    p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)  f = Flatten(p)  y = MatMul(f, m) }"""
SYMMETRIC = {"extra_options": {"ActivationSymmetric": True}}
OPERATORS = {"quant_format": QuantFormat.QOperator}
STYLES = {
    "the defaults": {},
    "UINT8, per channel": {"activation_type": QuantType.QUInt8, "per_channel": True},
    "QLinear, UINT8": OPERATORS | {"activation_type": QuantType.QUInt8, "per_channel": True},
    "QLinear, symmetric": OPERATORS | SYMMETRIC | {"per_channel": True},
    "dynamic": {"weight_type": QuantType.QUInt8},
    "dynamic, per channel": {"op_types_to_quantize": ["MatMul"], "per_channel": True},
}


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._batches = iter([{"x": noise(2, 4, 8, 8)}])

    def get_next(self):
        return next(self._batches, None)


def quantized(style, folder):
    """The weights have 7 bits, since ONNX Runtime's kernels saturate on some processors."""
    model = proto(NETWORK, w=noise(4, 4, 3, 3), b=noise(4), m=noise(64, 8))
    path, options = folder / "int8.onnx", STYLES[style] | {"reduce_range": True}
    if style.startswith("dynamic"):
        quantization.quantize_dynamic(model, path, **options)
    else:
        quantization.quantize_static(model, path, Calibration(), **options)
    return onnx.load(path)


@pytest.mark.rtx
@pytest.mark.parametrize("style", STYLES)
def test_what_onnxruntime_s_quantizer_writes_builds_with_the_same_answers(style, tmp_path):
    final = assert_rescued(quantized(style, tmp_path), CODE, tolerance=1e-4)

    stays_in_int8 = "QuantizeLinear" in {node.op_type for node in final.graph}
    assert stays_in_int8 == ("symmetric" in style)


@pytest.mark.parametrize("style", ["the defaults", "dynamic"])
@pytest.mark.parametrize("rounding", [np.rint, np.floor])
def test_verification_holds_the_rewritten_graph_to_each_step(style, rounding, tmp_path):
    checked = check(quantized(style, tmp_path).SerializeToString())
    original, final = checked.graphs.uploaded, checked.graphs.final.model

    def reopen(model):
        return RoundingEngine(model, {("", "Round"): rounding})

    record = verify(original, final, reopen(final), reopen, checked.report.profiles, Options())

    assert record.passed is (rounding is np.rint)


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(3), np.int8(-128), np.uint16(1000)])
def test_ties_and_both_ends_of_the_range_fall_as_they_did(zero):
    text = f"""(float[n] x) => (float[n] y, {zero.dtype}[n] q) {{
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }}"""
    if zero.itemsize > 1:  # No plan has such an output.
        text = text.replace(f", {zero.dtype}[n] q", "")
    x = np.float32([-1e9, *np.arange(-600, 600) / 4, 1e9])

    assert_rescued(proto(text, 21, s=np.float32(0.5), z=zero), CODE, [{"x": x}], build=False)


def test_scales_and_zero_points_may_arrive_at_run_time():
    text = """(float[2,3,4] x, float[3] s, int8[3] z) => (float[2,3,4] y) {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    inputs = {"x": noise(2, 3, 4), "s": np.float32([0.01, 0.1, 1]), "z": np.int8([-100, 0, 127])}

    assert_rescued(proto(text), CODE, [inputs], build=False)


def test_a_tensor_of_zeros_has_a_scale_of_1():
    text = """(float[2] x) => (uint8[2] q, float s, uint8 z) {
        q, s, z = DynamicQuantizeLinear(x) }"""
    inputs = [{"x": np.float32(x)} for x in ([0, 0], [1, 3], [-3, -1], [-1, 3])]

    assert_rescued(proto(text), CODE, inputs, build=False)


def product(terms):
    text = f"(uint8[1,{terms}] x) => (int32[1,1] y) {{ y = MatMulInteger(x, w) }}"
    return proto(text, w=np.full((terms, 1), 255, np.uint8))


def test_sums_that_stay_integers_are_rewritten_only_where_fp32_holds_them():
    assert_rescued(product(257), CODE, [{"x": np.full((1, 257), 255, np.uint8)}], build=False)
    assert_left_alone(product(259))
