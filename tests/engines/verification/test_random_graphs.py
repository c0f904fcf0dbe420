"""Graphs that nobody chose: chains of steps, poles and sums, where rounding does most harm."""

import random

import numpy as np
import pytest

from benchmarks.verification_harness import RTX, default_profiles, verify_on_onnxruntime
from engines.records.options import Options
from engines.rewrites.precision import convert_precision
from engines.rules import infer
from engines.verification.rounding import RoundingEngine
from engines.verification.verifier import verify
from tests.cases.graphs import graph

UNARY = (
    "Abs Ceil Cos Elu Erf Exp Floor Log Reciprocal Relu Round Sigmoid Sign Softmax Sqrt Tan Tanh"
)
STEPS = [
    *(f"{{y}} = {op}({{a}})" for op in UNARY.split()),
    *(f"{{y}} = {op}({{a}}, {{b}})" for op in ("Add", "Div", "Max", "Mul", "Sub") * 2),
    *["{y} = MatMul({a}, w)"] * 4,
    "{y} = LayerNormalization({a}, g)",
    "{y}m = ReduceMean({a}, last)  {y} = Sub({a}, {y}m)",
    "{y}c = Greater({a}, {b})  {y} = Where({y}c, {a}, g)",
    "{y}c = Equal({a}, {b})  {y} = Cast<to=1>({y}c)",
    "{y}i = Cast<to=6>({a})  {y} = Cast<to=1>({y}i)",
    "{y}v, {y}i = TopK({a}, k)  {y} = GatherElements<axis=1>({b}, {y}i)",
]


def random_graph(seed):
    choose, rng = random.Random(seed), np.random.default_rng(seed)
    names, lines = ["x"], []
    for index in range(choose.randint(2, 9)):
        step = choose.choice(STEPS)
        lines.append(step.format(y=f"t{index}", a=names[-1], b=choose.choice(names)))
        names.append(f"t{index}")
    w, g = rng.standard_normal((32, 32), np.float32) / 4, rng.standard_normal(32, np.float32)
    text = f"(float[n,32] x) => (float[n,32] {names[-1]}) {{ {'  '.join(lines)} }}"
    return graph(text, w=w, g=g, last=np.int64([-1]), k=np.int64([32]))


def verify_converted(model, precision):
    profiles = default_profiles(model)
    converted = convert_precision(model, infer(model), precision, profiles, [], RTX).model
    return verify(model, converted, RoundingEngine(converted), RoundingEngine, profiles, Options())


def is_acquitted(record):
    """Some of these graphs take the root of what is always negative, which no backend mends."""
    agrees = all(error.passed for error in record.outputs.values())
    return record.passed is not False or (agrees and "for every input" in record.reason)


@pytest.mark.parametrize("seed", [*range(60), 436, 628, 1002])
def test_onnx_runtime_is_never_rejected(seed, tmp_path):
    record = verify_on_onnxruntime(random_graph(seed), tmp_path)

    assert is_acquitted(record), record.reason


@pytest.mark.parametrize("seed", range(30))
def test_a_conversion_is_never_rejected(seed):
    record = verify_converted(random_graph(seed), "bf16" if seed % 2 else "fp16")

    assert is_acquitted(record), record.reason
