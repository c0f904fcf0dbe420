"""ONNX Runtime's operators that reach the RTX parser without being lowered."""

import numpy as np
import pytest

from benchmarks.support_agreement import check
from benchmarks.support_builder import build
from tests.engines.rewrites.standard.nodes import Fed, Node, floats, steps

X, LONGER, HEADS = (Fed(floats(*shape)) for shape in [(2, 4, 8), (2, 6, 8), (2, 2, 3, 4)])
OFFSETS = None, None, Fed(floats(1, 2, 4, 4))


def attention(*inputs, **more):
    return Node("MultiHeadAttention", *inputs, num_heads=2, **more)


def product(dtype):
    x, scales = floats(2, 64).astype(dtype), floats(16).astype(dtype)
    return Node("MatMulNBits", Fed(x), steps(np.uint8, 8, 2, 16), scales, K=64, N=8, block_size=32)


TAKEN = {
    "plain": attention(X, X, X, scale=0.3),
    "causal": attention(X, LONGER, LONGER, unidirectional=1),
    "offsets": attention(X, X, X, *OFFSETS),
}
REFUSED = {
    "causal with offsets": attention(X, X, X, *OFFSETS, unidirectional=1),
    "bias": attention(X, X, X, floats(24)),
    "mask": attention(X, X, X, None, Fed(np.ones((2, 4), np.int32))),
    "past": attention(X, X, X, None, None, None, HEADS, HEADS),
    "present": attention(X, X, X, outputs="yyy"),
    "packed": attention(X, Fed(floats(2, 4, 2, 2, 4))),
    "in heads": attention(X, HEADS, HEADS),
    "narrow values": attention(X, X, Fed(floats(2, 4, 4))),
    "mask value": attention(X, X, X, mask_filter_value=-10000.0),
    "FP32 product": product(np.float32),
    "FP16 product": product(np.float16),
}


def serialized(name):
    model = (TAKEN | REFUSED)[name].proto()
    for output in model.graph.output:
        output.type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    return model.SerializeToString()


@pytest.mark.parametrize("name", TAKEN | REFUSED)
def test_the_verdict_is_no_guess(name):
    report = check(serialized(name), repair=False).report

    assert report.verdict == ("supported" if name in TAKEN else "unsupported")
    assert {found.node for found in report.blockers} <= {"fused"}
    assert "unchecked-op" not in {found.code for found in report.findings}


@pytest.mark.rtx
@pytest.mark.slow
@pytest.mark.parametrize("name", TAKEN | REFUSED)
def test_the_builder_agrees(name):
    assert build(serialized(name)).built == (name in TAKEN)
