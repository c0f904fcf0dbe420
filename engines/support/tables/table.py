"""The form of a target's table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from engines.support.limits import Limit, by_operator

# These hold for every TensorRT. The parser's table gives the opset; the others were observed.
OLDEST_OPSET = 9
LARGEST_RANK = 8
LARGEST_DIM = 2**31 - 1

FP8, FP4 = "FLOAT8E4M3FN", "FLOAT4E2M1"
ORDINARY = frozenset({"FP32", "FP16", "BF16", "INT32", "INT64", "BOOL"})
QUANTIZED = frozenset({"INT8", "INT4", FP8, FP4})
ALL_DTYPES = ORDINARY | QUANTIZED | {"UINT8"}

FLOATS = "FP32 FP16 BF16"
NUMBERS = f"{FLOATS} INT32 INT64"
VALUES = f"{NUMBERS} BOOL"
PACKED = f"INT4 {FP8} {FP4}"


@dataclass(frozen=True)
class Takes:
    """A row: these operators take these datatypes. Both are lists of words."""

    dtypes: str
    ops: str
    source: str


@dataclass(frozen=True)
class Operator:
    dtypes: tuple[str, ...]
    source: str
    # Datatypes on which the sources disagree, each with the sentence that says how.
    doubts: Mapping[str, str] = field(default_factory=dict)


def operators(rows: Iterable[Takes]) -> dict[str, Operator]:
    return {
        op: Operator(tuple(row.dtypes.split()), row.source)
        for row in rows
        for op in row.ops.split()
    }


@dataclass(frozen=True)
class Table:
    newest_opset: int
    operators: Mapping[str, Operator]
    limits: Sequence[Limit]
    dtypes: frozenset[str] = ALL_DTYPES
    # Why an operator is absent, where there is more to say. Each continues "TensorRT ...".
    missing: Mapping[str, str] = field(default_factory=dict)
    # Operators outside the standard, by domain (or "*") and name, and what provides each.
    extensions: Mapping[tuple[str, str], str] = field(default_factory=dict)
    # Why an operator that the parser knows is absent, in whatever domain. As in `missing`.
    missing_extensions: Mapping[str, str] = field(default_factory=dict)
    largest_shape_tensor: int | None = None

    @cached_property
    def limits_of(self) -> dict[str, list[Limit]]:
        return by_operator(self.limits)
