"""Pools whose last window TensorRT keeps where ONNX drops it."""

import itertools

import numpy as np
import pytest

from benchmarks.support_agreement import check
from tests.cases.graphs import proto
from tests.engines.rewrites.repairs.running import run
from tests.engines.staging.staging import unoptimised

POOLS = ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ", "LpPool<"]
WINDOWS = [(1, 2, 0, 0), (2, 2, 1, 1), (3, 3, 1, 1), (2, 3, 0, 1), (3, 2, 1, 1), (3, 2, 0, 0)]


def pool(start, size, stride, before, after, length):
    window = f"kernel_shape=[{size}, 3], strides=[{stride}, 2], pads=[{before}, 1, {after}, 0]"
    head = f"(float[1, 1, {length}, 5] x) => (float[1, 1, ?, ?] y)"
    return proto(f"{head} {{ y = {start}{window}, ceil_mode=1>(x) }}", 22)


@pytest.mark.parametrize(("start", "window"), list(itertools.product(POOLS, WINDOWS)))
def test_it_is_repaired_just_where_some_length_would_be_misread(tmp_path, start, window):
    size, stride, before, after = window
    model, is_misread = pool(start, *window, "n"), False
    checked = check(model.SerializeToString(), dim="n:3:4:9")

    for length in range(3, 10):
        x = {"x": np.random.default_rng(0).standard_normal((1, 1, length, 5), np.float32)}
        (wanted,) = unoptimised(model).run(None, x)
        got = run(checked.graphs.final.model, x, tmp_path)["y"]
        np.testing.assert_allclose(got, wanted, atol=1e-6, strict=True)
        kept = -((size - length - before - after) // stride) + 1
        is_misread |= kept != wanted.shape[2]

    assert checked.report.verdict == "supported"
    assert bool(checked.report.rewrites) == is_misread


@pytest.mark.parametrize(("length", "verdict"), [(4, "unsupported"), (5, "supported")])
def test_a_fixed_length_is_refused_only_if_it_is_misread(length, verdict):
    model = pool("MaxPool<", 1, 2, 0, 0, length)

    assert check(model.SerializeToString(), repair=False).report.verdict == verdict
