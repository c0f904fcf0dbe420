"""What must hold of the symbols for a graph to run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from engines.rules.dims import Dim, Symbol, evaluate, exact_quotient, terms_of
from engines.rules.ordering import at_least


@dataclass(frozen=True)
class Relation:
    """`left == right`, `left >= right`, or, with `%`, that `right` divides `left`."""

    left: Dim
    operator: Literal["==", ">=", "%"]
    right: Dim

    def __str__(self) -> str:
        if self.operator == "%":
            left, right = (f"({d})" if " " in str(d) else d for d in (self.left, self.right))
            return f"{left} % {right} == 0"
        if isinstance(self.left, int):
            return f"{self.right} {self.operator.replace('>', '<')} {self.left}"
        return f"{self.left} {self.operator} {self.right}"

    def decide(self) -> bool | None:
        """True if proved, False if refuted, None if it depends on the symbols."""
        left, right = self.left, self.right
        if self.operator == "%":
            if exact_quotient(left, right) is not None:
                return True
            if isinstance(right, int) and (right == 0 or _misses_multiples(left, right)):
                return False
            return None
        if at_least(left, right) and (self.operator == ">=" or at_least(right, left)):
            return True
        if at_least(right, left + 1):
            return False
        if self.operator == "==" and (
            at_least(left, right + 1) or _misses_multiples(left - right, 0)
        ):
            return False
        return None

    def holds(self, sizes: Mapping[str, int]) -> bool:
        left, right = evaluate(self.left, sizes), evaluate(self.right, sizes)
        if left is None or right is None:
            return True
        if self.operator == "%":
            return right != 0 and left % right == 0
        return left == right if self.operator == "==" else left >= right

    def narrow(self) -> bool:
        """Take this as true. If it is linear in one symbol, tighten its bounds and return True."""
        terms = dict(terms_of(self.left - self.right))
        offset = terms.pop((), 0)
        if self.operator == "%" or len(terms) != 1:
            return False
        (((atom, *others), factor),) = terms.items()
        if others or not isinstance(atom, Symbol):
            return False
        if factor > 0 or self.operator == "==":
            atom.low = max(atom.low, -(offset // factor))
        if factor < 0 or self.operator == "==":
            atom.high = min(atom.high, -offset // factor)
        return True


@dataclass(frozen=True)
class Constraint:
    """`node` runs only where one of the `alternatives` holds. `reason` is a clause saying why."""

    node: ir.Node
    reason: str
    alternatives: tuple[Relation, ...]
    symbols: frozenset[str]  # Those that the alternatives name.
    guarded: bool = False  # In a branch that shapes choose, and so perhaps only where it holds.

    def __str__(self) -> str:
        return " or ".join(map(str, self.alternatives))

    def holds(self, sizes: Mapping[str, int]) -> bool:
        """False only if these sizes break it: a symbol that is left out breaks nothing."""
        return any(relation.holds(sizes) for relation in self.alternatives)


def _misses_multiples(dim: Dim, modulus: int) -> bool:
    """Whether `dim` is never a multiple of `modulus`, as 2n + 1 is never one of 4, or of 0."""
    terms = dict(terms_of(dim))
    offset = terms.pop((), 0)
    step = math.gcd(modulus, *terms.values())
    return bool(offset % step if step else offset)
