"""Fills in what a request leaves open, with sizes that the graph takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.names import all_values
from engines.profiles.defaults import BATCH, PRECEDENCE, Role, Shapes
from engines.profiles.requests import CORNERS, Corner, Demand
from engines.profiles.search import LARGEST_SIZE, Sizes, Wish, search
from engines.records.report import Finding
from engines.rules import Dim, Facts, evaluate, infer

# No tensor grows beyond this within a default range.
LARGEST_TENSOR_BYTES = 2**30
_USEFUL_BATCH = 4


@dataclass(frozen=True)
class Problem:
    """One profile to be found. `facts` has, for each corner, what its values lead to."""

    model: ir.Model
    shapes: Shapes
    request: Demand
    facts: Mapping[Corner, Facts]

    @classmethod
    def of(cls, model: ir.Model, facts: Facts, shapes: Shapes, request: Demand) -> "Problem":
        problem = cls(model, shapes, request, dict.fromkeys(CORNERS, facts))
        if not request.values:
            return problem
        by_corner = {corner: infer(model, values=problem.values(corner)) for corner in CORNERS}
        return cls(model, shapes, request, by_corner)

    def values(self, corner: Corner) -> dict[str, Array]:
        return {
            name: np.array(getattr(self.request.values[name], corner), value.dtype.numpy()).reshape(
                self.sized(name, {})
            )
            for value in self.model.graph.inputs
            if (name := value.name or "") in self.request.values and value.dtype
        }

    def sized(self, name: str, sizes: Sizes) -> list[int]:
        return [sizes[dim] if isinstance(dim, str) else dim for dim in self.shapes[name]]

    def conflicts(self, corner: Corner, sizes: Sizes) -> list[Finding]:
        """What the rules object to once every input has its shape."""
        shapes = {name: self.sized(name, sizes) for name in self.shapes}
        findings = infer(self.model, shapes, self.values(corner)).findings
        return [finding for finding in findings if finding.severity == "error"]


def solve(problem: Problem, roles: Mapping[str, Role]) -> dict[Corner, Sizes]:
    """The size of every symbol at each corner. What the user gave is kept, valid or not."""
    roles, tensors = dict(roles), _dynamic_tensors(problem)
    corners = _corners(problem, roles)
    while _shrink(problem, roles, corners["max"], tensors):
        corners = _corners(problem, roles)
    # Constraints take no account of what 0 means to a Reshape, so it is tried out.
    empty = [s for s, size in corners["min"].items() if not size and _is_open(problem, s, "min")]
    if empty and problem.conflicts("min", corners["min"]):
        corners = _corners(problem, roles | {s: roles[s]._replace(min=1) for s in empty})
    return corners


def _corners(problem: Problem, roles: Mapping[str, Role]) -> dict[Corner, Sizes]:
    precedence = [role.name for role in PRECEDENCE]
    given = problem.request.sizes
    order = sorted(roles, key=lambda s: (s not in given, precedence.index(roles[s].name)))
    corners: dict[Corner, Sizes] = {}
    for corner in ("opt", "min", "max"):
        usual = corners.get("opt", {})
        wishes = {s: _wish(corner, roles[s], given.get(s, {}), usual.get(s, 0)) for s in order}
        found = search(wishes, problem.facts[corner].constraints, usual=corner == "opt")
        corners[corner] = {s: found.get(s, usual.get(s, wishes[s].size)) for s in roles}
    return corners


def _wish(corner: Corner, role: Role, given: Mapping[Corner, int], usual: int) -> Wish:
    if corner in given:
        return Wish(given[corner], given[corner], given[corner])
    if corner == "opt":
        high = given.get("max", LARGEST_SIZE)
        low = given.get("min", 0)
        high = max(low, high)
    elif corner == "min":
        low, high = min(role.min, 1, usual), usual
    else:
        low, high = usual, max(usual, LARGEST_SIZE)
    return Wish(min(max(getattr(role, corner), low), high), low, high)


def _dynamic_tensors(problem: Problem) -> set[tuple[int, tuple[Dim, ...]]]:
    """The bits to an element, and the shape, of the tensors whose size depends on a symbol."""
    facts = (problem.facts["max"][value] for value in all_values(problem.model))
    return {
        (fact.dtype.bitwidth, tuple(dim for dim in fact.shape if dim is not None))
        for fact in facts
        if fact.dtype not in (None, ir.DataType.STRING, ir.DataType.UNDEFINED)
        if fact.dtype and fact.shape and fact.static_shape is None
    }


def _shrink(
    problem: Problem,
    roles: dict[str, Role],
    largest: Sizes,
    tensors: set[tuple[int, tuple[Dim, ...]]],
) -> bool:
    """Halve the defaults that make some tensor too large. False when there are none left."""
    to_blame = {
        symbol
        for bits, shape in tensors
        if bits * math.prod(evaluate(dim, largest) or 1 for dim in shape) > 8 * LARGEST_TENSOR_BYTES
        for dim in shape
        if not isinstance(dim, int)
        for symbol in dim.symbols
        if symbol in roles and _is_open(problem, symbol, "max")
    }

    def last_resort(role: Role) -> int:
        # A request with too many rows can be split, so the batch gives way first.
        if role.name == BATCH.name:
            return 0 if role.max > _USEFUL_BATCH else 2
        return 1 if role.max > role.opt else 3

    stages = {s: last_resort(roles[s]) for s in to_blame if roles[s].max > max(roles[s].min, 1)}
    for symbol, stage in stages.items():
        if stage == min(stages.values()):
            role = roles[symbol]
            high = max(role.max // 2, role.opt if stage == 1 else role.min)
            roles[symbol] = role._replace(opt=min(role.opt, high), max=high)
    return bool(stages)


def _is_open(problem: Problem, symbol: str, corner: Corner) -> bool:
    return corner not in problem.request.sizes.get(symbol, {})
