import pytest

from engines.inputs.cases import Budget, Cases
from engines.reference.evaluator import Evaluator
from engines.rules import infer
from tests.cases.graphs import graph


@pytest.mark.parametrize(
    ("nodes", "cause", "advises"),
    [
        ("y = OneHot(x, zero, flags)", "a depth of 0", False),
        ("y = Div(x, zero)", "divided by zero", False),
        ("o = Sub(x, x)  y = Div(x, o)", "divided by zero", True),
    ],
)
def test_a_sample_is_advised_only_where_other_values_could_help(nodes, cause, advises):
    model = graph(f"(int64[2] x) => (y) <int64[1] zero={{0}}, float[2] flags={{0,1}}> {{{nodes}}}")
    omissions = []
    cases = Cases(Evaluator(model), infer(model), model.graph.outputs, Budget(), omissions.append)

    assert list(cases.generated([], 0)) == []
    assert cause in omissions[0].reason
    assert ("sample" in omissions[0].reason) == advises
