"""Repairs of what an older TensorRT refuses, and of what every parser would misread."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from benchmarks.support_agreement import check
from engines.records.targets import TARGETS
from engines.reference.evaluator import Evaluator
from engines.rewrites.repairs import adapt_for_onnxruntime
from tests.cases.graphs import graph, proto
from tests.engines.rewrites.repairs.running import assert_same, build, interface, noise, run
from tests.engines.rewrites.repairs.test_rescue import RTX, Example, blockers, repaired

OLDEST = TARGETS["tensorrt-10"].at("10.3.0")
HALF = np.float16


def power(name, base, exponent, *, stored):
    types = {"float32": "float"}
    kind, other = (types.get(array.dtype.name, array.dtype.name) for array in (base, exponent))
    ports = f"{kind}[{base.size}] x" + ("" if stored else f", {other}[{exponent.size}] n")
    text = f"({ports}) => ({kind}[{base.size}] y) {{ [bad] y = Pow(x, n) }}"
    given = {"n": exponent}
    inputs, weights = ({}, given) if stored else (given, {})
    return Example(name, "respelled", text, {"x": base, **inputs}, weights)


def cache(name, attributes, starts):
    operands = "c, u, i" if starts else "c, u"
    text = f"""(float[2, 2, 4, 3] c, float[2, 2, 2, 3] u, int64[2] i) => (float[2, 2, 4, 3] y) {{
        [bad] y = TensorScatter{attributes}({operands}) }}"""
    inputs = {
        "c": noise(2, 2, 4, 3),
        "u": noise(2, 2, 2, 3, seed=1),
        "i": np.int64(starts or [0, 0]),
    }
    return Example(name, "respelled", text, inputs, opset=24)


OLD = [
    power("an exponent", np.float32([-2, 0.5, 3]), np.int64([3, -2, 0]), stored=False),
    power("a stored exponent", np.float32([-2, 0.5, 3]), np.int32(3), stored=True),
    power("an exponent that FP16 rounds", HALF([-1, 2]), np.int32([2049, 3]), stored=False),
    power("a base beyond FP32", np.int64([-3, 0, 37]), np.int64(9), stored=True),
    power("a base, squared by a float", np.int32([-46339, 5]), np.float32(2), stored=True),
    power("a base, once", np.int32([-3, 5]), np.int32(1), stored=True),
    cache("a cache from its start", "", None),
    cache("a cache", "", [2, 1]),
    cache("a circular cache", '<mode = "circular">', [3, 6]),
    Example(
        "no reduction",
        "respelled",
        """(float[3] x, float[1] u) => (float[3] y) {
            [bad] y = ScatterND<reduction = "none">(x, i, u) }""",
        {"x": noise(3), "u": noise(1, seed=1)},
        {"i": np.int64([[2]])},
    ),
    Example(
        "computed filters",
        "respelled",
        "(float[1, 2, 5, 5] x, float[3, 2, 2, 3] w) => (float[] y) { [bad] y = Conv(x, w) }",
        {"x": noise(1, 2, 5, 5), "w": noise(3, 2, 2, 3)},
    ),
    Example(
        "statistics in FP32",
        "respelled",
        """(float16[2, 2, 3] x) => (float16[2, 2, 3] y) {
            [bad] y = BatchNormalization(x, s, b, b, s) }""",
        {"x": noise(2, 2, 3, dtype=HALF)},
        {"s": np.float32([0.3, 1e5]), "b": noise(2)},
    ),
    Example(
        "the type of the scale",
        "respelled",
        """(float[4] x) => (float[4] y) {
            q = QuantizeLinear(x, s, z)  [bad] y = DequantizeLinear<output_dtype = 1>(q, s, z) }""",
        {"x": noise(4)},
        {"s": np.float32(0.1), "z": np.int8(0)},
        opset=23,
    ),
    Example(
        "noise like a constant",
        "respelled",
        """(float[2, 3] x) => (float[2, 3] y) {
            [bad] r = RandomNormalLike<mean = 3.0, scale = 1e-9>(w)  y = Add(x, r) }""",
        {"x": noise(2, 3)},
        {"w": noise(2, 3)},
    ),
    Example(
        "scales by channel",
        "expanded-function",
        """(float[2, 4, 3] x) => (float[2, 4, 3] y) {
            [bad] y = GroupNormalization<num_groups = 2>(x, s, b) }""",
        {"x": noise(2, 4, 3)},
        {"s": noise(4), "b": noise(4, seed=1)},
        opset=21,
    ),
    Example(
        "RMSNormalization",
        "expanded-function",
        "(float[2, 4] x) => (float[2, 4] y) { [bad] y = RMSNormalization(x, s) }",
        {"x": noise(2, 4)},
        {"s": noise(4)},
        opset=23,
    ),
    Example(
        "RotaryEmbedding",
        "expanded-function",
        "(float[1, 2, 3, 4] x) => (float[1, 2, 3, 4] y) { [bad] y = RotaryEmbedding(x, c, s) }",
        {"x": noise(1, 2, 3, 4)},
        {"c": noise(1, 3, 2), "s": noise(1, 3, 2, seed=1)},
        opset=23,
    ),
    Example(
        "Attention",
        "expanded-function",
        """(float[1, 2, 3, 4] q, float[1, 2, 3, 4] k) => (float[1, 2, 3, 4] y) {
            [bad] y = Attention<is_causal = 1>(q, k, k) }""",
        {"q": noise(1, 2, 3, 4), "k": noise(1, 2, 3, 4, seed=1)},
        opset=23,
    ),
]
MISREAD = [
    Example(
        "SpaceToDepth",
        "expanded-function",
        """(float[1, 2, 4, 4] x) => (float[1, 8, 2, 2] y) {
            [bad] y = SpaceToDepth<blocksize = 2, mode = "CRD">(x) }""",
        {"x": noise(1, 2, 4, 4)},
        opset=28,
    ),
    Example(
        "MeanVarianceNormalization",
        "expanded-function",
        """(float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) {
            [bad] y = MeanVarianceNormalization<epsilon = 0.5>(x) }""",
        {"x": noise(1, 2, 4, 4)},
        opset=29,
    ),
    Example(
        "HammingWindow",
        "folded-constant",
        "(float[8] x) => (float[8] y) { [bad] h = HammingWindow<alpha = 0.3>(n)  y = Add(x, h) }",
        {"x": noise(8)},
        {"n": np.int64(8)},
        opset=29,
    ),
    Example(
        "a window of Attention",
        "expanded-function",
        """(float[1, 2, 4, 4] q, float[1, 2, 4, 4] k) => (float[1, 2, 4, 4] y) {
            [bad] y = Attention<left_window_size = 1>(q, k, k) }""",
        {"q": noise(1, 2, 4, 4), "k": noise(1, 2, 4, 4, seed=1)},
        opset=25,
    ),
]
each_example = pytest.mark.parametrize(
    ("example", "target"),
    [
        pytest.param(example, target, id=example.name)
        for examples, target in ((OLD, OLDEST), (MISREAD, RTX))
        for example in examples
        if example.opset <= onnx.defs.onnx_opset_version()
    ],
)


def answers(model, inputs, folder):
    return run(adapt_for_onnxruntime(model)[0], inputs, folder)


@each_example
def test_a_repair_keeps_the_numbers_and_the_interface(example, target, tmp_path):
    original = example.model()

    model, rewrites = repaired(original, target)

    assert {finding.node for finding in blockers(original, target)} == {"bad"}
    assert blockers(model, target) == []
    assert (example.code, "bad") in {(rewrite.code, rewrite.node) for rewrite in rewrites}
    assert interface(model) == interface(original)
    found = answers(model, example.inputs, tmp_path)
    # ONNX Runtime would get RTX's through their function bodies too, and 1.23 lacks newer kernels.
    if target is RTX or (example.opset >= 23 and ort.__version__ < "1.24"):
        assert_same(found, Evaluator(original).run(example.inputs))
    else:
        assert_same(found, answers(original, example.inputs, tmp_path))


@pytest.mark.rtx
@pytest.mark.slow
@each_example
def test_the_real_builder_takes_the_repaired_graph(example, target, tmp_path):
    assert build(repaired(example.model(), target)[0], tmp_path)


@pytest.mark.parametrize(
    "example",
    [
        power("a varying exponent", np.int32([2]), np.int32([3]), stored=False),
        power("a negative exponent", np.int32([2]), np.int32(-1), stored=True),
        power("a root", np.int32([4]), np.float32(1.5), stored=True),
        power(
            "an odd exponent that FP32 rounds", np.float32([-1]), np.int64(2**24 + 1), stored=True
        ),
    ],
    ids=lambda example: example.name,
)
def test_a_power_that_would_change_is_left_refused(example):
    model, rewrites = repaired(example.model(), OLDEST)

    assert rewrites == []
    assert [finding.node for finding in blockers(model, OLDEST)] == ["bad"]


@pytest.mark.parametrize("precision", ["model", "fp16"])
def test_a_jetson_gets_a_dynamic_decoder_block_of_opset_24(precision):
    text = """(float[n, 2, t, 4] x, float[n, 2, 16, 4] past, int64[n] at, float[n, t, 2] c)
        => (float[n, 2, t, 4] y, float[n, 2, 16, 4] present) {
        a = RMSNormalization(x, s)  b = RotaryEmbedding(a, c, c)
        present = TensorScatter(past, b, at)  d = Attention(b, present, present)
        y = Pow(d, two) }"""
    model = proto(text, 24, s=noise(4), two=np.int64(2)).SerializeToString()

    report = check(model, "orin-10", precision=precision, dim=["n:1:2:4", "t:1:2:16"]).report

    assert (report.verdict, report.blockers) == ("supported", [])


@pytest.mark.parametrize("placement", ["gpu", "dla-prefer"])
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_conversion_makes_nothing_that_the_oldest_release_refuses(precision, placement):
    text = """(float[1, 2, 4, 4] x, float[2] t) => (float[1, 2, 4, 4] y) {
        a = Conv(x, w)  b = Relu(a)  c = BatchNormalization(b, s, s, s, s)
        d = BatchNormalization(c, t, t, t, s)  y = Pow(d, two) }"""
    weights = {"w": noise(2, 2, 1, 1), "s": np.float32([1, 1e5]), "two": np.int64(2)}
    model = proto(text, **weights).SerializeToString()

    assert check(model, "orin-10", precision=precision, placement=placement).report.blockers == []


BATCH, TIME, WIDTH, HIDDEN = 2, 3, 4, 5
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op, ways, layout, outputs):
    """The graph and its inputs. The rows of the batch differ in their lengths and first states."""
    states = ["h", "c"] if op == "LSTM" else ["h"]
    inputs = {"x": noise(BATCH, TIME, WIDTH)}
    inputs |= {name: noise(BATCH, ways, HIDDEN, seed=ord(name)) for name in states}
    inputs = {name: array if layout else array.swapaxes(0, 1) for name, array in inputs.items()}
    ports = ", ".join(f"float{list(array.shape)} {name}" for name, array in inputs.items())
    direction = "bidirectional" if ways == 2 else "forward"
    results = ", ".join(f"float[] {name}" for name in outputs if name)
    text = f"""({ports}, int32[{BATCH}] n) => ({results}) {{
        [bad] {", ".join(f'"{name}"' for name in outputs)} = {op}
        <hidden_size = {HIDDEN}, direction = "{direction}", layout = {layout}>
        (x, w, r, , n, {", ".join(states)}) }}"""
    rows = GATES[op] * HIDDEN
    model = graph(text, w=noise(ways, rows, WIDTH), r=noise(ways, rows, HIDDEN, seed=1))
    return model, {**inputs, "n": np.int32([TIME, 1])}


@pytest.mark.parametrize("target", ["tensorrt-rtx", "orin-10", "cpu"])
@pytest.mark.parametrize(
    ("op", "ways", "outputs"),
    [
        ("RNN", 1, ["y"]),
        ("GRU", 1, ["", "last"]),
        ("GRU", 2, ["y", "last"]),
        ("LSTM", 2, ["y", "last", "cell"]),
    ],
)
def test_a_recurrent_layer_with_its_batch_first_is_turned(op, ways, outputs, target, tmp_path):
    original, inputs = recurrent(op, ways, 1, outputs)
    time_first = run(*recurrent(op, ways, 0, outputs), tmp_path)

    if target == "cpu":
        model, rewrites = adapt_for_onnxruntime(original)
    else:
        model, rewrites = repaired(original, TARGETS[target])

    assert [(rewrite.code, rewrite.node) for rewrite in rewrites] == [("respelled", "bad")]
    assert blockers(original if target == "cpu" else model, TARGETS[target]) == []
    assert interface(model) == interface(original)
    expected = {name: np.moveaxis(array, -2, 0) for name, array in time_first.items()}
    assert_same(run(model, inputs, tmp_path), expected)


@pytest.mark.parametrize("op", GATES)
def test_the_turned_layer_agrees_with_onnxs_own_reading_of_the_layout(op, tmp_path):
    rows = GATES[op] * HIDDEN
    text = f"""(float[2, 3, 4] x) => (float[2, 3, 1, 5] y, float[2, 1, 5] last) {{
        y, last = {op}<hidden_size = 5, layout = 1>(x, w, r) }}"""
    original, inputs = graph(text, w=noise(1, rows, 4), r=noise(1, rows, 5)), {"x": noise(2, 3, 4)}

    assert_same(answers(original, inputs, tmp_path), Evaluator(original).run(inputs))
