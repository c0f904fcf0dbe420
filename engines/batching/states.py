"""How a tensor in a run of many rows relates to the same tensor when each row runs alone."""

from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

import onnx_ir as ir

from engines.rules import Dim


class Whole(Enum):
    SHARED = "the same in every run, whatever the rows are and however many"
    SIZES = "a small tensor that the rules know element by element, with the batch size in it"


@dataclass(frozen=True)
class Rows:
    """Cut `axis` into `[outer, batch, inner]`: slice i is what row i alone would give.

    So `[batch * heads, 64]` has `outer` 1, and `[time * batch, 64]` has `outer` `time`.
    """

    axis: int
    outer: Dim = 1


@dataclass(frozen=True)
class Fault:
    """Nothing is proved from this node on. That matters only if it reaches an output."""

    node: ir.Node
    why: str


State: TypeAlias = Whole | Rows | Fault
SHARED, SIZES = Whole.SHARED, Whole.SIZES


class Unproved(Exception):
    """Raised by a rule. The text continues a sentence whose subject is the node."""
