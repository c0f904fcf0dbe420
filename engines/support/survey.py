"""A model as TensorRT's parser sees it: which nodes it visits, and which tensors are constant."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from engines.datatypes import Array, datatype_name
from engines.graph.topology import NodeView, subgraphs
from engines.operators.traits import MEASURES, RANDOM, op_of
from engines.records.report import Profile
from engines.rules import Dim, Expr, Facts, evaluate
from engines.text import quote

# Scales and zero points have one element a channel. Anything larger counts as weights.
_MOST_ELEMENTS_READ = 1 << 16


def reads_values(node: ir.Node, index: int) -> bool:
    """False where a node looks only at the shape or the type of that input."""
    return op_of(node) not in MEASURES and (op_of(node), index) != ("CastLike", 1)


def values_read(node: ir.Node) -> list[ir.Value]:
    given = enumerate(node.inputs)
    return [value for index, value in given if value is not None and reads_values(node, index)]


class ParserSurvey:
    def __init__(self, model: ir.Model, facts: Facts, profiles: Sequence[Profile] = ()) -> None:
        self.model, self.facts, self.profiles = model, facts, profiles
        self.opset = model.opset_imports.get("", 1)
        self._origins: dict[tuple[str, ...], dict[ir.Value, ir.Value]] = {}
        self.nodes = list(self._visit(model.graph))
        self._fixed: set[ir.Value] = set()
        # The rules see through a branch or a loop, but the builder does not.
        self._opaque: set[ir.Value] = set()
        for node in self.nodes:
            if self._folds(node):
                self._fixed.update(node.outputs)
            elif subgraphs(node) or not self._opaque.isdisjoint(values_read(node)):
                self._opaque.update(node.outputs)

    def dtype(self, value: ir.Value | None) -> str | None:
        dtype = None if value is None else self.facts[value].dtype
        return None if dtype is None else datatype_name(dtype.name)

    def shape(self, value: ir.Value | None) -> tuple[Dim | None, ...] | None:
        return None if value is None else self.facts[value].shape

    def is_fixed(self, value: ir.Value) -> bool:
        """Whether the builder can work out its value."""
        if value in self._fixed or value.is_initializer():
            return True
        return value not in self._opaque and self.facts[value].constant is not None

    def stored(self, value: ir.Value, through: tuple[str, ...] = ()) -> ir.Value | None:
        """The initializer or Constant that a tensor is, looking through the given operators."""
        if through and through not in self._origins:
            origins = self._origins[through] = {}
            for node in self.nodes:
                if op_of(node) in through and node.inputs and (source := node.inputs[0]):
                    origins.update(dict.fromkeys(node.outputs, origins.get(source, source)))
        value = self._origins.get(through, {}).get(value, value)
        producer = value.producer()
        is_constant = producer is not None and op_of(producer) == "Constant"
        return value if is_constant or value.is_initializer() else None

    def constant(self, value: ir.Value | None) -> Array | None:
        if value is None:
            return None
        if (known := self.facts[value].constant) is not None:
            return known
        stored, shape = self.stored(value, ("Identity",)), self.facts[value].static_shape
        if stored is None or shape is None or math.prod(shape) > _MOST_ELEMENTS_READ:
            return None
        tensor = ir.convenience.get_const_tensor(stored)
        return None if tensor is None else tensor.numpy()

    def largest(self, dim: Dim | None) -> int | None:
        """The most that a dim reaches at the profiles' upper ends."""
        if dim is None or isinstance(dim, int):
            return dim
        reached = (evaluate(dim, sizes) for sizes in self.upper_ends)
        return max((size for size in reached if size is not None), default=None)

    def in_profile(self, dim: Dim | None) -> Dim | None:
        """The dim as an integer, if the profiles leave it only one size."""
        size = evaluate(dim, self._only_sizes) if isinstance(dim, Expr) else None
        return dim if size is None else size

    def largest_element(self, value: ir.Value) -> int | None:
        """The most that an element of a small integer tensor reaches."""
        elements: list[int | None] = []
        if (known := self.facts[value].value) is not None:
            elements += map(self.largest, known.ravel().tolist())
        for profile in self.profiles if value.is_graph_input() else ():
            if (given := profile.get(value.name or "")) and given.values:
                elements += given.values.max
        return max((element for element in elements if element is not None), default=None)

    @cached_property
    def live(self) -> set[ir.Node]:
        """The nodes that an output depends on. The parser sees the others, the builder does not."""
        live: set[ir.Node] = set()
        pending = list(self.model.graph.outputs)
        while pending:
            node = pending.pop().producer()
            if node is not None and node not in live:
                live.add(node)
                pending += [value for value in node.inputs if value is not None]
                pending += [value for graph in self._parsed(node) for value in graph.outputs]
        return live

    @cached_property
    def upper_ends(self) -> list[dict[str, int]]:
        return [{symbol: high for symbol, _, high in self._bounds(p)} for p in self.profiles]

    @cached_property
    def _only_sizes(self) -> dict[str, int]:
        """The symbols that have one size in all the profiles."""
        sizes: dict[str, set[int]] = {}
        for profile in self.profiles:
            for symbol, low, high in self._bounds(profile):
                sizes.setdefault(symbol, set()).update((low, high))
        return {symbol: min(taken) for symbol, taken in sizes.items() if len(taken) == 1}

    def _bounds(self, profile: Profile) -> Iterator[tuple[str, int, int]]:
        for value in self.model.graph.inputs:
            if given := profile.get(value.name or ""):
                axes = zip(self.shape(value) or (), given.min, given.max, strict=False)
                yield from ((str(d), low, high) for d, low, high in axes if isinstance(d, Expr))

    def _visit(self, graph: ir.Graph) -> Iterator[ir.Node]:
        for node in graph:
            for body in self._parsed(node):
                yield from self._visit(body)
            yield node

    def _parsed(self, node: ir.Node) -> Sequence[ir.Graph]:
        """Of an If whose condition is stored in the file, only the branch taken is parsed."""
        condition = node.inputs[0] if op_of(node) == "If" and node.inputs else None
        if condition is not None and self.stored(condition):
            known = self.facts[condition].constant
            if known is not None:
                branch = node.attributes.get("then_branch" if known.any() else "else_branch")
                return [graph for graph in subgraphs(node) if branch and graph is branch.value]
        return subgraphs(node)

    def _folds(self, node: ir.Node) -> bool:
        if op_of(node) in RANDOM or subgraphs(node):
            return False
        if op_of(node) in MEASURES:
            return all(
                v is not None and self.facts[v].static_shape is not None for v in node.inputs
            )
        return all(map(self.is_fixed, values_read(node)))


@dataclass(frozen=True)
class TargetSite(NodeView):
    """One node under judgement. Inputs go by position, and one that is left out is None."""

    survey: ParserSurvey
    target: str

    def name(self, index: int) -> str:
        value = self.input(index)
        return quote(value.name if value is not None else "")

    def dtype(self, index: int) -> str | None:
        return self.survey.dtype(self.input(index))

    def shape(self, index: int) -> tuple[Dim | None, ...] | None:
        return self.survey.shape(self.input(index))

    def shape_in_profile(self, index: int) -> tuple[Dim | None, ...] | None:
        """The shape as the builder sees it. The parser, which comes first, knows no profile."""
        shape = self.shape(index)
        return None if shape is None else tuple(map(self.survey.in_profile, shape))

    def rank(self, index: int) -> int | None:
        shape = self.shape(index)
        return None if shape is None else len(shape)

    def constant(self, index: int) -> Array | None:
        return self.survey.constant(self.input(index))

    def varies(self, index: int) -> bool:
        """Whether the input is given, and its value is known only at run time."""
        value = self.input(index)
        return value is not None and not self.survey.is_fixed(value)
