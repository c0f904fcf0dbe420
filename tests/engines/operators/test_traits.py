import numpy as np
import onnx
import pytest

from engines.batching import prove
from engines.graph.topology import data_dependent
from engines.operators import traits
from engines.operators.traits import RETIRED, full_name
from engines.placement import repair_for_dla
from engines.records.targets import TARGETS
from engines.rules import infer
from engines.support.kernels import registered
from tests.cases.graphs import graph


def test_every_trait_names_real_operators():
    schemas = {full_name(each.name, each.domain) for each in onnx.defs.get_all_schemas()}
    named = set().union(*(each for each in vars(traits).values() if isinstance(each, frozenset)))
    # Only the newest releases of onnx have these.
    others = named - schemas - RETIRED - {"BitCast", "Expm1", "Log1p", "Swish"}

    assert "com.microsoft.QuantizeLinear" in others
    assert [name for name in others if not registered(*name.rpartition(".")[::2])] == []


@pytest.mark.parametrize("call", ["Softsign(x)", "Affine(x)", "Mean(x, x)"])
def test_a_trait_alone_gives_an_operator_its_shape_and_its_rows(call):
    model = graph(f"(float[n, 3] x) => (y) {{ y = {call} }}")
    facts = infer(model)

    assert str(facts[model.graph.outputs[0]]) == "float32[n, 3]"
    assert prove(model, facts).inputs == ["x"]


@pytest.mark.parametrize(("domain", "reads_data"), [("", False), ("com.example.", True)])
def test_a_custom_shape_may_read_the_elements(domain, reads_data):
    model = graph(f"(float[2] x) => (y) {{ y = {domain}Shape(x) }}")

    assert (model.graph.outputs[0] in data_dependent(model.graph)) == reads_data


def test_a_custom_relu_gets_no_rule_of_the_standard_one():
    model = graph("(float[n, 3] x) => (y) { y = com.example.Relu(x) }")
    facts = infer(model)

    assert [finding.code for finding in facts.findings] == ["no-rule"]
    assert "unknown operator" in prove(model, facts).reason


@pytest.mark.parametrize(("domain", "codes"), [("", ["dla-merged-pad"]), ("com.example.", [])])
def test_a_pad_is_merged_only_into_the_standard_conv(domain, codes):
    model = graph(
        f"(float[1, 1, 4, 4] x) => (y) {{ p = Pad(x, pads)  y = {domain}Conv(p, w) }}",
        pads=np.int64([0, 0, 1, 1] * 2),
        w=np.ones((1, 1, 3, 3), np.float32),
    )

    rewrites = repair_for_dla(model, infer(model), TARGETS["orin-11"], [])

    assert [rewrite.code for rewrite in rewrites] == codes
