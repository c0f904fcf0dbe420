"""Generated inputs that two versions both take."""

import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import name_of
from engines.inputs.generation import Style, generate
from engines.inputs.rows import Piece
from engines.records.report import Profile
from engines.records.signature import Signature
from engines.reference.cost import Workload
from engines.rules import Constraint, infer
from engines.verification.accuracy.sides import admits

_ROWS = 64  # As many as are drawn, if the budget allows.
_MOST_WORK = 5e10  # For all runs of one version, as `cost` counts it. One run is always made.
_MOST_CHOICES = 5
Shapes = dict[str, list[int]]


class _Cut(NamedTuple):
    """How the usual shapes are made cheaper. The last two are for the axes after the first."""

    rows: int = sys.maxsize
    divisor: int = 1  # It keeps a size that is the sum of others so.
    longest: int = sys.maxsize


_CUTS = _Cut(), _Cut(2), _Cut(2, divisor=8), _Cut(2, longest=32), _Cut(1, longest=1)


class Draws:
    """`model` is the graph of `own`. Inputs that neither version requires keep their defaults."""

    def __init__(self, model: ir.Model, own: Signature, other: Signature) -> None:
        self.model, self.facts, self.signatures = model, infer(model), (own, other)
        self.work = Workload(model, self.facts)
        shared = {port.name for port in other.inputs} - other.defaults.keys()
        self._left_out = own.defaults.keys() - shared
        self.constraints = list({c.alternatives: c for c in self.facts.constraints[::-1]}.values())
        # The symbol of each input's free axes.
        self.symbols = {
            (name_of(value), axis): str(dim)
            for value in model.graph.inputs
            for axis, dim in enumerate(self.facts[value].shape or ())
            if not isinstance(dim, int | None) and value.name not in self._left_out
        }

    def broken_by(self, shapes: Shapes) -> Constraint | None:
        sizes = {
            symbol: shapes[name][axis]
            for (name, axis), symbol in self.symbols.items()
            if axis < len(shapes.get(name, ()))
        }
        return next((each for each in self.constraints if not each.holds(sizes)), None)

    def of(self, style: Style) -> Iterator[Iterator[Piece]]:
        """Runs for one choice of shapes after another, as a graph may tie its sizes together."""
        own, other = self.signatures
        seen: list[Shapes] = []
        for profiles in itertools.product(own.profiles or [{}], other.profiles or [{}]):
            for shapes, work in self._candidates(*profiles):
                if shapes in seen or len(seen) == _MOST_CHOICES:
                    continue
                rng = np.random.default_rng(0)
                draw = partial(self.draw, shapes, profiles, rng, style)
                if admits(own, first := draw()) and admits(other, first):
                    seen.append(shapes)
                    rows = max(1, next((len(x) for x in first.values() if x.ndim), 1))
                    runs = min(_ROWS // rows, int(_MOST_WORK // max(work, 1)))
                    yield _pieces(first, draw, rows, runs)

    def _candidates(self, own: Profile, other: Profile) -> Iterator[tuple[Shapes, float]]:
        for cut in _CUTS:
            for first, second in (own, other), (other, own):
                shapes = {
                    name: _shape(name, first, second, cut)
                    for name in map(name_of, self.model.graph.inputs)
                }
                work = self.work(shapes)
                if work <= _MOST_WORK or (cut is _CUTS[-1] and np.isfinite(work)):
                    yield shapes, work

    def draw(
        self,
        shapes: Shapes,
        profiles: tuple[Profile, Profile],
        rng: np.random.Generator,
        style: Style,
    ) -> dict[str, Array]:
        inputs = generate(self.model, self.facts, shapes, rng, style)
        for name, drawn in inputs.items():
            given = [v for each in profiles if name in each and (v := each[name].values)]
            if given := [each for each in given if len(each.opt) == drawn.size]:
                values = np.clip(given[0].opt, given[-1].min, given[-1].max)
                inputs[name] = values.astype(drawn.dtype).reshape(drawn.shape)
        return {name: array for name, array in inputs.items() if name not in self._left_out}


def _pieces(
    first: dict[str, Array], draw: Callable[[], dict[str, Array]], rows: int, runs: int
) -> Iterator[Piece]:
    yield Piece(first, rows)
    for _ in range(1, runs):
        yield Piece(draw(), rows)


def _shape(name: str, first: Profile, second: Profile, cut: _Cut) -> list[int]:
    """The usual shape of `first`, cut down, and moved into `second`."""
    if (own := first.get(name) or second.get(name)) is None:
        return [1]
    other = second.get(name, own)
    other = other if len(other.min) == len(own.min) else own
    wished = [min(size, cut.rows) for size in own.opt[:1]]
    wished += [min(size // cut.divisor, cut.longest) for size in own.opt[1:]]
    return [
        max(own.min[axis], other.min[axis], min(size, other.max[axis]))
        for axis, size in enumerate(wished)
    ]
