"""Each change is held against the last release without it, and the first with it."""

import pytest

from engines.records.targets import TARGETS
from engines.support.tables import TABLES, table_for
from engines.support.tables.releases import EXTENSIONS_CAME_IN
from tests.engines.support.judging import blockers, findings

HEADS = "float16[2,4,8,16]"
ATTENTION = f"({HEADS} q, {HEADS} k, {HEADS} v) => (y) {{ y = Attention(q, k, v) }}"

# fmt: off
CHANGES = [
    ("10.4", "unsupported-op", "(float[4] x) => (y) <int64 n={4}> { y = HannWindow(n) }"),
    ("10.4", "needs-constant",
     "(float[2] x, int64[1] a) => (y) <int64[2] p={1,1}> { y = Pad(x, p, , a) }"),
    ("10.4", "unsupported-attribute", "(float[1,1,4] x, float[1,1,2] w) => (y) { y = Conv(x, w) }"),
    ("10.5", "unsupported-op",
     "(float[1,16,1] x) => (y) <int64 s={4}, int64 n={8}> { y = STFT(x, s, , n) }"),
    ("10.6", "unsupported-size", "(int4[2,3] x, float s) => (y) { y = DequantizeLinear(x, s) }"),
    ("10.7", "needs-constant",
     "(float[2] x) => (y) <int64[1] a={0}> { b = Abs(a) y = Unsqueeze(x, b) }"),
    ("10.7", "needs-static-shape",
     "(int8[2,4] x, float[n] s) => (y) { y = DequantizeLinear(x, s) }"),
    ("10.7", "unsupported-dtype",
     "(float16[1,2,3] x, float[2] s) => (y) { y = BatchNormalization(x, s, s, s, s) }"),
    ("10.8", "needs-constant", "(float[2] x) => (y) <int64 a={0}> { b = Abs(a) y = CumSum(x, b) }"),
    ("10.8", "unsupported-dtype", "(float[2] x, int64 n) => (y) { y = Pow(x, n) }"),
    ("10.8", "unsupported-dtype",
     "(float4e2m1[2] x, float s) => (y) { y = DequantizeLinear(x, s) }"),
    ("10.9", "unsupported-attribute",
     '(float[2] x, int64[2,1] i) => (y) { y = ScatterND<reduction="none">(x, i, x) }'),
    ("10.9", "unsupported-opset",
     "(float[1,4,3] x, float[4] s) => (y) { y = GroupNormalization<num_groups=2>(x, s, s) }"),
    ("10.10", "unsupported-attribute",
     "(int8[2] x, float s) => (y) { y = DequantizeLinear<output_dtype=1>(x, s) }"),
    ("10.11", "unsupported-input",
     "(float[2] x) => (y) <float[2] w={0,0}> { y = RandomNormalLike(w) }"),
    ("10.12", "unsupported-dtype", "(int32[2] x, int32 n) => (y) { y = Pow(x, n) }"),
    ("10.12", "unsupported-attribute",
     '(float[2,2] x) => (y) { y = Einsum<equation="...ii->...i">(x) }'),
    ("10.14", "unsupported-op", ATTENTION),
    ("10.15", "unsupported-op", "(float[2,4] x, float[4] s) => (y) { y = RMSNormalization(x, s) }"),
    ("10.15", "unsupported-op",
     "(float[1,2,3,4] x, float[1,3,2] c) => (y) { y = RotaryEmbedding(x, c, c) }"),
    ("10.15", "unsupported-op",
     "(float[1,2,4,2] x, float[1,2,1,2] u) => (y) { y = TensorScatter(x, u) }"),
    ("11.0", "unsupported-op", "(float[2] x) => (y) { y = Swish(x) }"),
]
EXTENSIONS = [
    ("10.8", "TRT_FP4DynamicQuantize"), ("10.12", "TRT_MXFP8DequantizeLinear"),
    ("10.15", "TRT_BlockQuantize"), ("10.15", "TRT_QuantizedAttention"), ("11.0", "TRT_Attention"),
]
# fmt: on


def before(release):
    return "10.16.1" if release == "11.0" else f"10.{int(release[3:]) - 1}.1"


def verdicts(text, target, opset=24):
    return [(f.severity, f.code) for f in findings(text, target, opset) if f.node]


def custom(op):
    return f"(float[2] x) => (y) {{ y = com.example.{op}(x) }}"


@pytest.mark.parametrize(("release", "code", "text"), CHANGES)
def test_a_node_is_refused_until_the_release_that_takes_it(release, code, text):
    assert blockers(text, before(release)) == [("y", code)]
    assert blockers(text, release) == []
    assert blockers(text, "tensorrt-11") == []


@pytest.mark.parametrize(("release", "op"), EXTENSIONS)
def test_nvidias_own_operators_are_let_through_from_their_release(release, op):
    (refusal,) = (f for f in findings(custom(op), before(release)) if f.node)

    assert refusal.severity == "error"
    assert refusal.message.endswith(f"it came in {release}.")
    assert verdicts(custom(op), release) == [("warning", "unchecked-op")]


@pytest.mark.rtx
def test_the_real_parser_knows_each_of_nvidias_own_operators():
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)

    names = [*EXTENSIONS_CAME_IN, "TRT_Nothing"]
    assert [op for op in names if not parser.supports_operator(op)] == ["TRT_Nothing"]
    assert verdicts(custom("TRT_Attention"), "tensorrt-rtx") == [("warning", "unchecked-op")]


@pytest.mark.parametrize("op", ["BatchedNMS_TRT", "BatchedNMSDynamic_TRT"])
def test_tensorrt_11_has_dropped_two_plugins(op):
    assert verdicts(custom(op), "tensorrt-10") == [("warning", "unchecked-op")]
    for target in "11.0", "tensorrt-11", "orin-11":
        (found,) = findings(custom(op), target)
        assert (found.severity, found.code) == ("error", "unsupported-op")
        assert "went in 11.0" in found.message


def test_a_finding_names_the_installed_release_and_the_one_that_lifts_the_limit():
    (found,) = findings("(float[2] x, int64 n) => (y) { y = Pow(x, n) }", "10.7.0.23", 18)

    assert "TensorRT 10.7 needs a float" in found.message
    assert "TensorRT 10.8 and later" in found.fix


@pytest.mark.parametrize(
    ("statement", "opset"),
    [
        ("GroupNormalization<num_groups=2>(x, two, two)", 18),
        ("GroupNormalization<num_groups=4>(x, four, four)", 21),
        ("Conv<kernel_shape=[3]>(x, x)", 18),
        ("Pow(x, x)", 18),
        ('Einsum<equation="...j,...j->...">(x, x)', 18),
        ("RandomNormalLike(x)", 18),
    ],
)
def test_the_oldest_release_takes_the_neighbours_of_what_it_refuses(statement, opset):
    text = f"(float[1,4,3] x, float[2] two, float[4] four) => (y) {{ y = {statement} }}"

    assert verdicts(text, "10.3", opset) == []


@pytest.mark.parametrize("equation", ["ij,ij->i", "...j,...j->..."])
def test_an_einsum_that_broadcasts_is_in_doubt_before_10_12(equation):
    text = f'(float[1,3] a, float[2,3] b) => (y) {{ y = Einsum<equation="{equation}">(a, b) }}'

    assert verdicts(text, "10.11") == [("warning", "unsupported-size")]
    assert verdicts(text, "10.12") == []


def test_the_documented_opsets_follow_the_release():
    releases = "10.5", "10.6", "10.10", "10.14"
    tables = [table_for(TARGETS["tensorrt-10"].at(release)) for release in releases]

    assert [table.newest_opset for table in tables] == [20, 22, 22, 24]


def test_a_jetson_is_judged_by_its_release_and_keeps_its_datatypes():
    newer = table_for(TARGETS["orin-10"].at("10.7.0"))

    assert "STFT" in newer.operators.keys() - TABLES["orin-10"].operators.keys()
    assert newer.dtypes == TABLES["orin-10"].dtypes < TABLES["tensorrt-10"].dtypes
