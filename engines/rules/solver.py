"""The statements that rules are written in. Each acts at once, or waits for the slots it needs."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir

from engines.datatypes import datatype_name
from engines.rules import values
from engines.rules.constraints import Constraint, Relation
from engines.rules.dims import Dim, Expr, TooComplex, symbols_of
from engines.rules.proxies import (
    MOST_AXES,
    Conflict,
    Origin,
    Proxy,
    Shape,
    Size,
    Slot,
    Sum,
    value_of,
)

Deduction = Callable[[], None]
Callback = Callable[..., object]

_LARGEST_SIZE = 2**63 - 1
_SUBJECTS: dict[str | int, str] = {"dtype": "types", "rank": "ranks"}


class Scope(Protocol):
    """The graph that a node is in."""

    agenda: deque[tuple["Solver", Deduction]]

    def constrain(self, constraint: Constraint, *, narrow: bool) -> None: ...


class Solver:
    """The rules of one node."""

    __slots__ = ("deferred", "failed", "node", "scope", "vague")

    def __init__(self, node: ir.Node, scope: Scope) -> None:
        self.node, self.scope = node, scope
        self.deferred: list[Deduction] = []
        self.failed = False
        # Set when sizes are unknown for want of a rule, and not because they depend on data.
        self.vague = False

    def given(self, *terms: Slot | Shape | None) -> Callable[[Callback], None]:
        """Call the decorated function with the terms' values, once all are known."""
        return lambda callback: self._when_known(terms, callback)

    def at_last(self, step: Deduction) -> None:
        """Call the decorated function when nothing more will be learned of the inputs."""
        self.deferred.append(step)

    def equals(self, a: Any, b: Any, why: str | None = None) -> None:
        """Two types, ranks, sizes or shapes are the same. In a list, None is any size."""
        if isinstance(a, Shape):
            self._equal_shapes(a, b, why)
        elif isinstance(a, Sum) or isinstance(b, Sum):
            self.equals_zero(Sum([(1, a), (-1, b)]), why)
        else:
            self.equals_all((a, b), why)

    def equals_all(self, items: Sequence[Any], why: str | None = None) -> None:
        source, unknown = None, []
        for item in items:
            if isinstance(item, Slot) and item.known is None:
                unknown.append(item)
            elif source is None:
                source = item
            elif (value := _known(item)) != _known(source):
                self._reconcile(source, item, why)
                source = item if isinstance(value, int) else source
        if source is None:
            self._when_any(unknown, lambda: self.equals_all(items, why))
            return
        for slot in unknown:
            if isinstance(source, Slot):
                self._fill(slot, source.known, source.origin)
            else:
                self._compute(slot, source)

    def equals_zero(self, total: Sum, why: str | None = None) -> None:
        """Solve for the one unknown term, or check the sum if there is none."""
        unknown = [(factor, slot) for factor, slot in total.terms if slot.known is None]
        if len(unknown) > 1:
            # With two of them watched, one must wake us before only one term is left.
            self._when_any([unknown[0][1], unknown[-1][1]], lambda: self.equals_zero(total, why))
            return
        known = [(factor, slot) for factor, slot in total.terms if slot.known is not None]
        rest = sum((factor * slot.known for factor, slot in known), total.offset)
        why, culprits = why or "sizes must add up", [slot for _, slot in known]
        if not unknown:
            left = sum(factor * slot.known for factor, slot in known if factor > 0)
            self.require(why, Relation(left, "==", left - rest), about=culprits)
            return
        ((factor, slot),) = unknown
        rest = -rest if factor > 0 else rest
        if abs(factor) != 1:
            self.require(why, Relation(rest, "%", abs(factor)), about=culprits)
            rest //= abs(factor)
        self._compute(slot, rest, culprits)

    def derive(self, target: Slot, formula: Callable[..., Dim], *terms: Slot | Shape) -> None:
        """A size that follows from others, forwards only."""
        self._when_known(terms, lambda *known: self.equals(target, formula(*known)))

    def fold(self, out: Proxy, function: Callable[..., Any], *inputs: Proxy | None) -> None:
        """Compute a value from the inputs' values, if the result is known to be small."""
        for x in inputs:
            if x is not None and x.from_data and x.value.known is None:
                return  # True of most nodes, and waiting in vain would cost time and memory.

        def compute(*known: Any) -> None:
            *arrays, dtype, shape = known
            if not values.is_small(shape) or out.value.known is not None:
                return
            try:
                with np.errstate(all="ignore"):
                    result = values.as_type(function(*arrays), dtype)
            except (values.NotFoldable, ArithmeticError):
                return
            if result.size == math.prod(shape):  # If not, the rule is about to find a conflict.
                self._fill(out.value, result.reshape(shape), self.node)

        self._when_known([*map(value_of, inputs), out.dtype, out.shape], compute)

    def require(
        self, why: str, *alternatives: Relation, about: Sequence[object] = (), narrow: bool = True
    ) -> None:
        """One of the relations holds: a conflict if none can, a constraint if it depends."""
        open_ones = []
        for relation in alternatives:
            verdict = relation.decide()
            if verdict:
                return
            if verdict is None:
                open_ones.append(relation)
        if not open_ones:
            raise Conflict(f"{why}, but {_denial(alternatives[0])}", *about)
        symbols = frozenset(n for r in open_ones for n in symbols_of(r.left) | symbols_of(r.right))
        self.scope.constrain(Constraint(self.node, why, tuple(open_ones), symbols), narrow=narrow)

    def require_of_symbols(self, why: str, relation: Relation) -> None:
        """What runtimes demand beyond ONNX. It guides the profiles, and is never a conflict."""
        if relation.decide() is None:
            self.require(why, relation, narrow=False)

    def _when_known(self, terms: Sequence[Slot | Shape | None], callback: Callback) -> None:
        known = []
        for term in terms:
            value = None if term is None else term.get()
            if value is None and term is not None:
                term.blocker().waiting.append((self, lambda: self._when_known(terms, callback)))
                return
            known.append(value)
        callback(*known)

    def _when_any(self, slots: Sequence[Slot], step: Deduction) -> None:
        pending = [step]

        def once() -> None:
            if pending:
                pending.pop()()

        for slot in slots:
            slot.waiting.append((self, once))

    def _equal_shapes(self, a: Shape, b: "Shape | Sequence[Size | None]", why: str | None) -> None:
        def equal_axes(*_ranks: int) -> None:
            for left, right in zip(a, b, strict=True):
                if right is not None:
                    self.equals(left, right, why)

        self.equals_all((a.rank, b.rank if isinstance(b, Shape) else len(b)))
        self._when_known((a.rank, b.rank) if isinstance(b, Shape) else (), equal_axes)

    def _reconcile(self, a: Any, b: Any, why: str | None) -> None:
        left, right = _known(a), _known(b)
        slots = [item for item in (a, b) if isinstance(item, Slot)]
        field = slots[0].field if slots else 0
        why = why or f"{_SUBJECTS.get(field, 'sizes')} must match"
        if field == "dtype":
            names = " and ".join(datatype_name(dtype.name) for dtype in (left, right))
            raise Conflict(f"{why}, but they are {names}", *slots, code="type-conflict")
        if field == "rank" and len(slots) == 1:
            expected = right if slots[0] is a else left
            raise Conflict(f"expected rank {expected}, but got {slots[0].known}", *slots)
        self.require(why, Relation(left, "==", right), about=slots)

    def _compute(self, slot: Slot, value: Any, culprits: Sequence[Slot] = ()) -> None:
        if slot.field != "dtype":
            if isinstance(value, Expr) or value < 0:
                why = f"a {'rank' if slot.field == 'rank' else 'size'} cannot be negative"
                self.require(why, Relation(value, ">=", 0), about=culprits)
            elif value > (MOST_AXES if slot.field == "rank" else _LARGEST_SIZE):
                raise TooComplex
        self._fill(slot, value, self.node)

    def _fill(self, slot: Slot, value: Any, origin: Origin) -> None:
        if slot.known is not None:  # A tensor that a node reads twice is listed twice.
            return
        if slot.field == "rank" and not isinstance(value, int):
            raise values.NotFoldable
        slot.known, slot.origin = value, origin
        if slot.field == "rank":
            slot.tensor.make_axes()
        if slot.waiting:
            self.scope.agenda.extend(slot.waiting)
            slot.waiting.clear()


def _known(item: Any) -> Any:
    return item.known if isinstance(item, Slot) else item


def _denial(relation: Relation) -> str:
    verb = {"==": "is not", ">=": "is less than", "%": "is no multiple of"}[relation.operator]
    return f"{relation.left} {verb} {relation.right}"
