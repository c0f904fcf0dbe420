"""Each limit refuses a graph, and accepts its nearest neighbour. The real builder does the same."""

from dataclasses import dataclass

import pytest

from engines.support.tables import TABLES
from tests.engines.support.judging import blockers, builds, findings


@dataclass(frozen=True)
class Example:
    """The node that makes `y` is refused, until one piece of text is swapped for another."""

    name: str
    code: str
    inputs: str
    body: str
    cure: tuple[str, str]
    weights: str = ""
    opset: int = 24

    @property
    def refused(self):
        weights = f"<{self.weights}>" if self.weights else ""
        return f"({self.inputs}) => (y) {weights} {{ {self.body} }}"

    @property
    def accepted(self):
        return self.refused.replace(*self.cure, 1)


def branches(other):
    then = "then_branch = t () => (a) { a = Abs(x) }"
    return f"y = If(c) <{then}, else_branch = e () => (b) {{ b = {other} }}>"


def loop(call, step="Neg(s)", before=""):
    body = f"{before} d = Identity(c) t = {step} u = Abs(s)"
    return f"y, z = {call} <body = b (int64 i, bool c, float[?] s) => (d, t, u) {{ {body} }}>"


COUNTED = "int64 n={2}, bool g={1}"

# fmt: off
EXAMPLES = [
    Example("gemm rank", "unsupported-rank", "float[2,2,2] x, float[2,2] w", "y = Gemm(x, w)",
            ("2,2,2", "2,2"), opset=29),
    Example("old broadcasting", "unsupported-opset", "float[2] x", "y = Add(x, x)",
            ("Add(x, x)", "Abs(x)"), opset=6),
    Example("float mod", "unsupported-attribute", "float[2] x", "y = Mod<fmod=0>(x, x)",
            ("fmod=0", "fmod=1"), opset=28),
    Example("einsum capitals", "unsupported-attribute", "float[2,2] x",
            'y = Einsum<equation="iJ->Ji">(x)', ("iJ->Ji", "ij->ji")),
    Example("cumsum axis", "needs-constant", "float[2,3] x, int64 a",
            "k = Mul(a, b) y = CumSum(x, k)", ("Mul(a,", "Mul(b,"), weights="int64 b={1}"),
    Example("large k", "unsupported-value", "float[2,5000] x", "y, i = TopK(x, k)",
            ("3841", "3840"), weights="int64[1] k={3841}"),
    Example("hardmax axis", "needs-static-shape", "float[2,n] x", "y = Hardmax(x)", ("2,n", "n,2")),
    Example("random doubles", "unsupported-attribute", "float[2] x",
            "y = RandomUniformLike<dtype=11>(x)", ("=11", "=1")),
    Example("stft step", "needs-constant", "float[1,16,1] x, int64 s", "y = STFT(x, s, , n)",
            ("(x, s,", "(x, n,"), weights="int64 n={4}"),
    Example("stft window", "needs-constant", "float[1,16,1] x, float[2] w", "y = STFT(x, n, w)",
            ("n, w", "n, v"), weights="int64 n={2}, float[2] v={1,1}"),
    Example("stft length", "needs-constant", "float[1,16,1] x, int64 s", "y = STFT(x, n, , s)",
            (", , s", ", , n"), weights="int64 n={4}"),
    Example("complex stft", "unsupported-input", "float[1,16,2] x",
            "y = STFT<onesided=0>(x, n, , n)", ("16,2", "16,1"), weights="int64 n={4}"),
    Example("dynamic kernel", "needs-static-shape", "float[1,1,8,8] x, float[1,1,n,2] w",
            "y = Conv(x, w)", ("n,2", "2,2")),
    Example("four spatial axes", "unsupported-rank", "float[1,1,2,2,2,2] x", "y = Conv(x, x)",
            ("2,2,2,2", "2,2,2")),
    Example("dilated pool", "unsupported-attribute", "float[1,1,8] x",
            "y = MaxPool<kernel_shape=[2], dilations=[2]>(x)", ("ns=[2]", "ns=[1]")),
    Example("huge window", "unsupported-attribute", "float[1,1,400,400] x",
            "y = MaxPool<kernel_shape=[400,400]>(x)", ("=[400", "=[4")),
    Example("cubic norm", "unsupported-attribute", "float[1,1,8,8] x",
            "y = LpPool<kernel_shape=[2,2], p=3>(x)", ("p=3", "p=2")),
    Example("pool indices", "unsupported-output", "float[1,1,4,4] x",
            "y, i = MaxPool<kernel_shape=[2,2]>(x)", ("y, i", "y")),
    Example("even lrn", "unsupported-attribute", "float[1,8,2,2] x", "y = LRN<size=4>(x)",
            ("size=4", "size=3")),
    Example("flat lrn", "unsupported-rank", "float[1,8,2] x", "y = LRN<size=3>(x)",
            ("8,2", "8,2,1")),
    Example("flat instance norm", "unsupported-rank", "float[2,3] x, float[3] s",
            "y = InstanceNormalization(x, s, s)", ("2,3", "2,3,4")),
    Example("training batch norm", "unsupported-attribute", "float[2,3] x, float[3] s",
            "y = BatchNormalization<training_mode=1>(x, s, s, s, s)", ("mode=1", "mode=0")),
    Example("layer norm mean", "unsupported-output", "float[2,3] x, float[3] s",
            "y, m = LayerNormalization(x, s)", ("y, m", "y")),
    Example("dropout flag", "needs-constant", "float[2] x, bool t", "y = Dropout(x, , t)",
            (", , t", ", , f"), weights="bool f={0}"),
    Example("training dropout", "unsupported-value", "float[2] x", "y = Dropout(x, , t)",
            ("t={1}", "t={0}"), weights="bool t={1}"),
    Example("mask of weights", "unsupported-output", "float[2] x", "y, m = Dropout(w)",
            ("(w)", "(x)"), weights="float[2] w={1,2}"),
    Example("two activations", "unsupported-attribute", "float[1,1,2] x, float[2,2,2] w",
            'y = RNN<hidden_size=2, direction="bidirectional", '
            'activations=["Tanh","Relu"]>(x, w, w)', ("Relu", "Tanh")),
    Example("coupled gates", "unsupported-attribute", "float[1,1,2] x, float[1,8,2] w",
            "y = LSTM<hidden_size=2, input_forget=1>(x, w, w)", ("get=1", "get=0")),
    Example("half lengths", "unsupported-dtype", "float16[1,1,2] x, float16[1,2,2] w, int32[1] l",
            "y = RNN<hidden_size=2>(x, w, w, , l)", (", , l", "")),
    Example("attention cache", "unsupported-input", "float16[1,2,4,16] x",
            "q = Neg(x) y = Attention(q, x, x, , x, x)", (", , x, x", "")),
    Example("attention outputs", "unsupported-output", "float16[1,2,4,16] x",
            "q = Neg(x) y, k, v = Attention(q, x, x)", ("y, k, v", "y")),
    Example("softcap", "unsupported-attribute", "float16[1,2,4,16] x",
            "q = Neg(x) y = Attention<softcap=2.0>(q, x, x)", ("2.0", "0.0")),
    Example("softmax precision", "unsupported-attribute", "float16[1,2,4,16] x",
            "q = Neg(x) y = Attention<softmax_precision=1>(q, x, x)",
            ("<softmax_precision=1>", "")),
    Example("wider values", "unsupported-size", "float16[1,2,4,16] x, float16[1,2,4,32] v",
            "q = Neg(x) y = Attention(q, x, v)", ("32", "16")),
    Example("mask and causal", "unsupported-attribute", "float16[1,2,4,16] x, bool[4,4] m",
            "q = Neg(x) y = Attention<is_causal=1>(q, x, x, m)", ("sal=1", "sal=0")),
    Example("short mask", "unsupported-size", "float16[1,2,4,16] x, bool[4,3] m",
            "q = Neg(x) y = Attention(q, x, x, m)", ("4,3", "4,4")),
    Example("fp32 attention", "no-kernel", "float[1,2,4,16] x", "q = Neg(x) y = Attention(q, x, x)",
            ("float", "float16")),
    Example("small heads", "no-kernel", "float16[1,2,4,8] x", "q = Neg(x) y = Attention(q, x, x)",
            ("4,8", "4,9")),
    Example("one head", "no-kernel", "float16[1,1,4,16] x", "q = Neg(x) y = Attention(q, x, x)",
            ("[1,1", "[2,1")),
    Example("flat cache", "unsupported-rank", "float[1,4,4] x", "y = TensorScatter(x, x)",
            ("1,4,4", "1,1,4,4")),
    Example("cache axis", "unsupported-attribute", "float[1,4,4,4] x",
            "y = TensorScatter<axis=1>(x, x)", ("axis=1", "axis=-2")),
    Example("circular cache", "unsupported-attribute", "float[1,1,4,4] x",
            'y = TensorScatter<mode="circular">(x, x)', ("circular", "linear")),
    Example("inner cache", "unsupported-input", "float[1,1,4,4] x",
            "a = Abs(x) y = TensorScatter(a, x)", ("(a, x)", "(x, a)")),
    Example("unsqueeze axes", "needs-constant", "float[2] x, int64[1] a",
            "k = Abs(a) y = Unsqueeze(x, k)", ("Abs", "Shape")),
    Example("one-hot depth", "needs-constant", "int64[2] x, int64 d", "y = OneHot(x, d, v)",
            ("x, d", "x, n"), weights="float[2] v={0,1}, int64 n={3}"),
    Example("dynamic eye", "needs-static-shape", "float[n,2] x", "y = EyeLike(x)", ("n,2", "2,2")),
    Example("index depth", "needs-static-shape", "float[2,2] x, int64[2,n] i", "y = GatherND(x, i)",
            ("2,n", "n,2")),
    Example("long indices", "unsupported-size", "float[2] x, int64[3] i, float[3] u",
            "y = ScatterElements(x, i, u)", ("float[2] x", "float[3] x")),
    Example("scatter-add", "unsupported-attribute", "float[2] x, int64[2,1] i",
            'y = ScatterND<reduction="add">(x, i, x)', ("add", "none")),
    Example("scatter-max", "unsupported-attribute", "float[2] x, int64[2] i",
            'y = ScatterElements<reduction="max">(x, i, x)', ("max", "none")),
    Example("antialias", "unsupported-attribute", "float[1,4] x",
            'y = Resize<mode="linear", antialias=1>(x, , , s)', ("as=1", "as=0"),
            weights="int64[2] s={1,2}"),
    Example("aspect ratio", "unsupported-attribute", "float[1,4] x",
            'y = Resize<keep_aspect_ratio_policy="not_larger">(x, , , s)',
            ("not_larger", "stretch"), weights="int64[2] s={1,2}"),
    Example("symmetric pixels", "unsupported-attribute", "float[1,4] x",
            'y = Resize<coordinate_transformation_mode="half_pixel_symmetric">(x, , , s)',
            ("_symmetric", ""), weights="int64[2] s={1,2}"),
    Example("resized batch", "unsupported-value", "float[1,1,2,2] x",
            'y = Resize<mode="linear">(x, , s)', ("{2,1", "{1,2"), weights="float[4] s={2,1,2,2}"),
    Example("resized axes", "unsupported-attribute", "float[n,4] x",
            "y = Resize<axes=[1]>(x, , , s)", ("n,4", "2,4"), weights="int64[1] s={2}"),
    Example("computed scales", "needs-constant", "float[2,4] x",
            "t = Abs(s) y = Resize<axes=[1]>(x, , t)", (", , t", ", , s"),
            weights="float[1] s={2}"),
    Example("run-time scales", "needs-constant", "float[2,4] x, float[2] s", "y = Resize(x, , s)",
            (", , s", ", , t"), weights="float[2] t={1,2}"),
    Example("argmax of vector", "unsupported-rank", "float[4] x", "y = ArgMax(x)",
            ("[4]", "[4,1]")),
    Example("softmax of vector", "unsupported-rank", "float[4] x", "y = Softmax(x)",
            ("[4]", "[1,4]")),
    Example("flat global pool", "unsupported-rank", "float[2,4] x", "y = GlobalMaxPool(x)",
            ("2,4", "2,4,1")),
    Example("sum of scalar", "unsupported-rank", "float x", "y = ReduceSum(x)",
            ("float x", "float[1] x")),
    Example("vector by batch", "unsupported-rank", "float[3] x, float[4,3,2] w", "y = MatMul(x, w)",
            ("[3]", "[1,3]")),
    Example("int8 bounds", "unsupported-dtype", "int8[4] x, int8 a", "y = Clip(x, a, b)",
            ("x, a", "x, b"), weights="int8 b={1}"),
    Example("bytes and weights", "unsupported-dtype", "uint8[4] x", "y = Equal(x, b)",
            ("x, b)", "x, x)"), weights="uint8 b={1}"),
    Example("slice without axes", "unsupported-input", "float[2,3] x", "y = Slice(x, a, b)",
            ("a, b)", "a, b, a)"), weights="int64[1] a={0}, int64[1] b={1}"),
    Example("flip of nothing", "unsupported-size", "float[n,0] x", "y = Slice(x, m, e, a, m)",
            ("n,0", "n,1"), weights="int64[1] m={-1}, int64[1] e={-9}, int64[1] a={1}"),
    Example("computed axes", "needs-constant", "float[2,3] x", "k = Abs(a) y = ReduceSum(x, k)",
            ("Abs", "Identity"), weights="int64[1] a={1}"),
    Example("negative scale", "unsupported-value", "int8[2] x", "y = DequantizeLinear(x, s)",
            ("-1", "1"), weights="float s={-1}"),
    Example("odd nibbles", "unsupported-size", "int4[3] x, float s", "y = DequantizeLinear(x, s)",
            ("[3]", "[4]")),
    Example("run-time zero point", "needs-constant", "int8[2] x, float s, int8 z",
            "y = DequantizeLinear(x, s, z)", ("s, z)", "s)")),
    Example("asymmetric", "unsupported-quantization", "int8[2] x, float s",
            "y = DequantizeLinear(x, s, z)", ("{3}", "{0}"), weights="int8 z={3}"),
    Example("int8 weights", "unsupported-dtype", "int8[2] x", "y = Add(x, w)", ("x, w", "x, x"),
            weights="int8[2] w={1,2}"),
    Example("integer matmul", "unsupported-dtype", "int32[2,2] x", "y = MatMul(x, x)",
            ("int32", "float")),
    Example("cast to fp8", "unsupported-dtype", "float[2] x", "y = Cast<to=17>(x)", ("17", "16")),
    Example("rank nine", "unsupported-rank", "float[1,1,1,1,1,1,1,1] x", "y = Unsqueeze(x, a)",
            ("[1,1,", "[1,"), weights="int64[1] a={0}"),
    Example("long axis", "unsupported-size", "float[2147483648] x", "y = Abs(x)", ("648", "647")),
    Example("shape of any length", "unsupported-shape-tensor", "float[4] x, int64[n] s",
            "t = Shape(x) y = Reshape(x, s)", ("x, s", "x, t")),
    Example("self attention", "unsupported-input", "float16[1,2,4,16] x",
            "q = Neg(x) y = Attention(x, x, x)", ("(x, x,", "(q, x,")),
    Example("decoding", "no-kernel", "float[1,4,2,16] q, float[1,4,4,16] x",
            "y = Attention(q, x, x)", ("4,2,16", "4,1,16")),
    Example("growing cache", "needs-static-shape", "float[1,1,n,4] x, float[1,1,1,4] u",
            "y = TensorScatter(x, u)", ("1,1,n", "1,1,4")),
    Example("partial rotation", "needs-static-shape", "float[1,2,4,n] x, float[1,4,2] c",
            "y = RotaryEmbedding<rotary_embedding_dim=4>(x, c, c)", ("4,n", "4,8")),
    Example("dynamic channels", "needs-static-shape", "int8[2,n] x", "y = DequantizeLinear(x, s)",
            ("2,n", "n,2"), "float[2] s={1,2}"),
    Example("empty bytes", "unsupported-dtype", "float[2] x", "y = Cast<to=1>(w)",
            ("uint8", "int32"), "uint8[0] w={}"),
    Example("unsigned output", "unsupported-quantization", "float[2] x, float s",
            "y = QuantizeLinear<output_dtype=2>(x, s)", ("=2", "=3")),
    Example("slice by iteration", "needs-static-shape", "float[2] x",
            loop("Loop(n, g, x)", "Add(s, p)", "k = Unsqueeze(i, a) p = Slice(x, k, o)"),
            ("Slice(x, k, o)", "Gather(x, k)"), f"{COUNTED}, int64[1] a={{0}}, int64[1] o={{1}}"),
    Example("branch ranks", "unsupported-rank", "float[2] x, bool c",
            branches("ReduceSum<keepdims=0>(x)"), ("keepdims=0", "keepdims=1")),
    Example("branch sizes", "needs-static-shape", "float[n,2] x, bool c",
            branches("Concat<axis=1>(x, x)"), ("float[n,2]", "float[3,2]")),
    Example("narrowed slice", "unsupported-dtype", "float[5,8] x, float[8] h",
            """y = Scan(h, x) <num_scan_inputs=1, body = b (float[8] s, float[8] e) => (t) {
                a = Cast<to=10>(e) b = Tanh(a) c = Cast<to=1>(b) t = Add(s, c) }>""",
            ("to=10", "to=1")),
    Example("growing state", "needs-static-shape", "float[2] x",
            loop("Loop(n, g, x)", "Concat<axis=0>(s, x)"), ("Concat<axis=0>", "Add"), COUNTED),
    Example("scan without count", "unsupported-input", "float[2] x", loop("Loop(, g, x)"),
            ("Loop(,", "Loop(n,"), COUNTED),
    Example("absent condition", "unsupported-input", "float[2] x", loop("Loop(n, , x)"),
            ("n, ,", "n, g,"), COUNTED),
]
# fmt: on

each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)


@each_example
def test_a_limit_blames_its_node_once_and_spares_the_nearest_graph(example):
    assert blockers(example.refused, opset=example.opset) == [("y", example.code)]
    assert blockers(example.accepted, opset=example.opset) == []


@pytest.mark.rtx
@pytest.mark.slow
@each_example
def test_the_builder_draws_the_line_in_the_same_place(example):
    assert not builds(example.refused, example.opset)
    assert builds(example.accepted, example.opset)


@pytest.mark.parametrize("target", TABLES)
def test_every_finding_is_a_sentence_with_a_fix(target):
    found = [f for example in EXAMPLES for f in findings(example.refused, target, example.opset)]

    assert len(found) > 60
    assert [f for f in found if not (f.message.endswith(".") and f.fix.endswith("."))] == []


def test_a_blocker_inside_a_branch_is_blamed_on_the_inner_node():
    text = f"(float[2,2] x, bool c) => (y) {{ {branches('Det(x)')} }}"

    assert ("b", "unsupported-op") in blockers(text)


def test_the_branch_that_a_stored_condition_rules_out_is_not_judged():
    text = f"(float[2,2] x) => (y) <bool c={{1}}> {{ {branches('Det(x)')} }}"

    assert blockers(text) == []
    assert blockers(text.replace("c={1}", "c={0}")) == [("b", "unsupported-op")]


def test_a_k_that_follows_a_size_is_held_against_the_profile():
    text = "(float[2,n] x) => (y) { k = Shape<start=1>(x) y, i = TopK(x, k) }"

    assert blockers(text, largest=3840) == []
    assert blockers(text, largest=3841) == [("y", "unsupported-value")]


def test_a_size_that_the_profile_pins_counts_as_fixed():
    assert blockers("(float[2,n] x) => (y) { y = Hardmax(x) }", largest=1) == []
