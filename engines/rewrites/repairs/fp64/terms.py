"""Python's arithmetic on FP64 tensors, which adds a node for each operation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch


@dataclass(frozen=True)
class Term:
    patch: Patch
    value: ir.Value

    def apply(self, op: str, *others: Term | float | Sequence[int], **attributes: Any) -> Term:
        """A number becomes an FP64 scalar, and a sequence an INT64 vector."""
        inputs = (self.lift(other).value for other in others)
        return Term(self.patch, self.patch.add(op, self.value, *inputs, **attributes))

    def lift(self, other: Term | float | Sequence[int]) -> Term:
        if isinstance(other, Term):
            return other
        array = np.array(other, np.int64 if isinstance(other, Sequence) else np.float64)
        return Term(self.patch, self.patch.constant(array))

    def __add__(self, other: Term | float) -> Term:
        return self.apply("Add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("Sub", other)

    def __rsub__(self, other: float) -> Term:
        return self.lift(other) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("Mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("Div", other)

    def __neg__(self) -> Term:
        return self.apply("Neg")

    def __abs__(self) -> Term:
        return self.apply("Abs")

    def __lt__(self, other: float) -> Term:
        return self.apply("Less", other)

    def __gt__(self, other: float) -> Term:
        return self.apply("Greater", other)

    def choose(self, if_true: Term | float, if_false: Term | float) -> Term:
        return self.apply("Where", if_true, if_false)
