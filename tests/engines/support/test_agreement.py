"""The whole pipeline's verdict, beside what is known of the real builder."""

import pytest

from benchmarks.support_agreement import HELD_OUT_SEED, build_checked, check, compare
from benchmarks.support_variants import FAMILIES, cases
from engines.records.targets import TARGETS
from tests.cases.field import CASES
from tests.cases.node_tests import sample

SLOW_TO_BUILD = ("GRU", "LSTM", "RNN")


def ranges_in_the_note(case):
    if case.name == "shape-tensor-input":
        return {"profiles": [{"length": {"values": {"min": [1], "opt": [2], "max": [4]}}}]}
    shapes = (value.type.tensor_type.shape for value in case.model().graph.input)
    symbols = {dim.dim_param for shape in shapes for dim in shape.dim if dim.dim_param}
    smallest = 0 if case.name == "empty-input" else 1
    return {"dim": [f"{symbol}:{smallest}:4:8" for symbol in symbols]}


def check_case(case):
    return check(case.model().SerializeToString(), repair=False, **ranges_in_the_note(case))


each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
def test_a_field_case_gets_its_verdict_and_its_culprit_alone(case):
    report = check_case(case).report

    assert report.verdict == ("supported" if case.builds else "unsupported")
    assert [finding.node for finding in report.blockers] == ([] if case.builds else [case.culprit])


@pytest.mark.rtx
@each_case
def test_the_builder_gives_a_field_case_the_same_verdict(case):
    assert build_checked(check_case(case)).built == case.builds


@pytest.mark.rtx
@pytest.mark.slow
@pytest.mark.parametrize("family", ["plain", *FAMILIES])
def test_the_verdict_is_the_builders_on_a_sample_of_node_tests(family):
    tests = [
        test for test in sample(100) if test.model().graph.node[0].op_type not in SLOW_TO_BUILD
    ]
    results = [compare(case) for case in cases(family, tests, HELD_OUT_SEED)]
    wrong = [str(result) for result in results if not result.agrees]

    assert {result.outcome.built for result in results} == {True, False}
    assert len(wrong) <= 0.03 * len(results), "\n".join(wrong)


@pytest.mark.parametrize(
    "fixture", ["resnet_path", pytest.param("minilm_path", marks=pytest.mark.download)]
)
def test_a_common_model_is_supported_on_every_target(request, fixture):
    path = request.getfixturevalue(fixture)
    verdicts = {check(path, target, repair=False).report.verdict for target in TARGETS}

    assert verdicts == {"supported"}
