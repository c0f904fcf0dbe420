import numpy as np
import onnx
import onnx_ir as ir
import pytest

from benchmarks.verification_conversion import convert_node_test
from benchmarks.verification_harness import RTX, default_profiles, load, plan_bytes
from engines.records.options import Options
from engines.reference.evaluator import Evaluator
from engines.rewrites.precision import convert_precision
from engines.rewrites.precision.retyping import find_ports, retype
from engines.rules import infer
from engines.verification.rounding import RoundingEngine
from engines.verification.verifier import verify
from tests.cases import node_tests
from tests.cases.graphs import graph

F32 = np.float32
LOW = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, F32)


def hand_written_norm():
    text = """(float[n,64] x) => (float[n,64] y) {
        [project] h = MatMul(x, w)  [square] s = Mul(h, h)  [mean] m = ReduceMean<axes=[1]>(s)
        [guard] g = Add(m, eps)  [root] r = Sqrt(g)  [divide] d = Div(h, r)
        [head] y = MatMul(d, v) }"""
    return graph(text, 17, w=floats(64, 64) * 125, v=floats(64, 64, seed=1) / 8, eps=F32(1e-6))


def masked_attention():
    text = """(float[n,8] x, int64[n,8] mask) => (float[n,8] y) {
        [score] s = MatMul(x, w)  [as_float] f = Cast<to=1>(mask)  [invert] i = Sub(one, f)
        [lowest] l = Constant<value_float=-3.4028235e38>()  [scale] b = Mul(i, l)
        [add] a = Add(s, b)  [softmax] p = Softmax(a)  [mix] y = MatMul(p, w) }"""
    return graph(text, w=floats(8, 8), one=F32(1))


def control_flow():
    text = """(float[2,8] x, bool c) => (float[2,8] y) {
        [outer] h = MatMul(x, w)
        [branch] b = If(c) <
            then_branch = t () => (float[2,8] p) { [then] p = MatMul(h, w) },
            else_branch = e () => (float[2,8] q) { [else] q = Tanh(h) } >
        [loop] y = Loop(trips, yes, b) <
            body = l (int64 i, bool go, float[2,8] a) => (bool on, float[2,8] z) {
                on = Identity(go)  [big] g = Mul(a, k)  [back] u = Div(g, k)
                [step] z = Add(u, h) } > }"""
    return graph(text, w=floats(8, 8), trips=np.int64(2), yes=True, k=F32(60000))


def constants():
    text = """(float[n,4] x) => (float[n,4] y, float[n,4] t) {
        s = Shape(x)  z = ConstantOfShape(s)  o = ConstantOfShape<value=float[1]{1.5}>(s)
        c = Constant<value_floats=[1.0, 2.0, 3.0, 4.0]>()  t = Add(x, z)  u = Mul(t, o)
        [kept] k = Celu(c)  v = Add(u, c)  y = Sub(v, k) }"""
    return graph(text)


def convolution():
    text = """(float[n,3,8,8] x) => (y) { [conv] c = Conv(x, w)  [grow] r = Resize(c, e, s)
        [up] t = ConvTranspose(r, w)  y = Softmax<axis=3>(t) }"""
    return graph(text, 11, w=floats(4, 3, 3, 3) / 9, e=F32([]), s=F32([1, 1, 2, 2]))


def quantized():
    text = """(float[n,16] x) => (y) { [q] a = QuantizeLinear(x, s, z)
        [dq] b = DequantizeLinear(a, s, z)  [dw] v = DequantizeLinear(w, s, z)
        [product] c = MatMul(b, v)  [after] y = Erf(c) }"""
    return graph(text, s=F32(0.05), z=np.int8(0), w=(floats(16, 16) * 4).astype(np.int8))


def scan():
    text = """(float[5,8] x) => (float[8] y) { y = Scan(start, x) < num_scan_inputs=1,
        body = b (float[8] h, float[8] e) => (float[8] z) {
            m = MatMul(h, w)  r = Identity(e)  a = Add(m, r)  z = Tanh(a) } > }"""
    return graph(text, w=floats(8, 8) / 4, start=floats(8))


MODELS = [
    hand_written_norm, masked_attention, control_flow, scan, constants, convolution, quantized,
]  # fmt: skip


def convert(model, precision="fp16", sample=None):
    return convert_precision(
        model, infer(model), precision, default_profiles(model), [sample] if sample else [], RTX
    )


def kept(converted):
    return {r.node: r.message for r in converted.rewrites if r.code == "kept-fp32"}


def check(model, converted, sample=None):
    engine, profiles = RoundingEngine(converted), default_profiles(model)
    return verify(
        model,
        converted,
        engine,
        RoundingEngine,
        profiles,
        Options(),
        [sample] if sample else [],
        seed=7,
    )


def test_only_the_nodes_around_squares_near_a_million_stay_in_fp32():
    model = hand_written_norm()

    converted = convert(model, sample={"x": floats(4, 64)})

    assert list(kept(converted)) == ["square", "mean", "guard", "root"]
    assert '"s" ranges from' in kept(converted)["square"]
    assert "e+07 with the samples, and overflows" in kept(converted)["square"]
    assert check(model, converted.model).passed


def test_verification_names_the_node_that_overflows_in_a_plain_conversion():
    model = hand_written_norm()
    facts = infer(model)
    plain = retype(model, facts, find_ports(model, facts), (), LOW["fp16"])

    record = check(model, plain)

    assert (record.passed, record.first_divergence) == (False, "square")


@pytest.mark.parametrize("precision", LOW)
@pytest.mark.parametrize("sample", [None, {"x": floats(2, 8), "mask": np.ones((2, 8), np.int64)}])
def test_only_the_nodes_that_carry_a_mask_stay_in_fp32_even_with_no_padding(precision, sample):
    model = masked_attention()

    converted = convert(model, precision, sample)

    assert list(kept(converted)) == ["scale", "add", "softmax"]
    all_padding = {"x": floats(2, 8), "mask": np.zeros((2, 8), np.int64)}
    assert check(model, converted.model, all_padding).passed


@pytest.mark.parametrize(
    "nodes",
    [
        "i = Sub(one, m)  [a] b = Mul(i, huge)  [b] t = Sub(x, b)",
        "i = Sub(m, one)  [a] b = Mul(i, huge)  [b] t = Add(x, b)",
        "i = Cast<to=9>(m)  [a] b = Where(i, x, lowest)  [b] t = Div(b, one)",
    ],
)
def test_a_mask_in_another_spelling_is_followed_though_the_sample_has_no_padding(nodes):
    text = f"(float[n,8] x, float[n,8] m) => (y) {{ {nodes}  [softmax] y = Softmax(t) }}"
    model = graph(text, one=F32(1), huge=F32(3.4e38), lowest=F32(-3.4e38))

    converted = convert(model, sample={"x": floats(2, 8), "m": np.ones((2, 8), F32)})

    assert list(kept(converted)) == ["a", "b", "softmax"]
    assert check(model, converted.model, {"x": floats(2, 8), "m": np.zeros((2, 8), F32)}).passed


def test_a_huge_bound_is_no_mask():
    text = """(float[n,8] x) => (y) {
        [bound] a = Min(x, huge)  [floor] b = Max(a, lowest)  c = Add(b, x)  y = Tanh(c) }"""

    model = graph(text, huge=F32(3.4e38), lowest=F32(-3.4e38))

    converted = convert(model, sample={"x": floats(2, 8)})

    assert list(kept(converted)) == ["bound", "floor"]


def test_bf16_holds_what_overflows_in_fp16():
    assert not kept(convert(hand_written_norm(), "bf16"))


def test_nodes_that_underflow_stay_in_fp32():
    text = (
        "(float[n] x) => (y) { [a] t = Tanh(x)  [b] s = Mul(t, k)  [c] u = Div(s, k)  y = Neg(u) }"
    )

    found = kept(convert(graph(text, k=F32(1e-9))))

    assert list(found) == ["b", "c"]
    assert "underflows" in found["b"]


def test_nodes_that_cancel_digits_stay_in_fp32():
    text = """(float[n,8] x) => (y) { [before] t = MatMul(x, w)  [up] u = Add(t, k)
        [down] d = Sub(u, k)  [after] y = MatMul(d, w) }"""
    model = graph(text, k=F32(5000), w=floats(8, 8))

    converted = convert(model)

    assert list(kept(converted)) == ["up", "down"]
    assert "loses too much" in kept(converted)["up"]
    assert check(model, converted.model).passed


def test_an_index_that_is_computed_in_floats_stays_exact():
    text = "(int64[n] i) => (y) { f = Cast<to=1>(i)  s = Add(f, k)  y = Cast<to=7>(s) }"
    model = graph(text, k=F32(4097))

    result = Evaluator(convert(model).model).run({"i": np.arange(9)})["y"]

    assert result.tolist() == list(range(4097, 4106))


def test_arithmetic_on_sizes_stays_in_fp32_though_the_trace_sees_only_small_ones():
    text = """(float[n] x) => (y) { s = Shape(x)  [cast] f = Cast<to=1>(s)
        [root] r = Sqrt(f)  [scale] y = Div(x, r) }"""

    assert list(kept(convert(graph(text)))) == ["cast", "root", "scale"]


def test_a_near_tie_keeps_no_node():
    model = graph(
        "(float[999,8] x) => (y) { t = MatMul(x, w)  y = ArgMax<axis=1>(t) }", w=floats(8, 999)
    )
    x = {"x": floats(999, 8, seed=3)}

    converted = convert(model, "bf16", x)

    assert (Evaluator(converted.model).run(x)["y"] != Evaluator(model).run(x)["y"]).any()
    assert not kept(converted)
    assert check(model, converted.model, x).passed


def test_a_logit_that_is_near_zero_by_chance_keeps_no_node_and_passes():
    w, x = floats(256, 1), floats(1, 256, seed=1)
    x -= w.T * (x @ w - 1e-3) / (w.T @ w)
    model = graph("(float[1,256] x) => (y) { y = MatMul(x, w) }", w=w)

    converted = convert(model, sample={"x": x})

    assert not kept(converted)
    assert check(model, converted.model, {"x": x}).passed


def test_a_sum_allows_for_whichever_axes_a_request_names():
    text = "(float[64,64,2,2] x, int64[2] axes) => (y) { [sum] y = ReduceSum(x, axes) }"
    sample = {"x": floats(64, 64, 2, 2), "axes": np.array([2, 3])}

    assert "stalls" in kept(convert(graph(text), sample=sample))["sum"]


def test_a_scatter_that_adds_stays_in_fp32():
    text = """(float[n] x, int64[n] i) => (y) {
        [put] p = ScatterElements(z, i, x)  [add] y = ScatterElements<reduction="add">(p, i, x) }"""

    assert list(kept(convert(graph(text, z=floats(4))))) == ["add"]


def test_an_epsilon_does_not_become_zero():
    text = "(float[n] x) => (y) { a = Abs(x)  g = Add(a, eps)  y = Div(x, g) }"

    converted = convert(graph(text, eps=F32(1e-12)))

    assert Evaluator(converted.model).run({"x": F32([0, 2])})["y"].tolist() == [0, 1]


def test_subgraphs_are_converted_by_their_own_ranges():
    converted = convert(control_flow())

    assert list(kept(converted)) == ["branch", "loop", "big", "back"]
    assert "unseen-ranges" not in [finding.code for finding in converted.findings]


def test_a_node_that_the_target_refuses_in_the_low_type_stays_in_fp32():
    found = kept(convert(convolution(), "bf16"))

    assert found == {"up": "Kept in FP32 because TensorRT-RTX refuses it in BF16."}


def test_quantized_nodes_are_left_to_run_in_int8():
    assert list(kept(convert(quantized()))) == ["q", "dq", "dw", "product"]


def test_the_report_says_when_the_ranges_came_from_generated_inputs():
    model = hand_written_norm()

    assert [finding.code for finding in convert(model).findings] == ["generated-ranges"]
    assert convert(model, sample={"x": floats(4, 64)}).findings == []


def test_a_graph_that_the_reference_cannot_run_is_converted_with_a_warning():
    text = (
        "(float[n] x) => (float[n] y) { [odd] t = com.example.Twist(x)  [n] y = Neg(x) z = Abs(t) }"
    )

    converted = convert(graph(text))

    assert "not one of standard ONNX" in kept(converted)["odd"]
    assert "n" not in kept(converted)


def test_a_graph_with_no_fp32_is_left_alone():
    converted = convert(graph("(float16[n] x) => (y) { y = Neg(x) }"))

    assert [finding.code for finding in converted.findings] == ["nothing-to-convert"]


@pytest.mark.parametrize("precision", LOW)
@pytest.mark.parametrize("make", MODELS)
def test_the_result_is_valid_and_right_with_the_same_ports_and_names(make, precision):
    model = make()
    before = ir.to_proto(model).SerializeToString()

    converted = convert(model, precision)

    def ports(some):
        facts = infer(some)
        return [(v.name, facts[v].dtype) for v in (*some.graph.inputs, *some.graph.outputs)]

    result, facts = converted.model, infer(converted.model)
    nodes = {node.name: node for node in result.graph.all_nodes()}
    assert ir.to_proto(model).SerializeToString() == before
    assert ports(result) == ports(model)
    assert not [finding for finding in facts.findings if finding.severity == "error"]
    onnx.shape_inference.infer_shapes(ir.to_proto(result), check_type=True, strict_mode=True)
    for node in model.graph.all_nodes():
        if node.op_type != "Constant" and infer(model)[node.outputs[0]].dtype == ir.DataType.FLOAT:
            is_low = facts[nodes[node.name].outputs[0]].dtype == LOW[precision]
            assert is_low != (node.name in kept(converted)), node.name
    assert check(model, result).passed


@pytest.mark.slow
@pytest.mark.parametrize("precision", LOW)
def test_node_tests_convert_with_no_new_blocker_and_verify(precision):
    outcomes = {
        test.name: convert_node_test(test, precision) for test in node_tests.small_sample(80)
    }

    assert {name: fault for name, (_, fault) in outcomes.items() if fault} == {}
    assert list(outcomes.values()).count(("passed", None)) > 30


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,4,4,2] x, int64 axis) => (y) { y = DFT<inverse=1>(x, , axis) }",
        "(float[5] a, float[7,5] b) => (y) { y = Gemm<transB=1>(a, b) }",
    ],
)
def test_an_axis_that_the_input_lacks_does_not_stop_the_conversion(text):
    assert convert(graph(text, 20)).rewrites


@pytest.mark.rtx
@pytest.mark.parametrize("precision", LOW)
@pytest.mark.parametrize("make", MODELS)
def test_the_result_builds(make, precision, tmp_path):
    model = make()

    assert plan_bytes(convert(model, precision).model, default_profiles(model), tmp_path) > 1000


@pytest.mark.slow
def test_resnet_keeps_its_class_with_half_the_weights(resnet_path):
    model, x = load(resnet_path), {"pixel_values": floats(1, 3, 224, 224, seed=5)}

    converted = convert(model, sample={"pixel_values": floats(1, 3, 224, 224)}).model

    assert {v.const_value.dtype for v in converted.graph.initializers.values()} == {LOW["fp16"]}
    assert (
        Evaluator(converted).run(x)["logits"].argmax() == Evaluator(model).run(x)["logits"].argmax()
    )


@pytest.mark.slow
@pytest.mark.download
def test_minilm_keeps_a_cosine_of_three_nines(minilm_path):
    model, ids = load(minilm_path), np.random.default_rng(0).integers(1000, 20000, (2, 2, 32))
    seen, unseen = (
        {"input_ids": x, "attention_mask": x * 0 + 1, "token_type_ids": x * 0} for x in ids
    )

    converted = convert(model, sample=seen)

    assert len(kept(converted)) < 25
    assert check(model, converted.model, unseen).outputs["last_hidden_state"].cosine > 0.999
