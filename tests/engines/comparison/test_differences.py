import numpy as np
import pytest

from engines.comparison.differences import compare
from engines.comparison.tolerances import default_tolerances, precision_of
from tests.cases.graphs import graph

FP32 = default_tolerances("FP32")
X = np.random.default_rng(0).standard_normal(100_000, np.float32)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_the_default_tolerance_follows_the_scale_of_the_tensor(scale):
    x = X * np.float32(scale)

    assert not compare(x, x + np.float32(1e-5 * scale), FP32).problem
    assert compare(x, x + np.float32(1e-2 * scale), FP32).problem


def test_one_wrong_element_among_many_is_found_and_shown():
    wrong = X.copy()
    wrong[-1] += 1

    found = compare(X, wrong, FP32)

    assert f"1 of 100,000 elements out of tolerance, such as {wrong[-1]:.7g}" in found.problem
    assert found.error.max_abs_error == pytest.approx(1)


def test_only_a_few_elements_may_be_slightly_beyond_the_tolerance():
    ones = np.ones(1000)

    assert not compare(ones, ones + 1e-3 * (np.arange(1000) < 10), FP32).problem
    assert compare(ones, ones + 1e-3 * (np.arange(1000) < 11), FP32).problem


def test_a_mask_does_not_loosen_the_tolerance_of_the_other_elements():
    assert compare(np.float32([-3.4e38, 1]), np.float32([-3.4e38, 2]), FP32).problem


def test_nan_and_infinities_must_be_in_the_same_places():
    x = np.float32([np.nan, np.inf, -np.inf, 1])

    assert compare(x, x, FP32).error.max_abs_error == 0
    for other in (np.nan_to_num(x), -x, x[::-1]):
        found = compare(x, other, FP32)
        assert found.problem
        assert found.error.max_abs_error is None


def test_integers_must_be_equal_even_beyond_fp64():
    assert compare(np.int64([2**60]), np.int64([2**60 + 1]), FP32).error.max_abs_error == 1


def test_shapes_and_text_must_be_equal():
    assert (
        "shape [1], but the reference has []" in compare(np.array(1), np.array([1]), FP32).problem
    )
    assert '"b" where' in compare(np.array(["a"], object), np.array(["b"], object), FP32).problem


@pytest.mark.parametrize(
    ("text", "least", "expected"),
    [
        ("(float[1] x) => (y) { y = Neg(x) }", None, "FP32"),
        ("(float[1] x) => (y) { y = Neg(x) }", "TF32", "TF32"),
        ("(double[1] x) => (y) { y = Neg(x) }", None, "FP64"),
        ("(double[1] x) => (y) { y = Neg(x) }", "TF32", "TF32"),
        ("(float[1] x) => (y) { h = Cast<to=10>(x)  y = Cast<to=1>(h) }", "TF32", "FP16"),
        ("(bfloat16[1] x) => (y) { y = Neg(x) }", None, "BF16"),
    ],
)
def test_the_precision_is_the_coarsest_that_the_backend_computes_in(text, least, expected):
    assert precision_of(graph(text), least) == expected
