"""Rules and kernels for a domain that ONNX has no schemas for. No other test uses this one."""

import numpy as np
import onnx
import pytest

from engines.batching import prove
from engines.batching.registry import rule as batching_rule
from engines.graph import intake
from engines.reference.evaluator import Evaluator
from engines.reference.kernels.registry import kernel
from engines.rules import infer
from engines.rules.proxies import Proxy
from engines.rules.registry import rule

DOMAIN = "com.vendor"


@rule("Add", "Shuffle", domain=DOMAIN)
def same_as_both(s, a: Proxy, b: Proxy, out: Proxy):
    s.equals(out.dtype, a.dtype)
    s.equals(a.shape, b.shape)
    s.equals(out.shape, a.shape)


@rule("Add", since=3, domain=DOMAIN)
def to_a_scalar(s, out: Proxy):
    s.equals(out.rank, 0)


@batching_rule("Add", domain=DOMAIN)
def along_the_rows(s, a, b):
    return s.carry((a, a.across()), (b, b.across()))


@kernel("Add", since=1, domain=DOMAIN)
def scaled_sum(a, b, *, by=1.0):
    return (a + b) * by


def model_of(call, version=1):
    header = f'<ir_version: 10, opset_import: ["" : 18, "{DOMAIN}" : {version}]>'
    text = f"{header} g (float[n, 3] x, float[n, 4] wide) => (y) {{ y = {call} }}"
    return intake.from_proto(onnx.parser.parse_model(text)).model


@pytest.mark.parametrize(("version", "fact"), [(2, "float32[n, 3]"), (3, "?[]")])
def test_the_rule_is_that_of_the_imported_opset(version, fact):
    model = model_of(f"{DOMAIN}.Add(x, x)", version)
    facts = infer(model)

    assert (str(facts[model.graph.outputs[0]]), facts.findings) == (fact, [])


@pytest.mark.parametrize(("inputs", "code"), [("x, wide", "shape-conflict"), ("x", "bad-arity")])
def test_a_node_that_breaks_its_rule_is_an_error(inputs, code):
    findings = infer(model_of(f"{DOMAIN}.Add({inputs})")).findings

    assert [(finding.severity, finding.code) for finding in findings] == [("error", code)]


@pytest.mark.parametrize(("op", "batched"), [("Add", ["x", "wide"]), ("Shuffle", [])])
def test_rows_are_proved_apart_only_by_a_batching_rule(op, batched):
    model = model_of(f"{DOMAIN}.{op}(x, x)")

    assert prove(model, infer(model)).inputs == batched


@pytest.mark.parametrize(("call", "result"), [(f"{DOMAIN}.Add<by=5.0>", 10), ("Add", 2)])
def test_the_kernel_serves_only_its_domain(call, result):
    inputs = {"x": np.ones((1, 3), np.float32), "wide": np.ones((1, 4), np.float32)}

    assert (Evaluator(model_of(f"{call}(x, x)")).run(inputs)["y"] == result).all()
