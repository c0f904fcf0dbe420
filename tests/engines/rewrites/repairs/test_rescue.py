from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import support_builder
from engines.graph import intake
from engines.graph.editing import origin
from engines.records.targets import TARGETS
from engines.reference.evaluator import Evaluator
from engines.rewrites.repairs import repair
from engines.rules import infer
from engines.support import check_support
from tests.cases.field import CASES
from tests.cases.graphs import graph
from tests.engines.rewrites.repairs.running import assert_same, build, interface, noise, run

RTX = TARGETS["tensorrt-rtx"]
BYTES = np.array([[0, 1, 100, 127], [128, 200, 254, 255]], np.uint8)
FLOATS = np.array([[0, 0.9, 7.75, 127.5], [128, 200.2, 254.99, 255]], np.float32)


@dataclass
class Example:
    name: str
    code: str
    text: str
    inputs: dict
    weights: dict = field(default_factory=dict)
    opset: int = 18

    def model(self):
        return graph(self.text, self.opset, **self.weights)


EXAMPLES = [
    Example(
        "an operator that TensorRT lacks, on constants",
        "folded-constant",
        "(float[2] x) => (float[2] y) { m = Neg(w)  [bad] d = Det(m)  y = Mul(x, d) }",
        {"x": noise(2)},
        {"w": noise(3, 3)},
    ),
    Example(
        "axes computed from a static shape",
        "folded-constant",
        """(float[2, 3] x, float[1] z) => (float[] y) {
            n = Shape(z)  half = Cast<to = 1>(n)  axes = Cast<to = 7>(half)
            [bad] y = ReduceSum(x, axes) }""",
        {"x": noise(2, 3), "z": noise(1)},
    ),
    Example(
        "a constant that is an output",
        "folded-constant",
        "(float[2] x) => (float[2] y, float d) { y = Abs(x)  [bad] d = Det(w) }",
        {"x": noise(2)},
        {"w": noise(3, 3)},
    ),
    Example(
        "asymmetric weights",
        "folded-constant",
        """(float[1, 2] x) => (float[1, 4] y) {
            [bad] d = DequantizeLinear(w, scale, zero)  y = MatMul(x, d) }""",
        {"x": noise(1, 2)},
        {"w": BYTES, "scale": np.float32(0.1), "zero": np.uint8(120)},
    ),
    Example(
        "statistics out of a layer norm",
        "expanded-function",
        """(float[2, 4] x) => (float[2, 4] y, float[2, 1] inverse) {
            [bad] y, , inverse = LayerNormalization<epsilon = 0.5>(x, w) }""",
        {"x": noise(2, 4)},
        {"w": noise(4)},
    ),
    Example(
        "attention in FP32",
        "expanded-function",
        "(float[1, 2, 4, 8] x) => (float[1, 2, 4, 8] y) { [bad] y = Attention(x, x, x) }",
        {"x": noise(1, 2, 4, 8)},
        opset=23,
    ),
    Example(
        "a function inside a branch",
        "expanded-function",
        """(float[2, 4] x, bool flag) => (float[2, 1] y) { y = If(flag) <
            then_branch = a () => (float[2, 1] mean) { [bad] n, mean = LayerNormalization(x, w) },
            else_branch = b () => (float[2, 1] top) { top = ReduceMax(x, axes) }> }""",
        {"x": noise(2, 4), "flag": np.array(True)},
        {"w": noise(4), "axes": np.array([1])},
    ),
    Example(
        "truncation",
        "widened-uint8",
        """(float[2, 4] x) => (float[2, 4] y) {
            r = Abs(x)  [bad] b = Cast<to = 2>(r)  y = Cast<to = 1>(b) }""",
        {"x": FLOATS},
    ),
    Example(
        "wrap-around",
        "widened-uint8",
        """(uint8[2, 4] x) => (uint8[2, 4] y, uint8[2, 4] square) {
            [bad] square = Mul(x, x)  less = Sub(square, w)
            more = Add(less, x)  y = Div(more, w) }""",
        {"x": BYTES},
        {"w": np.uint8(77)},
    ),
    Example(
        "the high bits of INT64, and a signed byte",
        "widened-uint8",
        """(int64[4] x) => (int8[4] y) { [bad] b = Cast<to = 2>(x)  y = Cast<to = 3>(b) }""",
        {"x": np.array([-1, 2**40 + 130, 256, 127])},
    ),
    Example(
        "an image that is rearranged, pooled and compared",
        "widened-uint8",
        """(uint8[1, 2, 4, 1] x) => (bool[1, 1, 1, 2] y, int64[1, 1, 2, 1] place) {
            [bad] t = Transpose<perm = [0, 3, 1, 2]>(x)
            p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(t)
            limit = Constant<value = uint8 {250}>()
            y = Greater(p, limit)  place = ArgMax<axis = 3>(t) }""",
        {"x": BYTES.reshape(1, 2, 4, 1)},
    ),
    Example(
        "broadcasting along a named axis",
        "converted-opset",
        "(float[2, 3, 3] x) => (float[2, 3, 3] y) { y = Add<broadcast = 1, axis = 1>(x, w) }",
        {"x": noise(2, 3, 3)},
        {"w": noise(3)},
        opset=6,
    ),
    Example(
        "statistics that nothing reads",
        "respelled",
        "(float[2, 4] x) => (float[2, 4] y) { [bad] y, mean = LayerNormalization(x, w) }",
        {"x": noise(2, 4)},
        {"w": noise(4)},
    ),
    Example(
        "the largest of a vector",
        "respelled",
        "(float[4] x) => (int64 y) { [bad] y = ArgMax<keepdims = 0>(x) }",
        {"x": noise(4)},
    ),
    Example(
        "a slice without axes",
        "respelled",
        "(float[4, 3] x) => (float[2, 3] y) { [bad] y = Slice(x, start, end) }",
        {"x": noise(4, 3)},
        {"start": np.array([1]), "end": np.array([3])},
    ),
    Example(
        "Relu of integers",
        "respelled",
        "(int32[3] x) => (int32[3] y) { [bad] y = Relu(x) }",
        {"x": np.array([-2, 0, 5], np.int32)},
    ),
]
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)


def blockers(model, target=RTX):
    facts = infer(model)
    findings = [*facts.findings, *check_support(model, facts, target, [])]
    return [finding for finding in findings if finding.severity == "error"]


def repaired(original, target=RTX):
    model = original.clone()
    return model, repair(model, infer(model), target, blockers(model, target))


def wiring(model):
    return [
        (node.name, node.op_type, [value and value.name for value in (*node.inputs, *node.outputs)])
        for node in model.graph.all_nodes()
    ]


@each_example
def test_a_repair_gets_past_the_check_with_the_same_numbers_and_interface(example, tmp_path):
    original = example.model()
    before = wiring(original)

    model, rewrites = repaired(original)

    assert blockers(original)
    assert blockers(model) == []
    assert (example.code, "bad" if "[bad]" in example.text else None) in {
        (rewrite.code, rewrite.node) for rewrite in rewrites
    }
    assert interface(model) == interface(original)
    assert wiring(original) == before
    assert_same(run(model, example.inputs, tmp_path), Evaluator(original).run(example.inputs))


@pytest.mark.rtx
@each_example
def test_the_real_builder_takes_the_repaired_graph_and_not_the_original(example, tmp_path):
    model, _ = repaired(example.model())

    assert build(model, tmp_path)
    # In a process of its own, since some refusals are crashes.
    assert not support_builder.build(ir.to_proto(example.model()).SerializeToString()).built


def test_the_field_case_with_uint8_in_the_middle_is_rescued(tmp_path):
    (case,) = (case for case in CASES if case.name == "uint8-in-the-middle")

    model, _ = repaired(intake.from_proto(case.model()).model)

    assert blockers(model) == []
    for inputs, outputs in case.requests:
        assert_same(run(model, inputs, tmp_path), outputs)


@given(
    st.lists(st.sampled_from(["Add", "Sub", "Mul", "Max", "Min"]), min_size=1, max_size=9),
    st.lists(st.integers(0, 255), min_size=8, max_size=8),
)
def test_any_chain_of_byte_arithmetic_keeps_its_values(operators, elements):
    steps = " ".join(f"t{i + 1} = {op}(t{i}, b)" for i, op in enumerate(operators))
    original = graph(f"(uint8[4] t0, uint8[4] b) => (uint8[4] t{len(operators)}) {{ {steps} }}")
    inputs = dict(zip(("t0", "b"), np.array(elements, np.uint8).reshape(2, 4), strict=True))

    model, _ = repaired(original)

    assert blockers(model) == []
    assert_same(Evaluator(model).run(inputs), Evaluator(original).run(inputs))


def test_new_nodes_are_named_after_the_one_that_they_replace():
    model, _ = repaired(next(e for e in EXAMPLES if e.code == "expanded-function").model())

    assert len(model.graph) > 5
    assert all(node.name.startswith("bad/") and origin(node) == "bad" for node in model.graph)


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        pytest.param("(float[2] x) => (float[2] y) { c = Neg(w)  y = Celu(c) }", 18, id="fine"),
        pytest.param("(float[2, 2] x) => (float y) { y = Det(x) }", 18, id="no repair"),
        pytest.param(
            "(int16[2] x) => (int16[2] y) { y = Relu(x) }", 18, id="a body that is refused too"
        ),
        pytest.param(
            "(uint8[2] x) => (uint8[2] y) { s = Add(x, x)  y = BitwiseNot(s) }",
            18,
            id="bytes that reach a bitwise operator",
        ),
        pytest.param(
            "(float[2] x) => (float y) { r = RandomNormal<shape = [2, 2]>()  y = Det(r) }",
            18,
            id="random numbers",
        ),
        pytest.param("(float[2] x) => (float[2] y) { y = Bernoulli(x) }", 18, id="a wrong body"),
        pytest.param(
            "(float[2] x) => (float y) { big = ConstantOfShape(size)  y = Det(big) }",
            18,
            id="a constant of 40 GB",
        ),
    ],
)
def test_a_graph_that_no_repair_helps_stays_as_it_was(text, opset):
    original = graph(text, opset, w=noise(2), size=np.array([100_000] * 2))

    model, rewrites = repaired(original)

    assert rewrites == []
    assert wiring(model) == wiring(original)


def test_one_hopeless_node_does_not_keep_the_others_from_being_repaired():
    text = """(float[2, 2] x, int16[2] i) => (float y, int16[2] r, float[2, 2] z) {
        [det] y = Det(x)  [relu] r = Relu(i)
        [bytes] b = Cast<to = 2>(x)  z = Cast<to = 1>(b) }"""

    model, rewrites = repaired(graph(text))

    assert {finding.node for finding in blockers(model)} == {"det", "relu"}
    assert "bytes" in {rewrite.node for rewrite in rewrites}
    assert "relu" not in {rewrite.node for rewrite in rewrites}


def test_a_large_weight_is_folded_only_when_the_model_is_saved(tmp_path):
    reads = []
    weights = np.full((300, 300), 7, np.uint8)
    original = graph(
        "(float[1, 300] x) => (float[] y) { d = DequantizeLinear(w, s, z)  y = MatMul(x, d) }",
        w=weights,
        s=np.float32(0.5),
        z=np.uint8(3),
    )
    original.graph.initializers["w"].const_value = ir.LazyTensor(
        lambda: reads.append(1) or ir.tensor(weights), ir.DataType.UINT8, ir.Shape([300, 300])
    )

    model, rewrites = repaired(original)

    assert rewrites
    assert reads == []
    assert run(model, {"x": np.ones((1, 300), np.float32)}, tmp_path)["y"][0, 0] == 600
