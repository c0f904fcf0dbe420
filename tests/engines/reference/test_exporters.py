"""What ONNX Runtime runs though ONNX does not define it, or no longer does."""

import numpy as np
import onnx
import pytest

from engines.graph import intake
from engines.reference.evaluator import Evaluator
from tests.cases.graphs import proto
from tests.engines.rewrites.repairs.exports import answers
from tests.engines.rewrites.repairs.running import assert_same, noise

WEIGHTS = """<int64 i1={1}, int64[1] v0={0}, int64[1] v1={1}, int64[1] v2={2}, int64[1] v4={4},
    int64[0] none={}, float[1] half={0.5}, float[1] three={3}, float[2] flags={0,1},
    int64[1,8] pads={0,0,1,0,0,0,0,2}, int64[1,4] sizes={2,3,8,4}, float[2,2] w={1,2,3,4},
    int64[3] signal={2,48,1}, float[1,4] scales={1,1,2,2}>"""
BODY = "body = b (float[4] s, float[4] t) => (float[4] u, float[4] v) { u = Add(s, t) v = Neg(u) }"
NODES = [
    (18, "i = Cast<to=7>(x)  y = OneHot(i, v4, flags)"),
    (18, "y = Range(half, three, half)"),
    (18, "y = Clip(x, half, three)"),
    (18, "y, i = TopK(x, v2)"),
    (18, "y = CumSum(x, v1)"),
    (18, "y = Trilu(x, v1)"),
    (18, "y = Pad(x, pads, half)"),
    (18, "y = Resize(x, , scales)"),
    (18, "y = Expand(half, sizes)"),
    (18, "y = ConstantOfShape(sizes)"),
    (18, "y = HannWindow(v4)"),
    (18, "s = Reshape(x, signal)  y = STFT(s, v2, , v4)"),
    (18, "y = Gemm(flags, w)"),
    (13, "y, z = Split(x, none)"),
    (18, "s = SplitToSequence<axis=1, keepdims=0>(x, i1)  y = SequenceAt(s, i1)"),
    (8, "y = ImageScaler<scale=2.0, bias=[1.0, 2.0, 3.0]>(x)"),
    (8, "y = Affine<alpha=2.0, beta=1.0>(x)"),
    (8, "y = Scale<scale=2.0>(x)"),
    (8, "y = ScaledTanh<alpha=2.0, beta=0.5>(x)"),
    (8, "y = ParametricSoftplus<alpha=2.0, beta=0.5>(x)"),
    (8, "y = Crop<border=[1, 0, 0, 2]>(x)"),
    (8, "y = Crop<border=[1, 0, 0, 0], scale=[2, 3]>(x)"),
    (9, "y = DynamicSlice(x, v1, v2, v1)"),
    (8, "y = MeanVarianceNormalization(x)"),
    (8, "y = MeanVarianceNormalization<across_channels=1>(x)"),
    (8, "y = MeanVarianceNormalization<normalize_variance=0>(x)"),
    (9, "y = MeanVarianceNormalization<axes=[1]>(x)"),
    (
        8,
        f"""t = Gather<axis=1>(x, i1)  s = Gather<axis=1>(t, i1)  n = Concat<axis=0>(v2, v4)
            z, y = Scan<num_scan_inputs=1, directions=[1], {BODY}>(n, s, t)""",
    ),
]


@pytest.mark.parametrize(("opset", "nodes"), NODES, ids=[nodes[:50] for _, nodes in NODES])
def test_the_reference_answers_as_onnxruntime_does(opset, nodes):
    text = f"(float[2,3,4,4] x) => (float[] y) {WEIGHTS} {{ {nodes} }}"
    model, inputs = proto(text, opset), {"x": noise(2, 3, 4, 4) * np.float32(2)}
    # ONNX Runtime refuses some of these at load, but only where it can work out their shapes.
    for weight in model.graph.initializer:
        inputs[weight.name] = onnx.numpy_helper.to_array(weight)
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(weight.name, weight.data_type, None)
        )
    model.graph.ClearField("initializer")
    expected = answers(model, inputs)

    found = Evaluator(intake.from_proto(model).model).run(inputs)

    assert_same(found, expected, 1e-4)


@pytest.mark.parametrize("scale", [1.0, 0.5, 0.3])
def test_regions_are_pooled_as_onnxruntime_pools_them(scale):
    text = f"""(float[2,3,20,24] x, float[200,5] r) => (float[] y)
        {{ y = MaxRoiPool<pooled_shape=[7, 3], spatial_scale={scale}>(x, r) }}"""
    rng = np.random.default_rng(0)
    corners = rng.integers(-10, 90, (200, 4)) / 2  # Halves, and some outside or back to front.
    regions = np.column_stack([rng.integers(2, size=200), corners]).astype(np.float32)
    model, inputs = proto(text, 17), {"x": noise(2, 3, 20, 24), "r": regions}

    found = Evaluator(intake.from_proto(model).model).run(inputs)

    assert_same(found, answers(model, inputs), 0)
