import numpy as np
import pytest

from engines.graph import intake
from engines.placement import repair_for_dla
from engines.records.files import ModelFiles
from engines.records.targets import TARGETS
from engines.rewrites.precision import convert_precision
from engines.rules import infer
from tests.cases.graphs import graph
from tests.engines.placement.placing import ORIN, codes, placed, profiles_of
from tests.engines.rewrites.repairs.running import assert_same, build, interface, noise, run

WEIGHTS = {
    "k": noise(4, 4, 3, 3),
    "fc": noise(4, 4, seed=1),
    "wide": noise(4 * 3 * 2, 4, seed=2),
    "b": noise(4, seed=3),
    "one": noise(1, 1, seed=4),
    "variance": np.ones(4, np.float32),
    "flat": np.array([0, -1]),
    "unflat": np.array([-1, 4, 1, 1]),
    "pixel": np.array([1, 1]),
    "image": np.array([2, 3]),
    "border": np.array([0, 0, 1, 2, 0, 0, 0, 1]),
    "sizes": np.array([12, 4]),
}
POOLED = "p = GlobalAveragePool(x)  f = Flatten(p)"
EXAMPLES = {
    "a global pool": ("7, 7", "y = GlobalAveragePool(x)"),
    "a global pool of one pixel": ("1, 1", "y = GlobalAveragePool(x)"),
    "a global pool beyond the window": ("56, 30", "y = GlobalAveragePool(x)"),
    "a global pool over primes": ("26, 19", "y = GlobalAveragePool(x)"),
    "a mean over the image": ("4, 4", "m = ReduceMean<keepdims = 0>(x, image)  y = Gemm(m, fc)"),
    "a classifier": ("4, 4", f"{POOLED}  y = Gemm<transB = 1, alpha = 2.0, beta = 0.5>(f, fc, b)"),
    "a flattened image": ("3, 2", "a = Abs(x)  f = Reshape(a, flat)  y = Gemm(f, wide, one)"),
    "a head of several layers": (
        "4, 4",
        f"""{POOLED}  g = MatMul(f, fc)  a = Add(b, g)  n = BatchNormalization(a, b, b, b, variance)
        h = HardSwish(n)  d = Dropout(h)  l = Gemm(d, fc, b)  y = Softmax(l)""",
    ),
    "squeeze and excitation": (
        "4, 4",
        f"""{POOLED}  g = Gemm(f, fc)  s = HardSigmoid<alpha = 0.3>(g)  u = Reshape(s, unflat)
        y = Mul(x, u)""",
    ),
    "a reshape that reads the flat shape": (
        "4, 4",
        f"""{POOLED}  g = Gemm(f, fc)  s = Shape(g)  to = Concat<axis = 0>(s, pixel)
        u = Reshape(g, to)  y = Mul(x, u)""",
    ),
    "a negation": ("4, 4", "i = Identity(x)  y = Neg(i)"),
    "a pad before a convolution": (
        "4, 4",
        "p = Pad(x, border)  y = Conv<pads = [1, 0, 0, 1]>(p, k)",
    ),
    "a resize to sizes": ("4, 4", "y = Resize<axes = [2, 3]>(x, , , sizes)"),
}


def model_of(size, body, outputs="float[] y", opset=18):
    weights = {name: array for name, array in WEIGHTS.items() if name in body}
    return graph(f"(float[n, 4, {size}] x) => ({outputs}) {{ {body} }}", opset, **weights)


def repaired(original, target=ORIN, dim="n:2"):
    model = original.clone()
    return model, repair_for_dla(model, infer(model), target, profiles_of(model, dim=dim))


def assert_keeps_the_numbers(original, model, size, folder):
    assert interface(model) == interface(original)
    inputs = {"x": noise(3, 4, *map(int, size.split(",")))}  # Another batch than the profile's.
    assert_same(run(model, inputs, folder / "after"), run(original, inputs, folder / "before"))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_repair_keeps_the_numbers_and_gets_the_whole_graph_onto_the_dla(name, tmp_path):
    size, body = EXAMPLES[name]
    original = model_of(size, body)

    model, rewrites = repaired(original)

    assert {rewrite.node for rewrite in rewrites} <= {node.name for node in original.graph}
    assert_keeps_the_numbers(original, model, size, tmp_path)
    for each, errors in (original, True), (model, False):
        profiles = profiles_of(each, dim="n:2")
        # With no sample, a node that raw pixels would overflow stays in FP32.
        samples = [{"x": noise(2, 4, *map(int, size.split(",")))}]
        halved = convert_precision(each, infer(each), "fp16", profiles, samples, ORIN).model
        assert bool(codes(placed(halved, dim="n:2"), "error")) == errors


@pytest.mark.rtx
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_real_builder_takes_the_repaired_graph(name, tmp_path):
    model, _ = repaired(model_of(*EXAMPLES[name]))

    assert build(model, tmp_path, profiles_of(model, dim="n:2"))


@pytest.mark.slow
def test_resnet_has_the_same_numbers_after_its_repairs(resnet_path, tmp_path):
    original = intake.load(ModelFiles(resnet_path)).model
    inputs = {"pixel_values": noise(1, 3, 224, 224)}

    model, rewrites = repaired(original, dim="batch:1")

    assert [r.code for r in rewrites] == [
        "dla-average-pool",
        "dla-moved-flatten",
        "dla-convolution",
    ]
    assert {node.name for node in model.graph} == {node.name for node in original.graph}
    expected = run(original, inputs, tmp_path / "before")["logits"]
    found = run(model, inputs, tmp_path / "after")["logits"]
    assert abs(found - expected).max() < 1e-5 * abs(expected).max()


def test_a_flattened_image_that_is_added_to_a_layer_keeps_its_numbers(tmp_path):
    text = "(float[n, 4, 2, 2] x) => (float[] y) { f = Flatten(x)  g = Gemm(f, w)  y = Add(g, f) }"
    original = graph(text, w=noise(16, 16))

    assert_keeps_the_numbers(original, repaired(original)[0], "2, 2", tmp_path)


def test_a_resize_of_a_crop_keeps_its_sizes():
    mode = 'coordinate_transformation_mode = "tf_crop_and_resize"'
    text = f"(float[n, 4, 4, 4] x) => (y) {{ y = Resize<axes = [2, 3], {mode}>(x, roi, , sizes) }}"
    original = graph(text, roi=np.float32([0, 0, 0.5, 0.5]), sizes=np.array([8, 8]))

    assert repaired(original)[1] == []


def test_flat_tensors_stay_flat_for_their_other_readers(tmp_path):
    body = f"{POOLED}  g = Gemm(f, fc)  r = Relu(g)  e = Erf(g)  y = Add(r, e)"
    original = model_of("4, 4", body, "float[] y, float[n, 4] f, float[n, 4] r")

    model, _ = repaired(original)

    assert "Gemm" not in {node.op_type for node in model.graph}
    assert_keeps_the_numbers(original, model, "4, 4", tmp_path)


def test_a_hard_sigmoid_is_spelled_for_the_models_opset(tmp_path):
    original = model_of("4, 4", "y = HardSigmoid(x)", opset=10)

    assert_keeps_the_numbers(original, repaired(original)[0], "4, 4", tmp_path)


@pytest.mark.parametrize("scales", [np.float32(0.1), np.float32([0.1, 0.2, 0.3, 0.4])])
def test_a_quantized_classifier_stays_quantized(scales, tmp_path):
    text = """(float[n, 4, 1, 1] x) => (float[] y) {
        f = Flatten(x)  q = QuantizeLinear(f, s, z)  d = DequantizeLinear(q, s, z)
        weights = DequantizeLinear<axis = 1>(w, scales, zeros)  y = Gemm(d, weights) }"""
    w = np.arange(-8, 8, dtype=np.int8).reshape(4, 4)
    zeros = np.zeros_like(scales, np.int8)
    original = graph(text, s=np.float32(0.05), z=np.int8(0), w=w, scales=scales, zeros=zeros)

    model, _ = repaired(original)

    (conv,) = (node for node in model.graph if node.op_type == "Conv")
    assert [node.op_type for node in conv.predecessors()] == ["DequantizeLinear"] * 2
    assert_keeps_the_numbers(original, model, "1, 1", tmp_path)


@pytest.mark.parametrize(
    ("size", "body"),
    [
        ("37, 4", "y = GlobalAveragePool(x)"),
        ("4, 4", "y = ReduceMean(x)"),
        ("4, 4", 'p = Pad<mode = "reflect">(x, border)  y = Conv(p, k)'),
        ("4, 4", "p = Pad(x, border)  y = Conv<pads = [2, 2, 2, 2]>(p, k)"),
        ("5, 4", "y = Resize<axes = [2, 3]>(x, , , sizes)"),
        ("4, 4", "f = Flatten(x)  y = Relu(f)"),
        ("4, 4", "f = Flatten<axis = 3>(x)  y = Gemm(f, fc)"),
        ("h, 4", "y = GlobalAveragePool(x)"),
    ],
)
def test_what_would_not_reach_the_dla_or_keep_its_numbers_is_left_alone(size, body):
    assert repaired(model_of(size, body))[1] == []


def test_nothing_is_repaired_for_a_target_without_a_dla():
    assert repaired(model_of("4, 4", "y = Neg(x)"), TARGETS["tensorrt-11"])[1] == []


def test_a_size_that_a_repair_relies_on_is_declared():
    model, _ = repaired(model_of("h, 4", "y = GlobalAveragePool(x)"), dim=["n:2", "h:6"])

    assert list(model.graph.inputs[0].shape)[1:] == [4, 6, 4]
