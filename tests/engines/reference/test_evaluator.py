import weakref

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from engines.graph import intake
from engines.reference.evaluator import Evaluator, MissingKernels, NodeFailed
from tests.cases import field
from tests.cases.graphs import graph, proto


def run_on_onnxruntime(model, inputs):
    return onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString()).run(None, inputs)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("case", field.CASES, ids=lambda case: case.name)
def test_it_gives_the_right_answers_for_the_field_cases(case):
    evaluator = Evaluator(intake.from_proto(case.model()).model)

    for inputs, outputs in case.requests:
        results = evaluator.run(inputs)
        for name, expected in outputs.items():
            assert results[name].dtype == expected.dtype
            np.testing.assert_allclose(results[name], expected, rtol=1e-6)


def test_an_observer_sees_each_result_in_order_and_may_replace_it():
    model = graph("(float[1] x) => (float[1] y) { [a] t = Neg(x) [b] y = Abs(t) }")
    seen = []

    def observe(node, _inputs, results):
        seen.append((node.name, results[0].item()))
        return [np.float32([-7])] if node.name == "a" else None

    assert Evaluator(model).run({"x": np.float32([2])}, observe=observe)["y"] == 7
    assert seen == [("a", -2), ("b", 7)]


def test_a_tensor_is_freed_after_its_last_use():
    model = graph("""(float[4] x) => (float[4] y) {
        a = Add(x, x)  b = Add(a, a)  c = Add(b, a)  d = Add(c, c)  y = Add(d, d) }""")
    tensors, alive = {}, []

    def observe(node, _inputs, results):
        alive.append("".join(name for name, tensor in tensors.items() if tensor() is not None))
        tensors[node.outputs[0].name] = weakref.ref(results[0])

    Evaluator(model).run({"x": floats(4)}, observe=observe)

    assert alive == ["", "a", "ab", "c", "d"]


@pytest.mark.parametrize(
    ("opset", "expected"), [(11, 1 / 6), (12, 1 / 6), (13, 1 / 2), (21, 1 / 2)]
)
def test_the_kernel_is_that_of_the_highest_opset_not_above_the_models(opset, expected):
    model = graph("(float[1,2,3] x) => (float[1,2,3] y) { y = Softmax<axis=1>(x) }", opset)

    np.testing.assert_allclose(Evaluator(model).run({"x": floats(1, 2, 3) * 0})["y"], expected)


def test_custom_kernels_override_by_domain_and_operator():
    model = graph("(float[1] x) => (float[1] y) { t = Abs(x)  y = com.example.Abs<by=3.0>(t) }")
    custom = {("com.example", "Abs"): lambda x, by: x * by}
    x = {"x": np.float32([-2])}

    assert Evaluator(model, custom).run(x)["y"] == 6
    assert Evaluator(model, {**custom, ("", "Abs"): lambda x: x}).run(x)["y"] == -6


def test_all_missing_kernels_are_named_at_once():
    model = graph("(float[1] x) => (float[1] y) { t = com.example.A(x)  y = com.example.B(t) }")

    with pytest.raises(MissingKernels, match='"A", "B"'):
        Evaluator(model).run({"x": floats(1)})


def test_a_failure_names_its_node_and_cause():
    model = graph("(int32[1] x) => (int32[1] y) { [ratio] y = Div(x, x) }")

    with pytest.raises(NodeFailed, match='Div "ratio": an integer is divided by zero'):
        Evaluator(model).run({"x": np.int32([0])})


def test_rounding_shows_an_overflow_that_fp32_arithmetic_hides():
    model = graph("(float16[1] x) => (float16[1] y) { s = Mul(x, x)  y = Sqrt(s) }")
    x = {"x": np.float16([1000])}

    assert Evaluator(model).run(x)["y"] == np.inf
    assert Evaluator(model, rounding=False).run(x)["y"] == 1000


def test_rounding_reaches_into_subgraphs():
    model = graph("""(float16[1] x, bool c) => (float16[1] y) { y = If(c) <
        then_branch = a () => (float16[1] p) { s = Mul(x, x)  p = Sqrt(s) },
        else_branch = b () => (float16[1] q) { q = Neg(x) } > }""")

    assert Evaluator(model).run({"x": np.float16([1000]), "c": np.array(True)})["y"] == np.inf


def test_fp16_sums_accumulate_in_fp32_as_on_a_gpu():
    model = graph("(float16[4096,2] x) => (float16[1,2] y) { y = ReduceMean<axes=[0]>(x) }", 17)

    result = Evaluator(model).run({"x": np.full((4096, 2), 100, np.float16)})["y"]

    assert (result.dtype, result.tolist()) == (np.float16, [[100, 100]])


def test_an_operand_before_opset_7_lines_up_with_its_axis():
    model = graph("(float[2,2] x, float[2] b) => (y) { y = Add<broadcast=1, axis=0>(x, b) }", 6)

    result = Evaluator(model).run({"x": np.zeros((2, 2), np.float32), "b": np.float32([1, 2])})

    assert result["y"].tolist() == [[1, 1], [2, 2]]


WINDOWS = [
    "kernel_shape=[3,2]",
    "kernel_shape=[3,2], strides=[2,3], pads=[1,0,2,1]",
    "kernel_shape=[3,2], strides=[2,1], dilations=[2,3]",
    'kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_UPPER"',
    'kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_LOWER"',
]
POOLS = [*WINDOWS, "kernel_shape=[3,2], strides=[2,3], pads=[1,1,1,1], ceil_mode=1"]
BYTES = np.random.default_rng(0).integers(0, 256, (2, 4, 8, 9), np.uint8)
QUANTIZED = {
    "a": BYTES,
    "s": np.float32(0.1),
    "z": np.uint8(127),
    "t": np.float32([0.01, 0.03]),
    "u": np.float32(0.77),
}
SCALES = {"s": np.float32([1, 1, 0.6, 1.7]), "n": [2, 4, 1, 21]}
OWN_KERNELS = [
    *((f"y = {op}<{w}>(x)", 19, {}) for op in ("MaxPool", "AveragePool", "LpPool") for w in POOLS),
    ("y = AveragePool<kernel_shape=[3,2], pads=[1,1,1,1], count_include_pad=1>(x)", 19, {}),
    *(
        (f"y = {op}<{w}, group=2>(x, w, b)", 18, {"w": floats(4, 2, 3, 2), "b": floats(4)})
        for op in ("Conv", "ConvTranspose")
        for w in WINDOWS
    ),
    ("y = ConvTranspose<strides=[2,2], output_shape=[16,18]>(x, w)", 18, {"w": floats(4, 1, 3, 3)}),
    ("y = MatMulInteger(a, b, z)", 18, {"a": BYTES, "b": BYTES[0, 0].T, "z": np.uint8(7)}),
    ("y = ConvInteger(a, b, z)", 18, {"a": BYTES, "b": BYTES[..., :2, :2], "z": np.uint8(7)}),
    ("y = DequantizeLinear(a, s, z)", 11, {"a": BYTES, "s": np.float32(0.5), "z": np.uint8(7)}),
    (
        "q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)",
        13,
        {"s": np.float32([1e-12, 0.1, 0.02, 9]), "z": np.int8([1, -128, 5, 0])},
    ),
    (
        "y = QLinearConv<pads=[1,1,1,1]>(a, s, z, b, t, z, u, z, c)",
        18,
        QUANTIZED | {"b": BYTES[..., :2, :2], "c": np.int32([9000, -5])},
    ),
    ("y = QLinearMatMul(a, s, z, b, t, z, u, z)", 18, QUANTIZED | {"b": BYTES[0, 0].T[:, :2]}),
    *(
        (f"v, y = MaxPool<{w}, storage_order={order}>(x)", 19, {})
        for w in POOLS
        for order in (0, 1)
    ),
    *(
        (f'y = Resize<{mode}, coordinate_transformation_mode="{how}">(x, , {given})', 19, SCALES)
        for mode in ('nearest_mode="floor"', 'mode="linear"', 'mode="cubic", antialias=1')
        for how in ("half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
        for given in ("s", ", n")
    ),
    ("y = Slice(x, a, b, c, d)", 18, {"a": [-100], "b": [-200], "c": [3], "d": [-1]}),
    ("y = Unsqueeze<axes=[3,0]>(x)", 11, {}),
    ("y = OneHot(i, d, v)", 11, {"i": [[-1, 7, 2]], "d": np.float32(4.5), "v": floats(2)}),
    ("y = RoiAlign(x, r, i)", 10, {"r": np.float32([[1, 0.5, 6, 4.5]]), "i": [1]}),
    ("y = LRN<size=3, alpha=0.5>(x)", 18, {}),
    ("y = BatchNormalization(x, s, b, b, s)", 9, {"s": abs(floats(4)), "b": floats(4, seed=1)}),
    ("y = LogSoftmax(x)", 11, {}),
    ("y = Hardmax<axis=2>(x)", 11, {}),
    ("y = Gelu(x)", 20, {}),
    ('y = Gelu<approximate="tanh">(x)', 20, {}),
    ("y = Resize(x, s)", 10, {"s": np.float32([1, 1, 2, 3])}),
    ('y = Upsample<mode="linear">(x, s)', 9, {"s": np.float32([1, 1, 2, 1.5])}),
    *(
        (
            f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={align}>(x, g)',
            20,
            {"g": 2 * floats(2, 5, 6, 2)},
        )
        for mode in ("linear", "nearest", "cubic")
        for padding in ("zeros", "border", "reflection")
        for align in (0, 1)
    ),
    ("y = GridSample(v, g)", 20, {"v": floats(2, 3, 4, 1, 5), "g": floats(2, 2, 3, 4, 3)}),
    *(
        (
            f"y = NonMaxSuppression<center_point_box={center}>({inputs})",
            18,
            {"b": abs(floats(2, 60, 4)), "s": floats(2, 3, 60), "k": [9], "t": np.float32([0.1])},
        )
        for center in (0, 1)
        for inputs in ("b, s", "b, s, k", "b, s, k, t", "b, s, k, t, t")
    ),
    ("y = GatherND<batch_dims=1>(x, i)", 18, {"i": np.int64([[[1, -1]], [[3, 2]]])}),
    (
        'y = ScatterND<reduction="add">(x, i, u)',
        18,
        {"i": np.int64([[1, 0, 2], [1, 0, 2]]), "u": floats(2, 9)},
    ),
    (
        """y = Loop(n, "") < body = b (int64 i, bool c) => (bool d, float[2,4,8,9] row) {
            d = Identity(c)  f = Cast<to=1>(i)  row = Mul(x, f) } >""",
        18,
        {"n": np.int64(3)},
    ),
    (
        """y = Scan(x) < num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1],
            body = b (float[2,8,9] r) => (float[2,8,9] s) { s = Neg(r) } >""",
        18,
        {},
    ),
]


@pytest.mark.parametrize(
    ("nodes", "opset", "weights"), OWN_KERNELS, ids=[case[0][4:70] for case in OWN_KERNELS]
)
def test_our_own_kernels_agree_with_onnx_runtime(nodes, opset, weights):
    model = graph(f"(float[2,4,8,9] x) => (y) {{ {nodes} }}", opset, **weights)
    inputs = {"x": floats(2, 4, 8, 9)}
    (expected,) = run_on_onnxruntime(model, inputs)

    result = Evaluator(model).run(inputs)["y"]

    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(("op", "gates", "outputs"), [("LSTM", 4, "y, h, c"), ("GRU", 3, "y, h")])
@pytest.mark.parametrize(
    ("direction", "count"), [("forward", 1), ("reverse", 1), ("bidirectional", 2)]
)
@pytest.mark.parametrize("more", ["", ", clip=0.5"])
def test_a_recurrent_layer_heeds_its_lengths_and_attributes(
    op, gates, outputs, direction, count, more
):
    text = f"""(float[5,3,2] x) => ({outputs}) {{
        {outputs} = {op}<hidden_size=4, direction="{direction}"{more}>(x, w, r, , n, start) }}"""
    weights = {"w": floats(count, 4 * gates, 2), "r": floats(count, 4 * gates, 4)}
    model = graph(text, n=np.int32([2, 4, 2]), start=floats(count, 3, 4), **weights)
    inputs = {"x": floats(5, 3, 2)}

    results = Evaluator(model).run(inputs).values()

    for result, expected in zip(results, run_on_onnxruntime(model, inputs), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "nodes",
    [
        'y = ai.onnx.ml.Normalizer<norm="MAX">(x)  z = Identity(y)',
        """y, z = ai.onnx.ml.TreeEnsembleClassifier<nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2],
            nodes_featureids=[0,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"],
            nodes_values=[0.0,0.0,0.0], nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0],
            class_treeids=[0,0], class_nodeids=[1,2], class_ids=[0,0], class_weights=[-0.7,0.4],
            classlabels_int64s=[3,8]>(x)""",
        """y, z = ai.onnx.ml.SVMClassifier<kernel_type="RBF", kernel_params=[0.3,0.0,2.0],
            vectors_per_class=[1,1,1], support_vectors=[1.0,0.0,0.0,1.0,-1.0,-1.0],
            coefficients=[1.0,-1.0,-0.5,0.7,0.9,-1.0], rho=[0.1,0.0,-0.1], classlabels_ints=[0,1,2],
            prob_a=[-2.0,-1.0,-3.0], prob_b=[0.1,0.0,0.2]>(x)""",
        """y = Cast<to=8>(x)
            z = StringNormalizer<stopwords=["a"], is_case_sensitive=1, locale="C.UTF-8">(words)""",
    ],
    ids=["Normalizer", "margins of trees", "probabilities of an SVM", "text"],
)
def test_what_onnx_reference_has_wrong_in_classical_models_is_mended(nodes):
    words = np.array(["", "a", "naïve", "a b"], object)
    given = proto(f"(float[9,2] x) => (y, z) {{ {nodes} }}", words=words)
    given.opset_import.add(domain="ai.onnx.ml", version=1)
    model, inputs = intake.from_proto(given).model, {"x": floats(9, 2)}

    results = Evaluator(model).run(inputs).values()

    for result, expected in zip(results, run_on_onnxruntime(model, inputs), strict=True):
        assert result.ravel().tolist() == pytest.approx(expected.ravel().tolist(), abs=1e-5)


@pytest.mark.parametrize("trips", ["", "most"])
def test_a_loop_that_only_its_condition_could_end_is_given_up(trips):
    text = f"""(bool x) => (y) {{ y = Loop({trips}, x, x) <
        body = b (int64 i, bool c, bool s) => (bool d, bool d) {{ d = Identity(c) }} > }}"""

    with pytest.raises(NodeFailed, match="still running after 5,000 trips"):
        Evaluator(graph(text, most=np.int64(2**63 - 1))).run({"x": np.array(True)})


def test_the_mean_of_nothing_is_refused_as_backends_differ_on_it():
    evaluator = Evaluator(
        graph("(float[n, m] x) => (float[] y) { y = ReduceMean(x, axes) }", axes=[1])
    )

    assert evaluator.run({"x": np.ones((0, 3), np.float32)})["y"].shape == (0, 1)
    with pytest.raises(NodeFailed, match="mean of nothing"):
        evaluator.run({"x": np.ones((3, 0), np.float32)})
