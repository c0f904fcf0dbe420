"""The result of inference."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.records.report import Finding
from engines.rules import values
from engines.rules.constraints import Constraint
from engines.rules.dims import Dim
from engines.text import format_shape


@dataclass(frozen=True, eq=False)
class Fact:
    """What is known of one tensor. None stands for unknown; of a sequence, nothing is known."""

    dtype: ir.DataType | None = None
    shape: "tuple[Dim | None, ...] | None" = None
    source: Array | ir.TensorProtocol | None = field(default=None, repr=False)

    @cached_property
    def value(self) -> Array | None:
        """The elements of a small tensor, with dtype `object` where some are symbolic."""
        if self.source is None or isinstance(self.source, np.ndarray):
            return self.source
        return values.read(self.source)

    @property
    def constant(self) -> Array | None:
        """The value, if it has no symbol in it."""
        return None if self.value is None or values.is_symbolic(self.value) else self.value

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        if self.shape is None or not all(isinstance(dim, int) for dim in self.shape):
            return None
        return cast(tuple[int, ...], self.shape)

    def __str__(self) -> str:
        dtype = "?" if self.dtype is None else self.dtype.numpy().name
        return dtype + ("[...]" if self.shape is None else format_shape(self.shape))


_UNKNOWN = Fact()


@dataclass(frozen=True)
class Facts:
    """What is known of a model. The facts are true of every run that meets the constraints.

    Attributes:
        symbols: Each alias, and the file's own `dim_param` that it stands for.
        data_dependent: Each symbol for a size that input shapes do not decide, and its node.
        in_subgraphs: What the branches and bodies need that a run may pass by. No fact rests on
            these, but a builder wants them met.
    """

    tensors: Mapping[ir.Value, Fact]
    findings: list[Finding]
    constraints: list[Constraint]
    symbols: dict[str, str]
    data_dependent: dict[str, ir.Node]
    in_subgraphs: list[Constraint] = field(default_factory=list)

    def __getitem__(self, value: ir.Value | None) -> Fact:
        """Nothing is known of an omitted input, or of a value that was added since."""
        return _UNKNOWN if value is None else self.tensors.get(value, _UNKNOWN)
