"""Finds sizes for symbols that meet a graph's constraints and lie near the sizes we wish for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from engines.rules import Constraint, Relation, evaluate

Sizes = dict[str, int]
# Symbols that get one size.
_Unit = tuple[str, ...]

LARGEST_SIZE = 2**31 - 1
# Far enough around a bound to meet a multiple of the largest stride that networks have.
_NEARBY = 64
_MOST_TRIES = 20_000


class Wish(NamedTuple):
    size: int
    low: int
    high: int


def search(
    wishes: Mapping[str, Wish], constraints: Iterable[Constraint], *, usual: bool = False
) -> Sizes:
    """Earlier wishes count for more. Symbols for which nothing valid is found are left out.

    `usual` sizes meet each constraint as it is meant where they can: a broadcast by equal sizes,
    and not by a size of 1.
    """
    fixed = {symbol: wish.size for symbol, wish in wishes.items() if wish.low == wish.high}
    free = [symbol for symbol in wishes if symbol not in fixed]
    distinct = {c.alternatives: c for c in constraints}.values()
    conditions = [c for c in distinct if c.symbols <= wishes.keys() and c.symbols - fixed.keys()]
    found = dict(fixed)
    for group in _groups(free, conditions):
        own = [c for c in conditions if not c.symbols.isdisjoint(group)]
        strict = [replace(c, alternatives=c.alternatives[:1]) for c in own]
        meant = _Search(wishes, strict).together(group, fixed) if usual else {}
        found |= meant or _Search(wishes, own).run(group, fixed)
    return found


def _groups(symbols: Sequence[str], conditions: Sequence[Constraint]) -> list[list[str]]:
    """The symbols, split so that no condition ties one group to another."""
    groups = [{symbol} for symbol in symbols]
    for tied in {condition.symbols for condition in conditions}:
        joined = set().union(*(group for group in groups if group & tied))
        groups = [group for group in groups if not group & tied] + [joined]
    return [[symbol for symbol in symbols if symbol in group] for group in groups]


class _Search:
    """Backtracking that settles forced symbols first, and jumps back to a cause of a dead end."""

    def __init__(self, wishes: Mapping[str, Wish], conditions: Sequence[Constraint]) -> None:
        self._wishes, self._conditions, self._tries = wishes, conditions, 0

    def run(self, symbols: Sequence[str], fixed: Sizes) -> Sizes:
        alone = [(symbol,) for symbol in symbols]
        return self.together(symbols, fixed) or self._attempt(alone, fixed)

    def together(self, symbols: Sequence[str], fixed: Sizes) -> Sizes:
        """Give one size to symbols with one wish, as to the sides of a square image."""
        units: dict[Wish, _Unit] = {}
        for symbol in symbols:
            units[self._wishes[symbol]] = (*units.get(self._wishes[symbol], ()), symbol)
        sizes = self._attempt(list(units.values()), fixed)
        return {} if any(_is_degenerate(sizes[s], self._wishes[s]) for s in sizes) else sizes

    def _attempt(self, units: Sequence[_Unit], fixed: Sizes) -> Sizes:
        self._tries, sizes = 0, dict(fixed)
        return sizes if self._assign(units, sizes) is None else {}

    def _assign(self, units: Sequence[_Unit], sizes: Sizes) -> set[str] | None:
        """Add these symbols to `sizes`, or else return the earlier ones that are to blame."""
        if not units:
            return None
        unit = next((each for each in units if self._is_forced(each, sizes)), units[0])
        rest, due = [each for each in units if each != unit], self._due(unit, sizes)
        blamed: set[str] = set()
        for size in self._candidates(unit, due, dict(sizes)):
            self._tries += 1
            sizes |= dict.fromkeys(unit, size)
            broken = next((condition for condition in due if not condition.holds(sizes)), None)
            cause = broken.symbols if broken else self._assign(rest, sizes)
            if cause is None:
                return None
            blamed |= cause
            if cause.isdisjoint(unit) or self._tries > _MOST_TRIES:
                break
        for symbol in unit:
            del sizes[symbol]
        return blamed.difference(unit)

    def _due(self, unit: _Unit, sizes: Sizes) -> list[Constraint]:
        """The conditions in which only these symbols are still without a size."""
        return [c for c in self._conditions if set() < c.symbols - sizes.keys() <= {*unit}]

    def _is_forced(self, unit: _Unit, sizes: Sizes) -> bool:
        wished = sizes | dict.fromkeys(unit, self._wishes[unit[0]].size)
        return not all(condition.holds(wished) for condition in self._due(unit, sizes))

    def _candidates(self, unit: _Unit, due: Sequence[Constraint], sizes: Sizes) -> Iterator[int]:
        wish = self._wishes[unit[0]]
        yield wish.size
        relations = (relation for condition in due for relation in condition.alternatives)
        anchors = {wish.size, *(_crossing(relation, unit, wish, sizes) for relation in relations)}
        pool = {anchor + step for anchor in anchors for step in range(-_NEARBY, _NEARBY + 1)}
        pool |= {size for other in self._wishes.values() for size in other}
        pool |= {2**power for power in range(21)}
        pool -= {wish.size, LARGEST_SIZE}
        yield from sorted(
            (size for size in pool if wish.low <= size <= wish.high),
            key=lambda size: (_is_degenerate(size, wish), abs(size - wish.size), size),
        )


def _is_degenerate(size: int, wish: Wish) -> bool:
    """Sizes of 0 and 1 slip through many constraints, but are seldom what is meant."""
    return size <= 1 < wish.size


def _crossing(relation: Relation, unit: _Unit, wish: Wish, sizes: Sizes) -> int:
    """The size at which one side overtakes the other, taking their gap to be monotonic."""

    def side(size: int) -> int:
        left, right = (
            evaluate(dim, sizes | dict.fromkeys(unit, size)) or 0
            for dim in (relation.left, relation.right)
        )
        return (left > right) - (left < right)

    if relation.operator == "%":
        step = evaluate(relation.right, sizes) or 1
        return wish.size + -wish.size % step
    low, high, start = wish.low, wish.high, side(wish.low)
    if side(high) == start:
        return wish.size
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if side(middle) == start else (low, middle)
    return high
