"""The right values come from Python's integers, which have no limit."""

import math
from fractions import Fraction

import numpy as np
import pytest

from engines.errors import BadInput
from engines.rewrites.repairs import adapt_for_onnxruntime, integers
from tests.cases.graphs import graph
from tests.engines.rewrites.repairs.running import run

BIG, WIDE = 2**53 + 1, 2**31 + 5
ROWS = [[BIG, 2, 4], [-BIG, -7, 1], [2**62, -(2**62) + 3, -1], [5, -9, 0], [9, -1, 0], [WIDE, 1, 1]]


@pytest.fixture(params=["as installed", "always rewritten"])
def compute(request, tmp_path, monkeypatch):
    """Each release has faults of its own, so every rewrite is also tried where none is needed."""
    if request.param == "always rewritten":
        monkeypatch.setattr(integers, "loses_digits", lambda op: True)

    def compute(call, opset=18, weights=None, **feed):
        feed = {name: np.asarray(value) for name, value in feed.items()}
        ports = [f"{_type(a)}[{', '.join('?' * a.ndim)}] {name}" for name, a in feed.items()]
        text = f"({', '.join(ports)}) => ({_type(feed['x'])}[] y) {{ [n] y = {call} }}"
        model, _ = adapt_for_onnxruntime(graph(text, opset, **(weights or {})))
        return run(model, feed, tmp_path)["y"].tolist()

    return compute


def _type(array):
    return {"float32": "float"}.get(array.dtype.name, array.dtype.name)


@pytest.mark.parametrize(("base", "power"), [(BIG, 1), (3, 39), (-7, 21), (BIG, 0), (BIG, 1.0)])
def test_a_constant_power(compute, base, power):
    exponent = np.float32(power) if isinstance(power, float) else np.int64(power)

    assert compute("Pow(x, e)", x=[base], weights={"e": exponent}) == [base ** int(power)]


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.float32])
def test_powers_that_come_with_the_request(compute, dtype):
    bases, powers = [BIG, 3, -3, -2, 0, 1, -1, -1, 5], [1, 39, 39, 63, 0, 100, 65, -3, -1]

    found = compute("Pow(x, e)", x=bases, e=np.array(powers, dtype))

    assert found == [int(Fraction(base) ** e) for base, e in zip(bases, powers, strict=True)]


def test_a_root_is_left_to_the_kernel(compute):
    assert compute("Pow(x, e)", x=[[81], [4]], e=np.float32([0.5, 2])) == [[9, 6561], [2, 16]]


@pytest.mark.parametrize("opset", [11, 13, 18])
@pytest.mark.parametrize(
    ("op", "rows", "reduce"),
    [
        ("ReduceSum", ROWS, sum),
        ("ReduceL1", ROWS[:2], lambda row: sum(map(abs, row))),
        ("ReduceSumSquare", ROWS[3:], lambda row: sum(n * n for n in row)),
        ("ReduceMean", [*ROWS, [2**63 - 2] * 3], lambda row: int(Fraction(sum(row), 3))),
        ("ReduceProd", ROWS[3:], math.prod),
    ],
)
def test_a_reduction(compute, op, rows, reduce, opset):
    is_input = opset >= (13 if op == "ReduceSum" else 18)
    call = f"{op}<keepdims=0>(x, axes)" if is_input else f"{op}<keepdims=0, axes=[-1]>(x)"

    assert compute(call, opset, {"axes": [-1]}, x=rows) == list(map(reduce, rows))


def test_reductions_of_everything_and_of_nothing(compute):
    assert compute("ReduceSum(x)", x=ROWS) == [[sum(map(sum, ROWS))]]
    assert compute("ReduceMean(x, a)", weights={"a": [1]}, x=np.zeros((0, 3), np.int64)) == []


def test_a_product_that_would_be_rounded_is_the_requests_error(compute):
    if not integers.loses_digits("ReduceProd"):
        assert compute("ReduceProd(x)", x=[BIG, -1]) == [-BIG]
        return
    with pytest.raises(BadInput, match=r"n: the product is beyond 2\*\*53"):
        compute("ReduceProd(x)", x=[BIG, -1])


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("Max(x, z, low)", [WIDE, BIG, 3, WIDE]),
        ("Min(x, z)", [1, 2, -BIG, 0]),
        ("Clip(x, low, high)", [100, 100, 3, 3]),
        ('Clip(x, "", high)', [100, 100, -BIG, 0]),
        ("Sign(x)", [1, 1, -1, 0]),
        ("Mod<fmod=1>(x, z)", [0, 1, -1, 0]),
    ],
)
def test_an_elementwise_operator(compute, call, expected):
    bounds = {"low": np.int64(3), "high": np.int64(100)}

    assert compute(call, weights=bounds, x=[WIDE, BIG, -BIG, 0], z=[1, 2, 2, WIDE]) == expected


def test_an_unsigned_remainder(compute):
    assert compute("Mod<fmod=1>(x, z)", x=np.uint64([2**63 + 1]), z=np.uint64([2])) == [1]


def test_sizes_and_counts_are_left_alone(monkeypatch):
    monkeypatch.setattr(integers, "loses_digits", lambda op: True)
    model = graph(
        """(bool[n, m] x) => (int64[1] size, int64[1, 1] count) {
            shape = Shape(x) size = ReduceProd(shape)
            ones = Cast<to=7>(x) count = ReduceSum(ones) }"""
    )

    assert adapt_for_onnxruntime(model) == (model, [])
