"""Generated inputs that two versions both take."""

import itertools
import sys
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from engines.accuracy.sides import admits
from engines.datatypes import Array
from engines.graph.topology import name_of
from engines.reference.cost import estimate
from engines.reference.generation import Style, generate
from engines.reference.rows import Piece
from engines.report import Profile
from engines.rules import infer
from engines.signature import Signature

_ROWS = 64  # As many as are drawn, if the budget allows.
_MOST_WORK = 5e10  # For all runs of one version, as `cost` counts it. One run is always made.
_Shapes = dict[str, list[int]]


class Draws:
    """`model` is the graph of `own`. Inputs that neither version requires keep their defaults."""

    def __init__(self, model: ir.Model, own: Signature, other: Signature) -> None:
        self._model, self._facts, self._signatures = model, infer(model), (own, other)
        shared = {port.name for port in other.inputs} - other.defaults.keys()
        self._left_out = own.defaults.keys() - shared

    def of(self, style: Style) -> Iterator[Piece]:
        """Nothing, if the ranges have no shapes in common."""
        own, other = self._signatures
        for profiles in itertools.product(own.profiles or [{}], other.profiles or [{}]):
            for shapes, work in self._candidates(*profiles):
                rng = np.random.default_rng(0)
                inputs = self._draw(shapes, profiles, rng, style)
                if not (admits(own, inputs) and admits(other, inputs)):
                    continue
                rows = max(1, next((len(x) for x in inputs.values() if x.ndim), 1))
                yield Piece(inputs, rows)
                for _ in range(1, min(_ROWS // rows, int(_MOST_WORK // max(work, 1)))):
                    yield Piece(self._draw(shapes, profiles, rng, style), rows)
                return

    def _candidates(self, own: Profile, other: Profile) -> Iterator[tuple[_Shapes, float]]:
        """The usual shapes, then with fewer rows, then shorter, and at last the smallest."""
        caps = [(sys.maxsize, sys.maxsize), (2, sys.maxsize), (2, 32), (1, 1)]
        for index, cap in enumerate(caps, 1):
            for first, second in (own, other), (other, own):
                shapes = {
                    name: _shape(name, first, second, cap)
                    for name in map(name_of, self._model.graph.inputs)
                }
                work = estimate(self._model, self._facts, shapes)
                if work <= _MOST_WORK or (index == len(caps) and np.isfinite(work)):
                    yield shapes, work

    def _draw(
        self,
        shapes: _Shapes,
        profiles: tuple[Profile, Profile],
        rng: np.random.Generator,
        style: Style,
    ) -> dict[str, Array]:
        inputs = generate(self._model, self._facts, shapes, rng, style)
        for name, drawn in inputs.items():
            given = [v for each in profiles if name in each and (v := each[name].values)]
            if given := [each for each in given if len(each.opt) == drawn.size]:
                values = np.clip(given[0].opt, given[-1].min, given[-1].max)
                inputs[name] = values.astype(drawn.dtype).reshape(drawn.shape)
        return {name: array for name, array in inputs.items() if name not in self._left_out}


def _shape(name: str, first: Profile, second: Profile, cap: tuple[int, int]) -> list[int]:
    """The usual shape of `first`, capped on axis 0 and on the others, and moved into `second`."""
    if (own := first.get(name) or second.get(name)) is None:
        return [1]
    other = second.get(name, own)
    other = other if len(other.min) == len(own.min) else own
    return [
        max(own.min[axis], other.min[axis], min(usual, other.max[axis], cap[axis > 0]))
        for axis, usual in enumerate(own.opt)
    ]
