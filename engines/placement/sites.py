"""A node, with what the DLA's limits need to know about it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import NodeView
from engines.placement import limits
from engines.rewrites.repairs.constants import Constants
from engines.rules import Facts

Shape = tuple[int, ...]


class Doubt(NamedTuple):
    """The DLA probably takes the node, but a user should know why it might not."""

    code: str
    message: str


# A sentence that says why the DLA refuses a node, or a doubt.
Objection = str | Doubt


@dataclass(frozen=True)
class Scene:
    """A model with its facts, and the INT8 range of each tensor that has one.

    With `narrows_fp32` the network is weakly typed, and its builder runs FP32 in INT8 or FP16.
    """

    model: ir.Model
    facts: Facts
    constants: Constants
    ranges: Mapping[ir.Value, float] = field(default_factory=dict)
    narrows_fp32: bool = False

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 1)


@dataclass(frozen=True)
class DlaSite(NodeView):
    scene: Scene

    @property
    def data(self) -> list[ir.Value]:
        """The inputs that are computed at run time."""
        return [v for v in self.node.inputs if v is not None and v not in self.scene.constants]

    @property
    def results(self) -> list[ir.Value]:
        return [value for value in self.node.outputs if value.name]

    @property
    def touches_int8(self) -> bool:
        return any(value in self.scene.ranges for value in (*self.data, *self.results))

    @property
    def in_int8(self) -> bool:
        op = self.node.op_type
        ends = self.data if op in limits.COMPARISONS else [*self.data, *self.results]
        if op in limits.NEVER_IN_INT8 or any(value not in self.scene.ranges for value in ends):
            return False
        tied = ends if op in limits.EQUAL_RANGES else self.data * (op in limits.EQUAL_INPUT_RANGES)
        ranges = [self.scene.ranges[value] for value in tied]
        return all(math.isclose(other, ranges[0], rel_tol=1e-3) for other in ranges)

    def shape(self, index: int = 0) -> Shape:
        """An input's shape, or () if that is not static."""
        value = self.input(index)
        return (value and self.scene.facts[value].static_shape) or ()

    @property
    def result_shape(self) -> Shape:
        return self.scene.facts[self.node.outputs[0]].static_shape or ()

    def constant(self, index: int) -> Array | None:
        return self.scene.constants.array(self.input(index))

    def varies(self, start: int = 1) -> bool:
        """Whether any input from this one on is known only at run time."""
        return any(value in self.data for value in self.node.inputs[start:])

    def axis(self, default: int) -> int:
        return int(self.attribute("axis", default)) % max(len(self.shape()), 1)
