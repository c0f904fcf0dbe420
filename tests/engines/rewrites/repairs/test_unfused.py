"""Graphs that ONNX Runtime's default optimizations change, against the runtime without any."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from engines.graph import intake
from engines.rewrites.repairs import adapt_for_onnxruntime
from tests.cases.graphs import proto
from tests.engines.rewrites.repairs.running import assert_same, noise, run

f32 = np.float32
_BYTES = np.random.default_rng(0).integers(-60, 60, (32, 32)).astype(np.int8)
WEIGHTS = {
    "fine": f32(0.03),
    "coarse": f32(1),
    "negative": f32(-0.03),
    "both": f32(0.03) * f32(0.03),
    "scales": np.linspace(0.01, 0.05, 32, dtype="f"),
    "blocks": np.full((2, 32), 0.03, "f"),
    "mid": np.uint8(128),
    "mids": np.full(32, 128, np.uint8),
    "low": np.uint8(0),
    "zero": np.int8(0),
    "zeros": np.zeros(32, np.int8),
    "w": _BYTES,
    "kernel": _BYTES.reshape(32, 32, 1, 1),
    "nibbles": (_BYTES // 8).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)),
    "floats": noise(32, 32, 1, 1) * np.where(np.arange(32) == 0, 50, 1).astype("f")[:, None, None],
    "bias": np.arange(32, dtype=np.int32) * 7,
    "gain": noise(32),
    "one": f32(1),
    "two": f32(2),
    "four": f32(4),
}
MATRIX, IMAGE = {"x": noise(32, 32)}, {"x": noise(1, 32, 4, 4)}


def rounded(source, result, scale="fine", zero="mid"):
    return f"""{result}_q = QuantizeLinear({source}, {scale}, {zero})
        {result} = DequantizeLinear({result}_q, {scale}, {zero}) """


A = rounded("x", "a")
AV = A + "v = DequantizeLinear(w, fine, zero) "


def norm(center="x, m", power="two", divide="d, s", epsilon="fine", keep=1):
    mean = f"ReduceMean<axes=[-1], keepdims={keep}>"
    return f"""m = {mean}(x) d = Sub({center}) p = Pow(d, {power}) v = {mean}(p)
        e = Add(v, {epsilon}) s = Sqrt(e) n = Div({divide}) o = Mul(n, gain) y = Add(o, gain)"""


def case(body, feed=MATRIX, opset=21, **weights):
    kinds = {"float32": "float", "float64": "double"}
    types = {name: kinds.get(array.dtype.name, array.dtype.name) for name, array in feed.items()}
    ports = ", ".join(f"{types[name]}{list(a.shape) or ''} {name}" for name, a in feed.items())
    result = "int64" if "ArgMax" in body else types["x"]
    return proto(f"({ports}) => ({result}[] y) {{ {body} }}", opset, **WEIGHTS | weights), feed


def attention():
    """As the first exporters of BERT wrote it, with a mask that holds a 2."""
    orders = {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}
    heads = "".join(
        f"""{n}1 = MatMul(l, {n}w) {n}2 = Add({n}1, {n}b) {n}3 = Reshape({n}2, split)
        {n} = Transpose<perm={order}>({n}3) """
        for n, order in orders.items()
    )
    body = f"""l = LayerNormalization(x, gain, gain) {heads} s = MatMul(q, k) d = Div(s, four)
        m1 = Unsqueeze<axes=[1]>(mask) m2 = Unsqueeze<axes=[2]>(m1) m3 = Cast<to=1>(m2)
        m4 = Sub(one, m3) m5 = Mul(m4, fill) a = Add(d, m5) p = Softmax<axis=3>(a) o = MatMul(p, v)
        t = Transpose<perm=[0, 2, 1, 3]>(o) r = Reshape(t, join) e = MatMul(r, qw)
        f = Add(e, gain) y = Add(f, l)"""
    weights = {f"{n}w": noise(32, 32, seed=ord(n)) / 8 for n in orders}
    weights |= {f"{n}b": noise(32, seed=ord(n)) for n in orders}
    feed = {"x": noise(1, 4, 32), "mask": np.array([[2, 1, 1, 0]])}
    return case(body, feed, 11, split=[0, 0, 2, 16], join=[0, 0, 32], fill=f32(-2), **weights)


CHANGED = {
    "a mask that is not binary": attention(),
    "two roundings": case(rounded("x", "a", "coarse") + rounded("a", "b") + "y = Neg(b)"),
    "float weights": case(A + "c = Conv(a, floats)" + rounded("c", "y", "coarse"), IMAGE),
    "weights of four bits": case(
        "v = DequantizeLinear<axis=0, block_size=16>(nibbles, blocks) y = MatMul(x, v)"
    ),
    "a bias with its own scale": case(AV + "b = DequantizeLinear(bias, fine) y = Gemm(a, v, b)"),
    "a bias that is added": case(
        AV + "b = DequantizeLinear(bias, fine) p = MatMul(a, v) y = Add(p, b)"
    ),
    "a convolution's bias": case(
        A + "v = DequantizeLinear(kernel, fine, zero) b = DequantizeLinear(bias, fine) "
        "c = Conv(a, v, b)" + rounded("c", "y", "coarse"),
        IMAGE,
    ),
    "a scaled product with a bias": case(
        AV + "b = DequantizeLinear(bias, both) y = Gemm<alpha=2.0>(a, v, b)"
    ),
    "a scale for each row": case(
        A + "v = DequantizeLinear<axis=0>(w, scales, zeros) y = MatMul(a, v)"
    ),
    "a scale for each row, once transposed": case(
        A + "t = DequantizeLinear(w, scales, zeros) v = Transpose<perm=[1, 0]>(t) y = Gemm(a, v)"
    ),
    "a scale for each input channel": case(
        A + "v = DequantizeLinear(kernel, scales, zeros) c = Conv(a, v)" + rounded("c", "y"), IMAGE
    ),
    "scales in blocks": case(
        A + "v = DequantizeLinear<axis=0, block_size=16>(w, blocks) y = MatMul(a, v)"
    ),
    "activations with many scales": case(
        rounded("x", "a", "scales", "mids") + "b = Sigmoid(a)" + rounded("b", "y", "scales", "mids")
    ),
    "a negative scale before": case(rounded("x", "a", "negative") + "y = ArgMax(a)"),
    "a negative scale after": case("a = Relu(x)" + rounded("a", "y", "negative", "low")),
    "softmax": case(A + "b = Softmax(a)" + rounded("b", "y", "step", "low"), step=f32(0.0003)),
    "a pool that overhangs": case(
        A + "b = AveragePool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, "
        "count_include_pad=1>(a)" + rounded("b", "y", "step"),
        IMAGE,
        step=f32(0.0317),
    ),
    "a dilated pool": case(
        A + "b = AveragePool<kernel_shape=[2, 2], dilations=[2, 2]>(a)" + rounded("b", "y", "step"),
        IMAGE,
        step=f32(0.0317),
    ),
    "cubic resizing": case(
        A + 'b = Resize<mode="cubic">(a, "", k)' + rounded("b", "y"), IMAGE, k=f32([1, 1, 2, 2])
    ),
    "an integer reciprocal": case(
        "r = Div(k, x) y = Mul(r, z)", {"x": np.array([2, 1]), "z": np.array([8, 8])}, 11, k=1
    ),
    "a reciprocal with more axes": case(
        "r = Div(k, x) p = Mul(r, gain) y = Neg(p)", k=f32([[[1]]])
    ),
    "nearly 0 in FP64": case(
        "a = Neg(x) b = Add(a, k) y = Sign(b)", {"x": np.zeros(2)}, k=np.float64(1e-60)
    ),
    "indices on both sides of 0": case(
        "i = Range(first, last, k) y = Gather(x, i)", MATRIX | {"last": np.array(2)}, first=-2, k=1
    ),
    "factors scaled down to fit": case(
        "a = Mul(x, k) y = MatMul(a, a)", {"x": noise(32, 32) * f32(1e25)}, k=f32(1e-25)
    ),
    "zeros around a maximum": case(
        "a = Pad(x, k) b = MaxPool<kernel_shape=[2, 2]>(a) y = Neg(b)",
        IMAGE,
        19,
        k=[0, 0, 1, 1] * 2,
    ),
    "a norm of fourth powers": case(norm(power="four"), opset=17),
    "a norm with the other sign": case(norm(center="m, x"), opset=17),
    "a norm upside down": case(norm(divide="s, d"), opset=17),
    "a norm that drops its axis": case(norm(keep=0), opset=17),
    "a norm with many epsilons": case(norm(epsilon="scales"), opset=17),
}
if ort.__version__ >= "1.24":  # Earlier ones refuse a scale that has to be broadcast.
    CHANGED["a norm of two axes"] = case(
        "a = Add(x, z) y = LayerNormalization<axis=1>(a, gain, gain)",
        {"x": noise(1, 4, 32), "z": noise(1, 4, 32, seed=1)},
    )

FUSED = {
    "a norm": case(norm(), opset=17),
    "a norm by the reciprocal": case(
        """p = Pow(x, two) v = ReduceMean<axes=[-1]>(p) e = Add(v, fine) s = Sqrt(e)
        r = Div(one, s) n = Mul(x, r) y = Mul(n, gain)""",
        opset=17,
    ),
    "a bias": case(AV + "b = DequantizeLinear(bias, both) y = Gemm(a, v, b)"),
    "a scale for each column": case(A + "v = DequantizeLinear(w, scales, zeros) y = MatMul(a, v)"),
    "the same, once transposed": case(
        A + "t = DequantizeLinear<axis=0>(w, scales, zeros) v = Transpose<perm=[1, 0]>(t) "
        "y = MatMul(a, v)"
    ),
    "weights in blocks": CHANGED["weights of four bits"],
}


def unoptimized(model, feed):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return {"y": ort.InferenceSession(model.SerializeToString(), options).run(None, feed)[0]}


@pytest.mark.parametrize("name", CHANGED)
def test_no_optimization_changes_the_result(name, tmp_path):
    model, feed = CHANGED[name]

    adapted, _ = adapt_for_onnxruntime(intake.from_proto(model).model)

    assert_same(run(adapted, feed, tmp_path), unoptimized(model, feed))


@pytest.mark.parametrize("name", FUSED)
def test_the_true_patterns_are_left_to_be_fused(name, tmp_path):
    model, feed = FUSED[name]

    adapted, rewrites = adapt_for_onnxruntime(intake.from_proto(model).model)

    assert "kept-unfused" not in {rewrite.code for rewrite in rewrites}
    assert_same(run(adapted, feed, tmp_path), unoptimized(model, feed))


def test_a_pad_that_names_its_axes_survives_a_transpose(tmp_path):
    text = """(float[2,3,4] x) => (float[] y) { t = Transpose<perm=[1,2,0]>(x)
        p = Pad(t, amounts, , axes)  y = Transpose<perm=[2,0,1]>(p) }"""
    model = proto(text, amounts=np.array([1, 2, 3, 4]), axes=np.array([-1, 0]))
    x = noise(2, 3, 4)

    adapted, _ = adapt_for_onnxruntime(intake.from_proto(model).model)

    assert_same(run(adapted, {"x": x}, tmp_path), {"y": np.pad(x, [(1, 3), (2, 4), (0, 0)])})
