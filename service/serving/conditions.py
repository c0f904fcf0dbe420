"""Refuses the sizes that a model's graph cannot run, and says which ones it can."""

import operator
from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import cached_property

from engines.records.needs import Condition
from engines.text import quote
from service.errors import BadRequest
from service.serving.formulas import UNDEFINED, Formula, Sizes, read_formula, symbols_in

_Test = Callable[[int, int], bool]
_Alternatives = list[tuple[Formula, _Test, Formula]]

_TESTS: dict[str, _Test] = {
    "==": operator.eq,
    ">=": operator.ge,
    "%": lambda left, right: right != 0 and left % right == 0,
}
_NEARBY = 128  # How far to look for a size that works, as strides need multiples.


class Conditions:
    """`axes` has the input and the axis of each symbol."""

    def __init__(self, conditions: list[Condition], axes: Mapping[str, tuple[str, int]]) -> None:
        self._conditions, self._axes = conditions, axes

    def check(self, sizes: Sizes) -> None:
        for condition, alternatives in zip(self._conditions, self._alternatives, strict=True):
            if not _holds(alternatives, sizes):
                raise BadRequest(self._explain(condition, sizes))

    @cached_property
    def _alternatives(self) -> list[_Alternatives]:
        return [
            [
                (read_formula(each.left), _TESTS[each.operator], read_formula(each.right))
                for each in condition.alternatives
            ]
            for condition in self._conditions
        ]

    def _explain(self, broken: Condition, sizes: Sizes) -> str:
        symbols = sorted(_symbols(broken))
        why = f"At {broken.node}, {broken.reason}."
        if len(symbols) == 1 and (advice := self._advice(symbols[0], sizes)):
            name, axis = self._axes[symbol := symbols[0]]
            return (
                f"The dim {symbol}, on axis {axis} of input {quote(name)}, {advice}, but got "
                f"{sizes[symbol]}. {why}"
            )
        needed = " or ".join(
            f"({each.left}) % ({each.right}) == 0"
            if each.operator == "%"
            else f"{each.left} {each.operator} {each.right}"
            for each in broken.alternatives
        )
        given = " and ".join(
            f"{symbol} = {sizes[symbol]} (axis {axis} of {quote(name)})"
            for symbol in symbols
            for name, axis in [self._axes[symbol]]
        )
        return f"The model needs {needed}, but got {given}. {why}"

    def _advice(self, symbol: str, sizes: Sizes) -> str | None:
        """What the conditions on this symbol alone allow, near the size that was sent."""
        pairs = zip(self._conditions, self._alternatives, strict=True)
        own = [alternatives for condition, alternatives in pairs if _symbols(condition) == {symbol}]

        def works(size: int) -> bool:
            return size > 0 and all(_holds(each, {symbol: size}) for each in own)

        sent = sizes[symbol]
        below = _nearest(works, sent, -1)
        above = _nearest(works, sent, 1)
        if below and above:
            return f"could be {below} or {above}"
        if below:
            return f"may be at most {below}"
        return f"must be at least {above}" if above else None


def _nearest(works: Callable[[int], bool], sent: int, direction: int) -> int | None:
    """The size that works closest to the one sent, on one side of it."""
    near = range(sent + direction, sent + direction * _NEARBY, direction)
    if found := next(filter(works, near), None):
        return found
    powers = [2**n for n in range(40)][::direction]
    far = next((n for n in powers if (n - sent) * direction > 0 and works(n)), None)
    if far is None:
        return None
    between = range(sent, far + direction, direction)
    return between[bisect_left(between, True, key=works)]


def _holds(alternatives: _Alternatives, sizes: Sizes) -> bool:
    try:
        for left, test, right in alternatives:
            if test(left(sizes), right(sizes)):
                return True
    except UNDEFINED:
        return True
    return False


def _symbols(condition: Condition) -> set[str]:
    sides = [side for each in condition.alternatives for side in (each.left, each.right)]
    return set().union(*map(symbols_in, sides))
