"""No graph makes inference raise, hang or read a large weight."""

import cProfile
import pstats

import numpy as np
import onnx
import pytest

from engines.graph import intake
from engines.records.files import ModelFiles
from engines.rules import infer, values
from tests.cases.graphs import graph, proto
from tests.cases.inference import transformer_like


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("ConstantOfShape(huge)", "float32[1000000000000, 1000000000000]"),
        ("Expand(one, huge)", "int64[1000000000000, 1000000000000]"),
        ("Tile(matrix, huge)", "int64[1000000000000, 1000000000000]"),
        ("Tile(empty, huge)", "int64[0, 1000000000000]"),
        ("Range(one, many, one)", "int64[999999999999]"),
        ("Pad(vector, huge)", "int64[2000000000001]"),
        ("Reshape(vector, long)", "int64[...]"),
    ],
)
def test_a_huge_result_gets_a_shape_and_no_value(inferred, node, expected):
    facts = inferred(
        f"(int64[1000000000] long) => (y) {{ y = {node} }}",
        huge=[10**12] * 2, many=10**12, one=1, vector=[1], matrix=[[1]],
        empty=np.zeros((0, 1), int),
    )  # fmt: skip

    assert (facts["y"], facts.fact("y").value, facts.findings) == (expected, None, [])


@pytest.mark.parametrize(
    "step",
    [
        "{b} = Concat<axis=0>({a}, {a})",
        "{b} = Gather({a}, {a})",
        "{b} = Unsqueeze({a}, zero)",
        "{b}s = Shape({a})  {b}p = Add({b}s, s)  {b}q = Mul({b}p, {b}p)  {b} = Expand(one, {b}q)",
        "{b}s = Shape<end=1>({a})  {b}d = Sub({b}s, width)  {b} = Slice({a}, {b}d, {b}s)",
    ],
)
def test_sizes_that_outgrow_any_use_become_unknown(inferred, step):
    steps = " ".join(step.format(a=f"x{i}", b=f"x{i + 1}") for i in range(700))
    facts = inferred(
        f"(int64[n, m] x0) => (x700) {{ s = Shape(x0)  width = Shape<start=1>(x0) {steps} }}",
        zero=[0],
        one=1,
    )

    assert facts.findings == []
    assert facts.fact("x700").shape is None or None in facts.fact("x700").shape


def test_loops_nested_deeply_are_solved(inferred):
    body = "s20 = Concat<axis=0>(i19, i19)"
    for depth in reversed(range(20)):
        start = f"i{depth - 1}" if depth else "x"
        body = f"""s{depth} = Loop<body = b{depth} (n{depth}, c{depth}, i{depth}) =>
            (c{depth}, s{depth + 1}) {{ {body} }}>(trips, "", {start})"""
    facts = inferred(f"(float[2] x) => (s0) {{ {body} }}", trips=2)

    assert (facts["s0"], facts.findings) == ("float32[...]", [])


def test_ten_times_the_nodes_take_at_most_twelve_times_the_calls():
    def calls(blocks):
        model = graph(transformer_like(blocks))
        with cProfile.Profile() as profile:
            assert infer(model).findings == []
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(100) <= 12 * calls(10)


def test_only_the_small_constants_that_decide_something_are_read(tmp_path, monkeypatch):
    model = proto(
        """(float[n, 64] x) => (y) {
            t = Transpose(w)  h = MatMul(x, t)  a = Add(h, b)  y = Reshape(a, to) }""",
        w=np.ones((64, 64), np.float32), b=np.ones(64, np.float32), to=[-1, 8],
    )  # fmt: skip
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    loaded = intake.load(ModelFiles(tmp_path / "m.onnx")).model
    names, read = [], values.read
    monkeypatch.setattr(values, "read", lambda tensor: names.append(tensor.name) or read(tensor))

    facts = infer(loaded)

    assert (str(facts[loaded.graph.outputs[0]]), names) == ("float32[8 * n, 8]", ["to"])
    assert facts[loaded.graph.initializers["w"]].value is None
    assert facts[loaded.graph.initializers["b"]].constant.sum() == 64
