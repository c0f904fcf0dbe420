"""Models that TensorRT takes only in part."""

import random

import numpy as np

from tests.cases.graphs import proto


def _weights(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / shape[0] ** 0.5


def sandwich():
    """A refused node between two products. Its rows are independent."""
    text = """(float[n, 64] x) => (float[n, 16] y) {
        [in] h = MatMul(x, a)  [fold] m = Reshape(h, squares)  [det] d = Det(m)
        [out] y = MatMul(d, b)
    }"""
    return proto(text, a=_weights(64, 32), b=_weights(8, 16), squares=np.int64([0, 8, 2, 2]))


def detector():
    """Boxes and scores from a convolution, and those boxes that NonMaxSuppression keeps."""
    text = """(float[1, 3, height, width] image) => (float[1, found, 4] kept) {
        features = Conv<strides = [8, 8]>(image, w)
        flat = Reshape(features, rows)
        corners, logits = Split<axis = 1>(flat, parts)
        boxes = Transpose<perm = [0, 2, 1]>(corners)
        scores = Sigmoid(logits)
        [nms] chosen = NonMaxSuppression(boxes, scores, most, overlap)
        [which] indices = Gather<axis = 1>(chosen, two)
        [pick] kept = Gather<axis = 1>(boxes, indices)
    }"""
    numbers = {"rows": [1, 5, -1], "parts": [4, 1], "most": [5], "two": 2}
    constants = {name: np.int64(value) for name, value in numbers.items()}
    return proto(text, w=_weights(5, 3, 8, 8) / 4, overlap=np.float32([0.5]), **constants)


def seconds_between(dtype="double"):
    """Subtracts two Unix times, which FP32 cannot tell apart, and goes on in FP32."""
    text = f"""({dtype}[n, 1] now, {dtype}[n, 1] then) => (float[n, 8] y) {{
        a = Cast<to = 11>(now)  b = Cast<to = 11>(then)  [sub] gap = Sub(a, b)
        narrow = Cast<to = 1>(gap)  y = MatMul(narrow, w)
    }}"""
    return proto(text, w=np.ones((1, 8), np.float32))


def refused_by_the_builder():
    """A Max hides from the check what RTX fails on."""
    return packed_states("flat_{0} = Squeeze(cut_{0}, last)  {0} = Max(flat_{0})")


def packed_states(ending="flat_{0} = Squeeze(cut_{0}, ends)  {0} = Unsqueeze(flat_{0}, first)"):
    """Two LSTMs whose states are cut from one input."""
    lines, weights = [], {"first": np.int64([0]), "second": np.int64([1]), "ends": np.int64([1, 3])}
    weights["last"] = np.int64([3])
    for i in range(2):
        weights |= {f"{kind}{i}": _weights(1, 16, 4, seed=i) / 2 for kind in "wr"}
        for j, state in enumerate((f"h{i}", f"c{i}")):
            weights |= {f"from_{state}": np.int64([i, j]), f"to_{state}": np.int64([i, j]) + 1}
            lines.append(
                f"cut_{state} = Slice(states, from_{state}, to_{state}, ends) "
                + ending.format(state)
            )
        lines.append(
            f"[lstm{i}] y{i} = LSTM<hidden_size = 4>(x{i}, w{i}, r{i}, , , h{i}, c{i})"
            f"  x{i + 1} = Squeeze(y{i}, second)"
        )
    head = "(float[1, 1, 4] x0, float[1, 2, 4, 2] states) => (float[1, 1, 4] y)"
    return proto(f"{head} {{ {' '.join(lines)} y = Tanh(x2) }}", **weights)


_TAKEN = [
    "{y}p = MatMul({a}, {w})  {y} = Tanh({y}p)",
    "{y}p = MatMul({a}, {w})  {y} = Add({y}p, {b})",
    "{y}p = MatMul({b}, {w})  {y} = Mul({y}p, {a})",
    "{y} = Softmax({a})",
    "{y}s = Shape({b})  {y}f = Flatten<axis = 2>({a})  {y} = Reshape({y}f, {y}s)",
]
_REFUSED = [
    "{y}m = Reshape({a}, squares)  {y}d = Det({y}m)  {y} = MatMul({y}d, {w}thin)",
    "{y}d = Cast<to = 11>({a})  {y}e = Add({y}d, {y}d)  {y} = Cast<to = 1>({y}e)",
]


def random_staged(seed):
    """Layers with skip connections over `[n, length, 8]`, of which one to three are refused."""
    choose, tensors, lines = random.Random(seed), ["x"], []
    weights = {"squares": np.int64([0, 0, 2, 2, 2])}
    refused = choose.sample(range(1, 7), choose.randint(1, 3))
    for index in range(8):
        y, w = f"t{index}_", f"w{index}_"
        weights |= {w: _weights(8, 8, seed=index), f"{w}thin": _weights(2, 8, seed=index)}
        step = choose.choice(_REFUSED if index in refused else _TAKEN)
        lines.append(step.format(y=y, w=w, a=tensors[-1], b=choose.choice(tensors)))
        tensors.append(y)
    body = " ".join([*lines, f"y = Identity({y})  z = Neg({choose.choice(tensors)})"])
    used = {name: value for name, value in weights.items() if f"{name})" in body}
    shape = "float[n, length, 8]"
    return proto(f"({shape} x) => ({shape} y, {shape} z) {{ {body} }}", **used)
