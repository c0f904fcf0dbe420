import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from benchmarks.support_agreement import build_checked, check
from engines.support.tables import TABLES
from tests.cases.graphs import proto
from tests.engines.support.judging import blockers, findings

RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.normal(size=shape).astype(np.float32)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._batches = iter([{"x": random(2, 4, 8, 8)}])

    def get_next(self):
        return next(self._batches, None)


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """One small network, as ONNX Runtime's quantizer writes it in each of its styles."""
    folder = tmp_path_factory.mktemp("quantized")
    text = """(float[n,4,8,8] x) => (float[n,8] y) {
        c = Conv<kernel_shape=[3,3], pads=[1,1,1,1]>(x, w, b)
        r = Relu(c)  f = Flatten(r)  y = MatMul(f, m)
    }"""
    onnx.save(proto(text, w=random(4, 4, 3, 3), b=random(4), m=random(256, 8)), folder / "fp32")
    styles = {
        "symmetric": {
            "activation_type": QuantType.QInt8,
            "weight_type": QuantType.QInt8,
            "extra_options": {
                "ActivationSymmetric": True,
                "WeightSymmetric": True,
                "QuantizeBias": False,
            },
        },
        "asymmetric": {},
        "unsigned": {"activation_type": QuantType.QUInt8},
        "operators": {"quant_format": QuantFormat.QOperator, "activation_type": QuantType.QUInt8},
    }
    for name, style in styles.items():
        model = onnx.load(folder / "fp32")
        quantization.quantize_static(model, folder / name, Calibration(), **style)
    quantization.quantize_dynamic(onnx.load(folder / "fp32"), folder / "dynamic")
    return folder


@pytest.mark.parametrize("target", TABLES)
def test_the_export_that_the_fix_describes_is_supported(quantized, target):
    report = check(quantized / "symmetric", target, repair=False).report

    assert report.verdict == "supported"
    assert [finding for finding in report.findings if finding.severity != "note"] == []


@pytest.mark.rtx
def test_the_export_that_the_fix_describes_builds(quantized):
    checked = check(quantized / "symmetric", repair=False)

    assert "QuantizeLinear" in {node.op_type for node in checked.graphs.final.model.graph}
    assert build_checked(checked).built


@pytest.mark.parametrize("style", ["asymmetric", "unsigned", "operators", "dynamic"])
def test_other_styles_get_only_findings_that_say_how_to_export(quantized, style):
    report = check(quantized / style, repair=False).report

    codes = {finding.code for finding in report.blockers}
    assert codes - {"ignored-attribute"} == {"unsupported-quantization"}
    assert all("precision=int8" in finding.fix for finding in report.blockers)


def pair(zero_point):
    return f"""(float[2,2] x) => (y) <float s={{0.5}}, {zero_point}> {{
        q = QuantizeLinear(x, s, z)  t = Transpose(q)  y = DequantizeLinear(t, s, z)
    }}"""


def test_an_asymmetric_pair_is_blamed_once():
    assert blockers(pair("uint8 z={128}")) == [("q", "unsupported-quantization")]


def test_uint8_with_a_zero_point_of_0_is_refused_since_it_would_run_as_int8():
    (found,) = findings(pair("uint8 z={0}"))

    assert (found.severity, found.node) == ("error", "q")
    assert "silently takes INT8" in found.message


def test_an_unsigned_embedding_table_is_blamed_on_its_dequantizer():
    text = """(int64[2] i, float s) => (y) <uint8[2] w={1,2}> {
        g = Gather(w, i)  y = DequantizeLinear(g, s)
    }"""

    assert blockers(text) == [("y", "unsupported-quantization")]


def test_zero_points_are_read_for_thousands_of_channels():
    points = np.zeros(3000, np.int8)
    points[-1] = 5
    text = "(int8[1,3000] x, float[3000] s) => (y) { y = DequantizeLinear(x, s, z) }"

    assert blockers(text, z=points) == [("y", "unsupported-quantization")]
