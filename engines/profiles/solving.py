"""Fills in what a request leaves open, with sizes that the graph takes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.names import all_values
from engines.operators.traits import GATHERS, op_of
from engines.profiles.defaults import BATCH, PRECEDENCE, Role, Shapes
from engines.profiles.requests import CORNERS, Corner, Demand
from engines.profiles.search import LARGEST_SIZE, Sizes, Wish, search
from engines.records.report import Finding
from engines.rules import Constraint, Dim, Facts, evaluate, infer, symbols_of

# No tensor grows beyond this within a default range.
LARGEST_TENSOR_BYTES = 2**30
_USEFUL_BATCH = 4

Corners = Mapping[Corner, Sizes]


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

    def in_subgraphs(self, corner: Corner) -> list[Constraint]:
        """A branch that shapes choose is meant for some sizes only, so it narrows little."""
        return [
            each
            for each in self.facts[corner].in_subgraphs
            if not each.guarded or is_checked_by_builder(each, corner)
        ]

    def search(self, corner: Corner, wishes: Mapping[str, Wish]) -> Sizes:
        """Sizes that the graph takes: in all of its subgraphs, if there are such."""
        constraints, usual = self.facts[corner].constraints, corner == "opt"
        inner = self.in_subgraphs(corner)
        found = search(wishes, [*constraints, *inner], usual=usual)
        if inner and found.keys() < wishes.keys():
            return search(wishes, constraints, usual=usual) | found
        return found

    def too_large(self, sizes: Sizes, limit: int = LARGEST_TENSOR_BYTES) -> set[str]:
        """The symbols of the tensors that take more bytes than that."""
        return {
            symbol
            for bits, shape in self._dynamic_tensors
            if bits * math.prod(evaluate(dim, sizes) or 1 for dim in shape) > 8 * limit
            for dim in shape
            for symbol in symbols_of(dim)
        }

    @cached_property
    def _dynamic_tensors(self) -> set[tuple[int, tuple[Dim, ...]]]:
        """The bits to an element, and the shape, of the tensors whose size depends on a symbol."""
        facts = (self.facts["max"][value] for value in all_values(self.model))
        return {
            (fact.dtype.bitwidth, tuple(dim for dim in fact.shape if dim is not None))
            for fact in facts
            if fact.dtype not in (None, ir.DataType.STRING, ir.DataType.UNDEFINED)
            if fact.dtype and fact.shape and fact.static_shape is None
        }

    def conflicts(self, corner: Corner, sizes: Sizes) -> list[Finding]:
        """What the rules object to once every input has its shape."""
        shapes = {name: self.sized(name, sizes) for name in self.shapes}
        findings = infer(self.model, shapes, self.values(corner)).findings
        return [finding for finding in findings if finding.severity == "error"]


def is_checked_by_builder(constraint: Constraint, corner: Corner) -> bool:
    """Of a subgraph's constraints. TensorRT wants a branch to take the usual sizes even if it would
    not run at them, and crashes where one of its windows does not fit the smallest.

    It checks no index. A branch that squeezes has another rank than its twin, which no size mends.
    """
    op = op_of(constraint.node)
    if corner == "opt":
        return op not in GATHERS and op != "Squeeze"
    return corner == "min" and (op == "Conv" or op.endswith("Pool"))


def solve(problem: Problem, roles: Mapping[str, Role]) -> dict[Corner, Sizes]:
    """The size of every symbol at each corner. What the user gave is kept, valid or not."""
    roles = dict(roles)
    corners = _corners(problem, roles)
    while _shrink(problem, roles, corners["max"]):
        corners = _corners(problem, roles)
    # Constraints take no account of what 0 means to a Reshape, so it is tried out.
    empty = [s for s, size in corners["min"].items() if not size and _is_open(problem, s, "min")]
    if empty and problem.conflicts("min", corners["min"]):
        corners = _corners(problem, roles | {s: _never_empty(roles[s]) for s in empty})
    return corners


def _never_empty(role: Role) -> Role:
    sampled = role.sampled and (max(role.sampled[0], 1), role.sampled[1])
    return role._replace(min=1, opt=max(role.opt, 1), max=max(role.max, 1), sampled=sampled)


def _corners(problem: Problem, roles: Mapping[str, Role]) -> dict[Corner, Sizes]:
    precedence = [role.name for role in PRECEDENCE]
    given = problem.request.sizes
    order = sorted(roles, key=lambda s: (s not in given, precedence.index(roles[s].name)))
    corners: dict[Corner, Sizes] = {}
    for corner in ("opt", "min", "max"):
        usual = corners.get("opt", {})
        wishes = {s: _wish(corner, roles[s], given.get(s, {}), usual.get(s, 0)) for s in order}
        found = problem.search(corner, wishes)
        corners[corner] = {s: found.get(s, usual.get(s, wishes[s].size)) for s in roles}
    return corners


def _wish(corner: Corner, role: Role, given: Mapping[Corner, int], usual: int) -> Wish:
    if corner in given:
        return Wish(given[corner], given[corner], given[corner])
    smallest, largest = role.sampled or (usual, usual)
    if corner == "opt":
        high = given.get("max", LARGEST_SIZE)
        low = given.get("min", 0)
        high = max(low, high)
    elif corner == "min":
        low, high = min(role.min, 1, usual, smallest), min(usual, smallest)
    else:
        low, high = max(usual, largest), max(usual, largest, LARGEST_SIZE)
    return Wish(min(max(getattr(role, corner), low), high), low, high)


def _shrink(problem: Problem, roles: dict[str, Role], largest: Sizes) -> bool:
    """Lower the defaults that make some tensor too large. False when there are none left."""
    blamed = {
        symbol: role.up_to(min(role.max, largest[symbol]))
        for symbol in problem.too_large(largest)
        if (role := roles.get(symbol)) and _is_open(problem, symbol, "max")
    }
    blamed = {symbol: role for symbol, role in blamed.items() if role.max > _least(role)}
    enough = {s: min(largest[s], max(r.enough, _least(r))) for s, r in blamed.items()}
    # A request with too many rows can be split, so the batch gives way first.
    stages = {
        s: (0 if role.max > _USEFUL_BATCH else 2)
        if role.name == BATCH.name
        else (1 if role.max > enough[s] else 3)
        for s, role in blamed.items()
    }
    first = min(stages.values(), default=0)
    chosen = [symbol for symbol, stage in stages.items() if stage == first]
    for symbol in chosen:
        role = blamed[symbol]
        power = 1 << (role.max - 1).bit_length() - 1  # The next power of two below it.
        between = power * 3 // 2
        lower = between if first % 2 and between < role.max else power
        roles[symbol] = role.up_to(max(lower, enough[symbol] if first == 1 else _least(role)))
    return bool(chosen)


def _least(role: Role) -> int:
    return max(role.min, 1, *role.sampled or ())


def _is_open(problem: Problem, symbol: str, corner: Corner) -> bool:
    return corner not in problem.request.sizes.get(symbol, {})
