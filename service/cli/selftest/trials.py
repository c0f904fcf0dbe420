"""The built-in models, their requests, and the right answers in plain NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from engines.datatypes import Array

_RNG = np.random.default_rng(0)
_WEIGHTS: dict[str, Array] = {
    "filters": _RNG.standard_normal((16, 16, 3, 3), np.float32) / 12,
    "head": _RNG.standard_normal((16, 16), np.float32) / 4,
    "wide": _RNG.standard_normal((4, 64), np.float32),
    "squares": np.array([0, 4, 2, 2]),
    "pairs": np.array([-1, 2]),
    "offset": np.array(1e9),
}
_CNN = """(float[{}] x) => (float[{}, 16] y) {{
    c = Conv<pads = [1, 1, 1, 1]>(x, filters)  r = Relu(c)  p = GlobalAveragePool(r)
    f = Flatten(p)  y = {}
}}"""
# No TensorRT has Det, and neither has CUDA. FP64 leaves the plan, but may stay on the GPU.
_STAGED = """(float[n, 16] x) => (float[n, 64] y) {
    a = MatMul(x, head)  b = Cast<to = 11>(a)  c = Add(b, offset)  d = Sub(c, offset)
    e = Cast<to = 1>(d)  f = MatMul(e, head)  g = Reshape(f, squares)  h = Det(g)
    y = MatMul(h, wide)
}"""
_PAIRS = "(float[n] x) => (float[half, 2] y) { r = Reshape(x, pairs)  y = Neg(r) }"


@dataclass(frozen=True)
class Trial:
    """Each of `shapes` is one request. One that has no right `answer` must get 400."""

    title: str
    graph: str
    shapes: list[tuple[int, ...]]
    answer: Callable[[Array], Array | None]
    tolerance: float = 1e-3  # A share of the largest element.
    options: dict[str, str | list[str]] = field(default_factory=dict)

    @property
    def model(self) -> bytes:
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {self.graph}')
        used = {name for node in model.graph.node for name in node.input}
        for name in sorted(used & _WEIGHTS.keys()):
            model.graph.initializer.append(onnx.numpy_helper.from_array(_WEIGHTS[name], name))
        return model.SerializeToString()


def _features(x: Array) -> Array:
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    convolved = np.einsum("nchwij,kcij->nkhw", windows, _WEIGHTS["filters"], optimize=True)
    features: Array = np.maximum(convolved, 0).mean((2, 3))
    return features


def _scores(x: Array) -> Array:
    return _features(x) @ _WEIGHTS["head"]


def _staged(x: Array) -> Array:
    squares = (x @ _WEIGHTS["head"] @ _WEIGHTS["head"]).reshape(-1, 4, 2, 2)
    result: Array = np.linalg.det(squares) @ _WEIGHTS["wide"]
    return result


def _pairs(x: Array) -> Array | None:
    return None if x.size % 2 else -x.reshape(-1, 2)


_DYNAMIC = _CNN.format("n, 16, height, width", "n", "MatMul(f, head)")
_SMALL = ["n:1:2:3", "height:4:4:5"]
TRIALS = [
    # The last is beyond the default range of the width.
    Trial(
        "Dynamic shapes",
        _DYNAMIC,
        [(1, 16, 4, 32), (3, 16, 5, 45), (1, 16, 4, 1100)],
        _scores,
        options={"dim": _SMALL},
    ),
    Trial(
        "FP16",
        _DYNAMIC,
        [(2, 16, 4, 32)],
        _scores,
        2e-2,
        {"dim": [*_SMALL, "width:8:16:32"], "precision": "fp16"},
    ),
    Trial("Stages", _STAGED, [(1, 16), (5, 16)], _staged, options={"fallback": "cpu"}),
    Trial("A bad request", _PAIRS, [(4,), (5,), (6,)], _pairs, options={"dim": "n:2:4:8"}),
]
ON_THE_DLA = Trial(
    "DLA",
    _CNN.format("1, 16, 8, 8", "1", "Identity(f)"),
    [(1, 16, 8, 8)],
    _features,
    2e-2,
    {"placement": "dla-only"},
)
