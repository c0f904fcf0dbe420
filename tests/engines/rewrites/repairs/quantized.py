"""Products of UINT8 and INT8 in every spelling, with factors large enough to saturate 16 bits.

Each result is worked out here with NumPy. Scales are powers of 2, so nothing is left to rounding.
"""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort

from engines.graph import intake
from tests.cases.graphs import proto

_rng = np.random.default_rng(0)
A = _rng.integers(200, 256, (16, 16)).astype(np.uint8)
A[0, :2] = 0, 255  # So that a dynamic quantizer finds a scale of 1 and a zero point of 0.
W = (_rng.integers(90, 128, (16, 16)) * np.tile([1, -1], 8)).astype(np.int8)
SIGNED = (A.astype(np.int32) - 128).astype(np.int8)
_STEP = 4096


@dataclass(frozen=True)
class Product:
    text: str
    feed: dict
    want: np.ndarray
    opset: int = 19
    weights: dict | None = None

    def model(self):
        weights = {k: v for k, v in (_WEIGHTS | (self.weights or {})).items() if k not in self.feed}
        model = proto(self.text, self.opset, **weights)
        if "com.microsoft" in self.text:
            model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        return intake.from_proto(model).model


def _times(a, w):
    return a.astype(np.int32) @ w.astype(np.int32)


def _steps(product):
    return np.clip(np.rint(product / _STEP), -128, 127)


def _image(matrix):
    """Rows as pixels and columns as channels, so that a 1x1 convolution is a product."""
    return np.ascontiguousarray(matrix.T).reshape(1, 16, 4, 4)


_WEIGHTS = {
    "w": W,
    "wf": W.astype("f"),
    "kernel": np.ascontiguousarray(W.T).reshape(16, 16, 1, 1),
    "one": np.float32(1),
    "ones": np.ones(16, "f"),
    "step": np.float32(_STEP),
    "u0": np.uint8(0),
    "u128": np.uint8(128),
    "s0": np.int8(0),
    "s3": np.int8(3),
    "zeros": np.zeros(16, np.int8),
}
_EXACT, _FLOAT, _OF_SIGNED = _times(A, W), _times(A, W).astype("f"), _times(SIGNED, W)
_BYTES = (_steps(_EXACT) + 128).astype(np.uint8)
_ROUNDED = (_steps(_OF_SIGNED) * _STEP).astype("f")
_U8, _X, _SIGNED_X = {"a": A}, {"x": A.astype("f")}, {"x": SIGNED.astype("f")}
_INTEGER = "(uint8[n, 16] a) => (int32[n, 16] y)"
_FLOATS = "(float[n, 16] x) => (float[n, 16] y)"
_IN = "q = QuantizeLinear(x, one, s0) d = DequantizeLinear(q, one, s0)"
_OUT = "r = QuantizeLinear(p, step, s0) y = DequantizeLinear(r, step, s0)"
_QLINEAR = "(uint8[n, 16] a) => (uint8[n, 16] y) {{ y = {}(a, one, u0, w, one, s0, {}step, u128) }}"


def _attention():
    """One token attends only to itself, so the result is its value."""
    text = """(uint8[16, 1, 16] a) => (float[16, 1, 16] y) {
        y = com.microsoft.QAttention<num_heads=1>(a, qkv, bias, one, one) }"""
    weights = {"qkv": np.hstack([W * 0, W * 0, W]), "bias": np.zeros(48, "f")}
    return Product(text, {"a": A[:, None]}, _FLOAT[:, None], weights=weights)


def _lstm():
    """One step from no state, with the same weights for each gate."""
    text = """(float[1, 16, 16] x) => (float[1, 16, 16] y) {
        all, y = com.microsoft.DynamicQuantizeLSTM<hidden_size=16>(
            x, gates, gates, "", "", "", "", "", small, zero, small, zero) }"""
    weights = {"gates": np.tile(W, 4)[None], "small": np.float32([2**-19]), "zero": np.int8([0])}
    gate = 1 / (1 + np.exp(-_FLOAT / 2**19))
    state = gate * np.tanh(gate * np.tanh(_FLOAT / 2**19))
    return Product(text, {"x": A[None].astype("f")}, state[None], weights=weights)


PRODUCTS = {
    "MatMulInteger": Product(f"{_INTEGER} {{ y = MatMulInteger(a, w) }}", _U8, _EXACT, 10),
    "a zero point": Product(
        f"{_INTEGER} {{ y = MatMulInteger(a, w, u0, s3) }}", _U8, _times(A, W.astype(int) - 3)
    ),
    "weights in the request": Product(
        """(uint8[n, 16] a, int8[16, 16] w, int8 s3) => (int32[n, 16] y) {
            y = MatMulInteger(a, w, u0, s3) }""",
        _U8 | {"w": W, "s3": np.array(3, np.int8)},
        _times(A, W.astype(int) - 3),
    ),
    "a branch": Product(
        """(uint8[n, 16] a, bool c) => (int32[n, 16] y) { y = If(c) <
            then_branch = t () => (int32[n, 16] p) { p = MatMulInteger(a, w) },
            else_branch = e () => (int32[n, 16] z) { z = Cast<to=6>(a) }> }""",
        _U8 | {"c": np.array(True)},
        _EXACT,
    ),
    "QLinearMatMul": Product(_QLINEAR.format("QLinearMatMul", ""), _U8, _BYTES, 21),
    "QGemm": Product(_QLINEAR.format("com.microsoft.QGemm", '"", '), _U8, _BYTES),
    "QLinearConv": Product(
        """(uint8[1, 16, 4, 4] a) => (uint8[1, 16, 4, 4] y) {
            y = QLinearConv(a, one, u0, kernel, ones, zeros, step, u128) }""",
        {"a": _image(A)},
        _image(_BYTES),
    ),
    "MatMulIntegerToFloat": Product(
        """(uint8[n, 16] a) => (float[n, 16] y) {
            y = com.microsoft.MatMulIntegerToFloat(a, w, one, ones) }""",
        _U8,
        _FLOAT,
    ),
    "DynamicQuantizeMatMul": Product(
        f"{_FLOATS} {{ y = com.microsoft.DynamicQuantizeMatMul(x, w, ones) }}", _X, _FLOAT
    ),
    "QAttention": _attention(),
    "DynamicQuantizeLSTM": _lstm(),
    "dynamic quantization": Product(
        f"""{_FLOATS} {{ a, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(a, w, z, zeros)
            f = Cast<to=1>(i) both = Mul(s, ones) y = Mul(f, both) }}""",
        _X,
        _FLOAT,
    ),
    "Q/DQ": Product(
        f"{_FLOATS} {{ {_IN} v = DequantizeLinear(w, one, s0) p = MatMul(d, v) {_OUT} }}",
        _SIGNED_X,
        _ROUNDED,
    ),
    "Q/DQ of float weights": Product(
        f"""{_FLOATS} {{ {_IN} k = QuantizeLinear(wf, ones, zeros)
            v = DequantizeLinear(k, ones, zeros) y = Gemm(d, v) }}""",
        _SIGNED_X,
        _OF_SIGNED.astype("f"),
    ),
    "Q/DQ with no zero points": Product(
        f"""{_FLOATS} {{ q = QuantizeLinear<output_dtype=3>(x, one) d = DequantizeLinear(q, one)
            v = DequantizeLinear(w, ones) y = MatMul(d, v) }}""",
        _SIGNED_X,
        _OF_SIGNED.astype("f"),
        21,
    ),
    "Q/DQ of two inputs, one of them returned": Product(
        f"""(float[n, 16] x, float[16, 16] wf) => (float[n, 16] y, int8[16, 16] k) {{ {_IN}
            k = QuantizeLinear(wf, one, s0) v = DequantizeLinear(k, one, s0) y = MatMul(d, v) }}""",
        _SIGNED_X | {"wf": W.astype("f")},
        _OF_SIGNED.astype("f"),
    ),
    "Q/DQ with an INT8 input": Product(
        f"""(float[n, 16] x, int8[16, 16] w) => (float[n, 16] y) {{ {_IN}
            v = DequantizeLinear(w, one, s0) y = MatMul(d, v) }}""",
        _SIGNED_X | {"w": W},
        _OF_SIGNED.astype("f"),
    ),
    "Q/DQ around Conv": Product(
        f"""(float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y) {{ {_IN}
            v = DequantizeLinear<axis=0>(kernel, ones, zeros) p = Conv(d, v) {_OUT} }}""",
        {"x": _image(SIGNED).astype("f")},
        _image(_ROUNDED),
        13,
    ),
    "Q/DQ in a loop": Product(
        f"""(float[n, 16] x0, int64 times) => (float[n, 16] last) {{ last = Loop(times, "", x0) <
            body = b (int64 i, bool go, float[n, 16] x) => (bool on, float[n, 16] y) {{
                on = Identity(go) {_IN} v = DequantizeLinear(w, one, s0) p = MatMul(d, v) {_OUT}
            }}> }}""",
        {"x0": SIGNED.astype("f"), "times": np.array(1)},
        _ROUNDED,
    ),
}
# Where the kernel's left factor is INT8, nothing saturates.
SIGNED_PRODUCTS = {
    "INT8 by INT8": Product(
        "(int8[n, 16] a) => (int32[n, 16] y) { y = MatMulInteger(a, w) }", {"a": SIGNED}, _OF_SIGNED
    ),
    "INT8 by UINT8": Product(
        "(int8[n, 16] a) => (int32[n, 16] y) { y = MatMulInteger(a, w) }",
        {"a": W},
        _times(W, A),
        weights={"w": A},
    ),
    "QLinearConv in INT8": Product(
        """(int8[1, 16, 4, 4] a) => (int8[1, 16, 4, 4] y) {
            y = QLinearConv(a, one, s0, kernel, ones, zeros, step, s0) }""",
        {"a": _image(SIGNED)},
        _image(_steps(_OF_SIGNED).astype(np.int8)),
    ),
}
if ort.__version__ >= "1.24":  # Earlier ones have ConvInteger only for UINT8.
    _CONVOLVED = "({}[1, 16, 4, 4] a) => (int32[1, 16, 4, 4] y) {{ y = ConvInteger(a, kernel) }}"
    PRODUCTS["ConvInteger"] = Product(
        _CONVOLVED.format("int8"),
        {"a": _image(W.T)},
        _image(_times(W.T, A.T)),
        weights={"kernel": A.reshape(16, 16, 1, 1)},
    )
    SIGNED_PRODUCTS["ConvInteger of INT8 weights"] = Product(
        _CONVOLVED.format("uint8"), {"a": _image(A)}, _image(_EXACT)
    )
