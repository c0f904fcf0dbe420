"""The range of a tensor inside the model, which follows from those of the model's inputs."""

import math
import random
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from engines.operators.traits import CONVOLUTIONS, op_of
from engines.records.report import InputRange, Profile, Range
from engines.rules import Dim, Expr, Facts, evaluate, infer, symbols_of

_CORNERS = "min", "opt", "max"
_PROBES = 64
USUAL_COUNT = 100  # For a size that depends on the data.
_LARGEST_COUNT, _MOST_ELEMENTS = 4096, 1 << 28
Sizes = dict[str, int]


def guessed_sizes(model: ir.Model, facts: Facts) -> set[str]:
    """Those that depend on the data, and get a range all the same as a convolution reads them.

    A vocoder does nearly all its work on such a length. The spare answers beyond the guess.
    """
    images = (facts[node.inputs[0]].shape for node in model.graph if op_of(node) in CONVOLUTIONS)
    symbols = {symbol for shape in images for dim in shape or () for symbol in symbols_of(dim)}
    return symbols & facts.data_dependent.keys()


class InnerRanges:
    """A range is that of the rules' expressions at a profile's smallest, usual and largest case.

    TensorRT checks a graph at those three, so they must belong together. A size that does not
    grow with the inputs, such as the padding up to a multiple, therefore has no range.
    """

    def __init__(self, model: ir.Model, facts: Facts, profiles: Sequence[Profile]) -> None:
        self._profiles = [_InProfile(model, facts, profile) for profile in profiles]

    def has_range(self, value: ir.Value) -> bool:
        return all(profile.range_of(value) for profile in self._profiles)

    def profiles(self, inputs: Sequence[ir.Value], with_values: Sequence[str]) -> list[Profile]:
        """For a stage's inputs, as far as they have a range. Some also get that of their values."""
        return [
            {
                str(value.name): found.model_copy(
                    update={"values": each.values_of(value)} if value.name in with_values else {}
                )
                for value in inputs
                if (found := each.range_of(value))
            }
            for each in self._profiles
        ]


class _InProfile:
    def __init__(self, model: ir.Model, facts: Facts, profile: Profile) -> None:
        self._model, self._facts, self._profile = model, facts, profile
        self._sizes = [
            {
                str(dim): size
                for value in model.graph.inputs
                if (given := profile.get(str(value.name)))
                for dim, size in zip(facts[value].shape or (), getattr(given, corner), strict=False)
                if isinstance(dim, Expr)
            }
            for corner in _CORNERS
        ]
        if guessed := guessed_sizes(model, facts):
            counts = 1, USUAL_COUNT, self._largest_count(guessed)
            for sizes, count in zip(self._sizes, counts, strict=True):
                sizes.update(dict.fromkeys(guessed, count))
        self._steady: dict[Dim | None, bool] = {}

    def _largest_count(self, guessed: set[str]) -> int:
        shapes = {
            shape
            for fact in self._facts.tensors.values()
            if (shape := fact.shape) and any(symbols_of(dim) & guessed for dim in shape)
        }
        count = _LARGEST_COUNT
        while count > 2 * USUAL_COUNT:
            sizes = self._sizes[-1] | dict.fromkeys(guessed, count)
            largest = max(math.prod(evaluate(dim, sizes) or 1 for dim in each) for each in shapes)
            if largest <= _MOST_ELEMENTS:
                break
            count //= 2
        return count

    def range_of(self, value: ir.Value) -> InputRange | None:
        if value.is_graph_input():
            return self._profile.get(str(value.name))
        found = self._range([facts[value].shape for facts in self._corner_facts])
        return InputRange(**dict(found)) if found and min(found.min, default=0) >= 0 else None

    def values_of(self, value: ir.Value) -> Range | None:
        if value.is_graph_input():
            return self._profile[str(value.name)].values
        known = [facts[value].value for facts in self._corner_facts]
        return self._range([None if each is None else each.ravel().tolist() for each in known])

    def _range(self, corners: Sequence[Sequence["Dim | None"] | None]) -> Range | None:
        found: list[list[int]] = []
        for dims, sizes in zip(corners, self._sizes, strict=True):
            if dims is None or not all(map(self._is_steady, dims)):
                return None
            found.append([int(evaluate(dim, sizes) or 0) for dim in dims])
        low, usual, high = found
        if len({*map(len, found)}) > 1 or any(
            not a <= b <= c for a, b, c in zip(low, usual, high, strict=True)
        ):
            return None
        return Range(min=low, opt=usual, max=high)

    def _is_steady(self, dim: "Dim | None") -> bool:
        """Whether it is known, and stays between its smallest and its largest case."""
        if not isinstance(dim, Expr):
            return dim is not None
        if dim not in self._steady:
            low, usual, high = (evaluate(dim, sizes) for sizes in self._sizes)
            between = (evaluate(dim, sizes) for sizes in self._probes)
            self._steady[dim] = (
                low is not None
                and usual is not None
                and high is not None
                and all(size is None or low <= size <= high for size in between)
            )
        return self._steady[dim]

    @cached_property
    def _probes(self) -> list[Sizes]:
        constraints = self._facts.constraints
        return [sizes for sizes in self._draws() if all(c.holds(sizes) for c in constraints)]

    def _draws(self) -> Iterator[Sizes]:
        (low, _, high), draw = self._sizes, random.Random(0).randint
        for step in range(_PROBES):
            yield {symbol: min(low[symbol] + step, high[symbol]) for symbol in low}
            yield {symbol: draw(*sorted((low[symbol], high[symbol]))) for symbol in low}

    @cached_property
    def _corner_facts(self) -> list[Facts]:
        """Where inputs' values decide shapes, each corner's values lead to facts of their own."""
        given = {
            value: each.values
            for value in self._model.graph.inputs
            if (each := self._profile.get(str(value.name))) and each.values
        }
        if not given:
            return [self._facts] * len(_CORNERS)
        return [
            infer(
                self._model,
                values={
                    str(value.name): np.array(getattr(values, corner), value.dtype.numpy()).reshape(
                        getattr(self._profile[str(value.name)], corner)
                    )
                    for value, values in given.items()
                    if value.dtype
                },
            )
            for corner in _CORNERS
        ]
