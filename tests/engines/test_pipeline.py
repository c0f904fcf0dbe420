"""What the order of the steps adds to each step's own tests."""

import numpy as np
import pytest

from engines import pipeline
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from tests.cases.field import CASES
from tests.cases.graphs import proto

FIELD = {case.name: case for case in CASES}


@pytest.fixture
def check(tmp_path):
    def run(model, target="tensorrt-rtx", **options):
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        submission = Submission(files=ModelFiles(tmp_path / "m.onnx"), options=Options(**options))
        return pipeline.check(submission, TARGETS[target]).report

    return run


def codes(report):
    return [finding.code for finding in report.findings]


def test_a_repaired_models_report_still_describes_the_file(check):
    model = FIELD["uint8-in-the-middle"].model()

    as_it_stands, repaired = check(model, repair=False), check(model)

    assert (as_it_stands.verdict, as_it_stands.rewrites) == ("unsupported", [])
    assert repaired.verdict == "supported"
    assert "to_bytes" in [rewrite.node for rewrite in repaired.rewrites]
    assert repaired.tensors == as_it_stands.tensors
    assert repaired.tensors["b"].datatype == "UINT8"


def test_a_graph_that_does_not_hold_together_is_invalid(check):
    report = check(proto("(float x) => (float y) { [sum] y = Add(x, ghost) }"))

    assert report.verdict == "invalid"
    assert [(f.code, f.node, f.op) for f in report.findings] == [("malformed-graph", "sum", "Add")]


def test_an_output_that_no_rule_reaches_is_described_as_declared(check):
    report = check(proto("(float[n, 2] x) => (int64[n, 3] y) { y = com.example.Magic(x) }"))

    assert (report.outputs[0].datatype, report.outputs[0].shape) == ("INT64", [None, 3])


def test_a_default_stays_optional_where_the_target_takes_it_as_an_input(check):
    text = "(float[n] x, float gain) => (float[n] y) { y = Mul(x, gain) }"

    report = check(proto(text, gain=np.float32(3)))

    assert [(port.name, port.optional) for port in report.inputs] == [("x", None), ("gain", True)]
    assert "default-made-constant" not in codes(report)


@pytest.mark.parametrize(
    ("text", "default"),
    [
        ("(float[n, 3] x, int64 k) => (float[n, 3] y) { y = CumSum(x, k) }", np.int64(1)),
        ("(float[2048] x, float[2048] k) => (float[2048] y) { y = Add(x, k) }", np.ones(2048, "f")),
    ],
    ids=["must be constant", "is a weight"],
)
def test_any_other_default_becomes_a_constant_with_a_warning(check, text, default):
    report = check(proto(text, k=default))

    assert (report.verdict, [port.name for port in report.inputs]) == ("supported", ["x"])
    assert "default-made-constant" in codes(report)


@pytest.mark.parametrize("refused", ["NonZero(s)", "com.example.Magic(x)"])
def test_a_default_stays_optional_when_another_node_is_refused(check, refused):
    text = f"(float[n] x, float gain) => (float[n] s, int64 y) {{ s = Mul(x, gain) y = {refused} }}"

    report = check(proto(text, gain=np.float32(3)))

    assert report.verdict == "unsupported"
    assert [(port.name, port.optional) for port in report.inputs] == [("x", None), ("gain", True)]


def test_only_the_default_that_is_in_the_way_becomes_a_constant(check):
    nodes = "s = CumSum(x, k)  y = Mul(s, gain)"
    text = f"(float[n, 3] x, int64 k, float gain) => (float[n, 3] y) {{ {nodes} }}"

    report = check(proto(text, k=np.int64(1), gain=np.float32(3)))

    assert (report.verdict, [port.name for port in report.inputs]) == ("supported", ["x", "gain"])
    (found,) = (each for each in report.findings if each.code == "default-made-constant")
    assert found.message.endswith('can set "k".')


@pytest.mark.parametrize(("target", "converted"), [("orin-10", True), ("tensorrt-11", False)])
def test_a_dla_policy_implies_fp16_only_where_there_is_a_dla(check, target, converted):
    model = proto("(float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y) { y = Relu(x) }")

    report = check(model, target, placement="dla-prefer")

    assert ("dla-implies-fp16" in codes(report)) == converted
    assert ("converted-precision" in [rewrite.code for rewrite in report.rewrites]) == converted
