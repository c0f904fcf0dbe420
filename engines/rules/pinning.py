"""Puts numbers in place of the symbols that the constraints leave only one size."""

from contextlib import suppress
from dataclasses import replace

from engines.rules.constraints import Constraint, Relation
from engines.rules.dims import Dim, Expr, Symbol, bounds, symbols_of, terms_of
from engines.rules.facts import Fact, Facts
from engines.rules.ordering import substitute


def pinned(facts: Facts) -> Facts:
    """The facts as users are told them. A builder still sees such an axis as dynamic."""
    if not (sizes := _pinned_sizes(facts.constraints)):
        return facts
    constraints = (_pinned_constraint(constraint, sizes) for constraint in facts.constraints)
    return replace(
        facts,
        tensors={value: _pinned_fact(fact, sizes) for value, fact in facts.tensors.items()},
        constraints=[each for each in constraints if each.symbols],
    )


def _pinned_sizes(constraints: list[Constraint]) -> dict[str, int]:
    """One size can lead to the next, as in `a == b` and `b == 6`."""
    relations = [each.alternatives[0] for each in constraints if len(each.alternatives) == 1]
    sizes: dict[str, int] = {}
    while found := dict(filter(None, (_solved(relation, sizes) for relation in relations))):
        sizes |= found
    return sizes


def _solved(relation: Relation, sizes: dict[str, int]) -> tuple[str, int] | None:
    if relation.operator == "%":
        return None
    terms = dict(terms_of(_dim(relation.left, sizes) - _dim(relation.right, sizes)))
    offset = terms.pop((), 0)
    if len(terms) != 1:
        return None
    (((atom, *others), factor),) = terms.items()
    if others or not isinstance(atom, Symbol) or atom.text in sizes:
        return None
    low, high = bounds(atom.as_dim())
    if low == high:
        return atom.text, int(low)
    size, rest = divmod(-offset, factor)
    return (atom.text, size) if relation.operator == "==" and size >= 0 and not rest else None


def _pinned_fact(fact: Fact, sizes: dict[str, int]) -> Fact:
    if not any(isinstance(dim, Expr) for dim in fact.shape or ()):
        return fact
    shape = tuple(None if dim is None else _dim(dim, sizes) for dim in fact.shape or ())
    return replace(fact, shape=shape)


def _pinned_constraint(constraint: Constraint, sizes: dict[str, int]) -> Constraint:
    relations = tuple(
        Relation(_dim(each.left, sizes), each.operator, _dim(each.right, sizes))
        for each in constraint.alternatives
    )
    symbols = frozenset(s for r in relations for s in symbols_of(r.left) | symbols_of(r.right))
    return replace(constraint, alternatives=relations, symbols=symbols)


def _dim(dim: Dim, sizes: dict[str, int]) -> Dim:
    with suppress(ArithmeticError):  # A size of 0 may be a divisor.
        return substitute(dim, sizes)
    return dim
