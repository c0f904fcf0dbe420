import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engines.rules.constraints import Relation
from engines.rules.dims import TooComplex, bounds, evaluate, exact_quotient, symbol
from engines.rules.ordering import at_least, broadcast, maximum, minimum

n, m = symbol("n"), symbol("m")
SIZES = [{"n": a, "m": b} for a in (0, 1, 2, 3, 7, 20) for b in (0, 1, 2, 5, 11)]


def _binary(on_dims, on_numbers):
    return lambda a, b: (on_dims(a[0], b[0]), list(map(on_numbers, a[1], b[1])))


def _constant(number):
    return number, [number] * len(SIZES)


def _grow(children):
    divisors = st.sampled_from(
        [*map(_constant, (2, 3, 4, 6, -2)), (m + 1, [s["m"] + 1 for s in SIZES])]
    )
    same = operator.add, operator.sub, operator.mul
    return st.one_of(
        *(st.builds(_binary(f, f), children, children) for f in same),
        *(st.builds(_binary(f, f), children, divisors) for f in (operator.floordiv, operator.mod)),
        st.builds(_binary(minimum, min), children, children),
        st.builds(_binary(maximum, max), children, children),
    )


# A dim, with what plain integer arithmetic gives at each of SIZES.
DIMS = st.recursive(
    st.sampled_from([(dim, [sizes[str(dim)] for sizes in SIZES]) for dim in (n, m)])
    | st.integers(-5, 8).map(_constant),
    _grow,
    max_leaves=6,
)


@settings(max_examples=150)
@given(DIMS)
def test_a_dim_its_text_and_its_bounds_agree_with_integer_arithmetic(pair):
    dim, numbers = pair
    low, high = bounds(dim)

    assert [evaluate(dim, sizes) for sizes in SIZES] == numbers
    assert [eval(str(dim), dict(sizes)) for sizes in SIZES] == numbers
    assert low <= min(numbers) <= max(numbers) <= high


@settings(max_examples=150)
@given(DIMS, DIMS, st.sampled_from(["==", ">=", "%"]))
def test_a_relation_is_decided_only_if_every_size_agrees(a, b, comparison):
    relation = Relation(a[0], comparison, b[0])
    verdict = relation.decide()

    defined = [s for s, right in zip(SIZES, b[1], strict=True) if right or comparison != "%"]
    assert verdict is None or all(relation.holds(sizes) == verdict for sizes in defined)


@given(DIMS, DIMS)
def test_a_product_divides_exactly_by_its_factor(a, b):
    assert exact_quotient(a[0] * b[0], b[0]) == (None if b[0] == 0 else a[0])


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((n + 1) * (2 * n - 1), 2 * n * n + n - 1),
        (n * m - m * n, 0),
        ((n + 1) // 2 // 2, (n + 1) // 4),
        ((((n - 1) // 2 + 1) - 1) // 2 + 1, (n + 3) // 4),
        (6 * n // 4, 3 * n // 2),
        (384 * n * m // (32 * m), 12 * n),
        (minimum(minimum(n, 5), 9, n + 1), minimum(5, n)),
        (maximum(n // 2, n), n),
        (broadcast(broadcast(n, m), n, 1), broadcast(m, n)),
        (broadcast(minimum(n, 512), n), n),
    ],
    ids=str,
)
def test_equal_sizes_have_one_form(left, right):
    assert left == right
    assert hash(left) == hash(right)


def test_broadcast_is_not_max():
    assert evaluate(broadcast(n, m), {"n": 0, "m": 1}) == 0
    assert evaluate(broadcast(n, m), {"n": 2, "m": 3}) is None
    assert not at_least(broadcast(n, m), m)


def test_a_missing_symbol_or_a_zero_divisor_evaluates_to_none():
    assert evaluate(n + m, {"n": 1}) is None
    assert evaluate(n // m, {"n": 1, "m": 0}) is None


def test_a_polynomial_cannot_grow_without_limit():
    dim = (n + m + 1) * (n + m + 1)
    dim *= dim

    with pytest.raises(TooComplex):
        dim * dim
