"""What is proved and what is refused. Each verdict is also held to ONNX Runtime's numbers."""

import numpy as np
import pytest

from benchmarks.verification_harness import load
from engines.batching import prove
from engines.graph import intake
from engines.rules import infer
from tests.cases.field import CASES
from tests.cases.graphs import graph, proto
from tests.engines.batching.trying import independent

RNG = np.random.default_rng(0)
CONSTANTS = {
    **{f"s{i}": np.int64(i) for i in range(4)},
    **{f"v{i}": np.int64([i]) for i in range(5)},
    "last": np.int64([-1]),
    "shift": np.int64([1, 0, 0, -1, 0, 0]),
    "w": RNG.standard_normal((3, 3), np.float32),
    "gates": RNG.standard_normal((1, 3, 3), np.float32),
    "yes": np.bool_(True),
    "half": np.float32(0.5),
}
SIZES = "n = Shape<end=1>(x)  count = Squeeze(n, v0)  t = Shape<start=1, end=2>(x)"
# As exporters write x[arange(batch), j]: the index into [batch * t, 3] is row * stride + j.
LOOKUP = (
    "r = Range(s0, count, s1)  m = Mul(r, {stride})  i = Add(m, {offset})"
    "  flat = Flatten<axis=2>(x)  [pick] y = Gather(flat, i)"
)
PAIRS = (
    "r = Range({first}, count, s1)  u = Unsqueeze(r, v1)  m = ReduceMax<keepdims=0>(x, v2)"
    "  j = ArgMax<axis=1>(m)  i = Concat<axis=1>({pair})  y = GatherND(x, i)"
)
LOOP = "y = Loop({}, yes, x) <body = b (int64 i, bool c, h) => (bool d, g) {{ {} }}>"
SAFE = {
    "rows merged with time": "f = Flatten<axis=2>(x)  m = MatMul(f, w)  s = Shape(x)"
    "  y = Reshape(m, s)",
    "time merged with rows": "p = Transpose<perm=[1,0,2]>(x)  f = Flatten<axis=2>(p)"
    "  m = Softmax(f)  s = Shape(p)  r = Reshape(m, s)  y = Transpose<perm=[1,0,2]>(r)",
    "attention": 'a = Einsum<equation="bqd,bkd->bqk">(x, x)  p = Softmax(a)  y = MatMul(p, x)',
    "a mean by another size": "f = Cast<to=1>(t)  s = ReduceSum(x, v1)  y = Div(s, f)",
    "a class token": "s = Concat<axis=0>(n, v1, v1)  e = Expand(gates, s)"
    "  y = Concat<axis=1>(e, x)",
    "a recurrent layer": "p = Transpose<perm=[1,0,2]>(x)  s = Concat<axis=0>(v1, n, v3)"
    "  z = ConstantOfShape(s)  o, h = RNN<hidden_size=3>(p, gates, gates, , , z)"
    "  y = Squeeze(h, v0)",
    "a slice of all rows": "y = Slice(x, v0, n, v0)",
    "a row's own first step": LOOKUP.format(stride="t", offset="s0").replace(
        "i = Add(m, s0)", "k = Squeeze(t, v0)  j = Range(s0, k, s1)  u = Unsqueeze(m, v1)"
        "  i = Add(u, j)"
    ),
    "a row's own best step": PAIRS.format(first="s0", pair="u, j"),
    "a fault that only a shape is taken of": "c = Softmax<axis=0>(x)  s = Shape(c)"
    "  y = Reshape(x, s)",
    "a branch on another size": "c = Greater(t, v1)  y = If(c) <then_branch = a () => (p)"
    " { p = Neg(x) }, else_branch = b () => (q) { q = Abs(x) }>",
    "a loop of fixed length": LOOP.format("s2", "d = Identity(c)  g = MatMul(h, w)"),
    "a scan over time": "z = ReduceSum<keepdims=0>(x, v1)  e, y = Scan(z, x) <num_scan_inputs=1,"
    " scan_input_axes=[1], scan_output_axes=[1], body = b (h, p) => (g, o)"
    " { g = Add(h, p)  o = Tanh(g) }>",
}  # fmt: skip
UNSAFE = {
    "works across axis 0": "[fault] y = Softmax<axis=0>(x)",
    "works across axis 0 of": "[fault] o, h = RNN<hidden_size=3>(x, gates, gates)"
    "  y = Squeeze(o, v1)",
    "one scale from all": "[fault] q, s, z = DynamicQuantizeLinear(x)"
    "  y = DequantizeLinear(q, s, z)",
    "computes with the batch size": "f = Cast<to=1>(n)  [fault] y = Div(x, f)",
    "counts with the batch size": "[fault] r = Range(s0, count, s1)  f = Cast<to=1>(r)"
    "  m = ReduceMax<keepdims=0>(x, v1)  u = Unsqueeze(f, v1)  y = Add(m, u)",
    "deals the rows": "p = Transpose<perm=[2,0,1]>(x)  s = Shape(x)  [fault] y = Reshape(p, s)",
    "pairs different rows": "f = Flatten(x)  [fault] g = Gemm<transB=1>(f, f)"
    "  y = ReduceSum(g, v1)",
    "its own part": "m = ReduceMax<keepdims=0>(x, v1)  [fault] y = Add(m, w)",
    "pads axis 0": "[fault] y = Pad(x, shift)",
    "changes the order": "e = Constant<value_ints=[-9223372036854775807]>()"
    "  [fault] y = Slice(x, last, e, v0, last)",
    "an axis without rows": "[fault] c = Slice(x, v0, n, v2)  y = ReduceSum(c, v2)",
    "from the start of the batch": "[fault] p, y = MaxPool<kernel_shape=[2]>(x)",
    "random numbers": "[fault] r = RandomNormal<shape=[3]>()  y = Add(x, r)",
    "draws random": "[fault] y = Dropout(x, half, yes)",
    "with the batch size, which": "[fault] c = Greater(n, v1)  y = If(c) <then_branch = a () => (p)"
    " { p = Neg(x) }, else_branch = b () => (q) { q = Abs(x) }>",
    "takes its path by": "[fault] " + LOOP.format("count", "d = Identity(c)  g = Tanh(h)"),
    "a fixed number of rows": "[fault] y = Scan(x) <num_scan_inputs=1, scan_input_axes=[1],"
    " scan_output_axes=[1], body = b (float[3, 3] p) => (float[3, 3] o) { o = Neg(p) }>",
    "works across": LOOP.format("s2", "d = Identity(c)  [fault] g = CumSum(h, s0)"),
}


def judged(body):
    """The proof, and whether the numbers of three rows are independent."""
    model = proto(f"(float[b, t_, 3] x) => (y) {{ {SIZES}  {body} }}", **CONSTANTS)
    feeds = [{"x": RNG.standard_normal((3, 3, 3), np.float32)}]
    return proved(intake.from_proto(model).model), independent(model, feeds, ["x"])


def proved(model, optional=()):
    return prove(model, infer(model), optional)


@pytest.mark.parametrize("name", SAFE)
def test_independent_rows_are_proved_so(name):
    proof, numbers_agree = judged(SAFE[name])

    assert (proof.inputs, numbers_agree) == (["x"], True), proof.reason


@pytest.mark.parametrize("why", UNSAFE)
def test_the_first_node_that_mixes_rows_is_named(why):
    proof, numbers_agree = judged(UNSAFE[why])

    assert (proof.inputs, numbers_agree) == ([], False)
    assert '"fault"' in proof.reason
    assert why in proof.reason


@pytest.mark.parametrize(
    "body",
    [
        LOOKUP.format(stride="t", offset="last"),
        LOOKUP.format(stride="t", offset="s3"),
        LOOKUP.format(stride="s1", offset="s0"),
        PAIRS.format(first="s0", pair="j, u"),
    ],
    ids=["before the row", "beyond the row", "another stride", "another order"],
)
def test_an_index_that_can_name_another_row_is_refused(body):
    proof, numbers_agree = judged(body)

    assert not proof.inputs
    assert not numbers_agree


def test_of_two_faults_the_earlier_is_named_and_one_that_reaches_no_output_is_not():
    body = "dead = CumSum(x, s0)  [first] a = CumSum(x, s0)  b = Softmax<axis=0>(x)  y = Add(b, a)"

    assert judged(body)[0].reason.startswith('CumSum "first"')


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("(float[1, 3] x) => (y) { y = Neg(x) }", "No required input has a dynamic first axis"),
        ("(float[n, n] x) => (y) { y = Neg(x) }", 'Input "x" is [n, n]'),
        ("(float[n, 3] x, float[2, n] h) => (y) { y = Neg(x) }", 'Input "h" is [2, n]'),
        ("(float[n, 3] x) => (y) { [turn] y = Transpose(x) }", 'of Transpose "turn" is float32[3'),
        ("(float[n, 3] x) => (y) { y = Flatten<axis=2>(x) }", "one place for each row"),
        ("(float[n, 3] x) => (z, y) { z = Neg(x)  y = Shape(x) }", "one place for each row"),
        ("(float[n, 3] x) => (y) { y = com.example.Magic(x) }", "unknown operator"),
        ("(float[n] x) => (y) { k = com.example.Magic()  y = Add(x, k) }", "unknown operator"),
        ("(float[n, 1, 3] x) => (y) { y = Squeeze(x) }", "names no axes"),
        ("(float[n] x, float[2] k) => (y) { y = Neg(x)  dead = Add(x, k) }", "runs only where"),
    ],
)
def test_a_model_whose_edges_do_not_allow_joining_is_refused(text, why):
    proof = proved(graph(text))

    assert not proof.inputs
    assert why in proof.reason


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("(float[?, 3] x, float[?, 3] k) => (y) { y = Add(x, k) }", ["x", "k"]),
        ("(float[n, 3] x, float[m, 3] k) => (y) { y = Gemm<transB=1>(x, k) }", ["x"]),
        ("(float[n, 3] x, float k) => (y) { y = Mul(x, k) }", ["x"]),
        ("(float[n, 3] x, int64[1] k) => (y) { y, i = TopK(x, k) }", ["x"]),
    ],
    ids=["unnamed sizes", "a table", "a setting", "a size"],
)
def test_the_inputs_that_hold_rows_are_told_from_those_that_all_rows_share(text, inputs):
    assert proved(graph(text)).inputs == inputs


def test_an_input_with_a_default_never_holds_rows():
    text = "(float[n, 3] x, float[{}, 3] k) => (y) {{ y = Gemm<transB=1>(x, k) }}"

    assert proved(graph(text.format("m")), optional=["k"]).inputs == ["x"]
    assert "its default is fixed" in proved(graph(text.format("n")), optional=["k"]).reason


def test_a_grid_for_a_fixed_number_of_images_is_refused():
    text = "(float[n, 2, 3] x) => (y) {{ n = Shape<end=1>(x)  s = Concat<axis=0>({}, rest)"
    text += "  y = AffineGrid(x, s) }}"
    sizes = {"two": np.int64([2]), "rest": np.int64([1, 4, 4])}

    assert proved(graph(text.format("n"), 20, **sizes)).inputs == ["x"]
    assert not proved(graph(text.format("two"), 20, **sizes)).inputs


@pytest.mark.parametrize(
    "head",
    [
        "y = ai.onnx.ml.LinearRegressor<coefficients=[1.0, 2.0, 3.0, 4.0], targets=2>(s)",
        "k, p = ai.onnx.ml.LinearClassifier<coefficients=[1.0, 2.0, 3.0, 4.0],"
        " intercepts=[0.0, 1.0], classlabels_ints=[0, 1]>(s)"
        '  y = ai.onnx.ml.Normalizer<norm="L1">(p)',
        "k, y = ai.onnx.ml.TreeEnsembleClassifier<nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2],"
        ' nodes_featureids=[1,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"],'
        " nodes_values=[-2.0,0.0,0.0], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0],"
        " class_treeids=[0,0], class_nodeids=[1,2], class_ids=[0,0], class_weights=[0.2,0.9],"
        " classlabels_int64s=[0,1]>(s)",
        'k, y = ai.onnx.ml.SVMClassifier<kernel_type="RBF", kernel_params=[0.3,0.0,2.0],'
        " support_vectors=[1.0,2.0,-1.0,0.0], vectors_per_class=[1,1], coefficients=[1.0,-1.0],"
        " rho=[0.1], classlabels_ints=[0,1]>(s)",
        "k = ArgMax<axis=1, keepdims=0>(s)  y = ai.onnx.ml.OneHotEncoder<cats_int64s=[0,1]>(k)",
        "y = ai.onnx.ml.FeatureVectorizer<inputdimensions=[1,1]>(s, x)",
        "c = Constant<value_floats=[5.0,7.0]>()  k = Constant<value_ints=[2]>()  v, i = TopK(s, k)"
        "  p = ai.onnx.ml.ArrayFeatureExtractor(c, i)  n = Shape(s)  y = Reshape(p, n)",
    ],
    ids=["regressor", "classifier", "trees", "vectors", "one-hot", "joined", "classes looked up"],
)
def test_a_classical_pipeline_is_proved(head):
    scaled = "s = ai.onnx.ml.Scaler<scale=[2.0], offset=[1.0]>(x)"
    model = proto(f"(float[n, 2] x) => (y) {{ {scaled}  {head} }}")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    taken, feed = intake.from_proto(model).model, {"x": RNG.standard_normal((3, 2), np.float32)}

    assert str(infer(taken)[taken.graph.outputs[0]]) == "float32[n, 2]"
    assert (proved(taken).inputs, independent(model, [feed], ["x"])) == (["x"], True)


def test_a_lookup_that_lays_the_rows_out_in_turns_is_refused():
    nodes = "t = Transpose(x)  p = ai.onnx.ml.ArrayFeatureExtractor(c, t)  y = Reshape(p, pairs)"
    model = proto(f"(int64[n, 2] x) => (y) {{ {nodes} }}", c=np.arange(6), pairs=[-1, 2])
    model.opset_import.add(domain="ai.onnx.ml", version=1)

    assert not independent(model, [{"x": np.arange(6).reshape(3, 2)}], ["x"])
    assert not proved(intake.from_proto(model).model).inputs


FIELD_REFUSALS = {
    "axis-is-an-input": "running_sum",
    "opset-six": "No required input",
    "shape-tensor-input": "No required input",
    "scalars": "total",
    "nothing-detected": "locate",
    "time-comes-first": "integrate",
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_field_cases_are_judged_rightly(case):
    proof = proved(intake.from_proto(case.model()).model)

    if refusal := FIELD_REFUSALS.get(case.name):
        assert not proof.inputs
        assert refusal in proof.reason
    else:
        assert set(proof.inputs) == set(case.requests[0][0]), proof.reason


def test_resnet_is_proved(resnet_path):
    assert proved(load(resnet_path)).inputs


@pytest.mark.download
def test_minilm_is_proved(minilm_path):
    assert proved(load(minilm_path)).inputs == ["input_ids", "attention_mask", "token_type_ids"]
