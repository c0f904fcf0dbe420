"""Chooses the inputs to run, within a budget, and gets the reference's answers for them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.comparison.decisions import hides_nan
from engines.datatypes import NUMPY_TYPES, Array, datatype_name
from engines.graph.topology import data_dependent, name_of
from engines.inputs.generation import STYLES, Style, generate
from engines.operators.traits import RESIZES, op_of, ops
from engines.records.report import InputRange, Profile
from engines.records.verification import Omission
from engines.reference.cost import Meter, OverBudget, Workload
from engines.reference.evaluator import EvaluationError, Evaluator, NodeFailed, chain
from engines.reference.floats import is_float
from engines.rules import Facts, symbols_of
from engines.text import format_shape, quote

SAMPLE = "the sample"
_OVERRUN = 1.5  # An estimate misses loops, and sizes that depend on the data.
_ROWS, _OTHERS = slice(1), slice(1, None)
# The values of any of their inputs can make these fail.
_STEERED = ops("BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix Range")
_CORNERS = {"min": "smallest", "opt": "usual", "max": "largest"}


@dataclass(frozen=True)
class Budget:
    """The most work, as `cost` counts it, for one case of each kind and for all together.

    Rows repeat the same work, so a case keeps more than two only while it stays `cheap`.
    The reference runs as many of the samples' rows as `samples` pays for.
    """

    smallest: float = 2e12
    usual: float = 1e12
    largest: float = 1e11
    total: float = 3e12
    cheap: float = 1e10
    samples: float = 1e11


@dataclass(frozen=True)
class Case:
    name: str
    inputs: dict[str, Array]
    expected: dict[str, Any]
    # Where there was NaN in the input of each node that may hide it, if there was any.
    hidden_nan: dict[ir.Node, Array] = field(default_factory=dict)
    # Other values of the same shapes, for a backend that is stricter than the reference.
    redraw: Callable[[], "Case | None"] = lambda: None


@dataclass(frozen=True)
class _Corner:
    name: str
    shapes: dict[str, list[int]]
    values: dict[str, list[int]]
    limit: float = 0


def is_servable(dtype: ir.DataType | None) -> bool:
    return dtype is not None and datatype_name(dtype.name) in NUMPY_TYPES


class Cases:
    """Runs the reference for the `wanted` values. What it must leave out goes to `omit`."""

    def __init__(
        self,
        evaluator: Evaluator,
        facts: Facts,
        wanted: Sequence[ir.Value],
        budget: Budget,
        omit: Callable[[Omission], None],
    ) -> None:
        self._evaluator, self._model, self._facts = evaluator, evaluator.model, facts
        self._wanted, self._budget, self._omit = wanted, budget, omit
        self.work = Workload(self._model, facts)

    def generated(self, profiles: Sequence[Profile], seed: int) -> Iterator[Case]:
        """A case for each corner of each profile, the smallest first."""
        for value in self._model.graph.inputs:
            if not isinstance(value.type, ir.TensorType) or not is_servable(value.dtype):
                reason = f"Input {quote(value.name)} has a type that no request can carry."
                self._omit(Omission(what="generated inputs", reason=reason))
                return
        for index, corner in enumerate(self._affordable(profiles or [{}])):
            try:
                yield self._draw(corner, [seed, index], STYLES)
            except EvaluationError as error:
                advice = " Upload a sample if the inputs need particular values."
                reason = f"{error}{advice if self._may_follow_from_values(error) else ''}"
                self._omit(Omission(what=corner.name, reason=reason))

    def _may_follow_from_values(self, error: EvaluationError) -> bool:
        """Whether other values could get past it, as with an index, a size or a divisor."""
        if not isinstance(error, NodeFailed):
            return isinstance(error, OverBudget)
        node, facts, varying = error.node, self._facts, data_dependent(self._model.graph)
        for index, value in enumerate(node.inputs):
            dtype, dims = facts[value].dtype, facts[value].shape or ()
            is_whole = dtype is None or not dtype.is_floating_point()
            steers = (index > 0 and (is_whole or op_of(node) in RESIZES)) or op_of(node) in _STEERED
            sized = any(d is None or symbols_of(d) & facts.data_dependent.keys() for d in dims)
            if value in varying and (steers or sized or dtype == ir.DataType.STRING):
                return True
        return op_of(node) == "Loop"

    def _affordable(self, profiles: Sequence[Profile]) -> Iterator[_Corner]:
        left, seen = self._budget.total, []
        for key, word in _CORNERS.items():
            for number, profile in enumerate(profiles):
                name = f"the {word} shapes" + (f" of profile {number}" if len(profiles) > 1 else "")
                whole = self._corner(name, profile, key)
                if (whole.shapes, whole.values) in seen:
                    continue
                limit = min(left, getattr(self._budget, word))
                smallest = self._corner(name, profile, "min")
                corners = [*self._cut(whole, smallest, limit, key)]
                if corners[:1] != [whole]:
                    self._omit(Omission(what=name, reason=_too_large(whole)))
                for corner in corners:
                    work = self.work(corner.shapes)
                    if work <= left and (corner.shapes, corner.values) not in seen:
                        left -= work
                        yield replace(corner, limit=limit)
                        seen.append((corner.shapes, corner.values))
                seen.append((whole.shapes, whole.values))

    def _corner(self, name: str, profile: Profile, key: str) -> _Corner:
        ranges = {
            name_of(value): profile.get(name_of(value)) or _declared_range(value)
            for value in self._model.graph.inputs
        }
        shapes = {name: getattr(found, key) for name, found in ranges.items()}
        values = {name: getattr(r.values, key) for name, r in ranges.items() if r.values}
        return _Corner(name, shapes, values)

    def _cut(self, whole: _Corner, smallest: _Corner, limit: float, key: str) -> Iterator[_Corner]:
        """The corner with fewer rows, and shorter only if it must be. Then the other way round."""

        def halved(corner: _Corner, axes: slice, limit: float, rows: int = 0) -> _Corner:
            while self.work(corner.shapes) > limit:
                shapes = {
                    name: _halve(shape, smallest.shapes[name], axes, rows)
                    for name, shape in corner.shapes.items()
                }
                if shapes == corner.shapes:
                    break
                corner = replace(whole, name=f"{whole.name}, cut down", shapes=shapes)
            return corner

        cheap = min(limit, self._budget.cheap)
        # A vector's only axis is as likely a length as a number of rows.
        has_rows = any(len(shape) > 1 for shape in whole.shapes.values())
        long = halved(whole, _ROWS, cheap, 2 if key == "opt" else 1) if has_rows else whole
        long = halved(halved(long, _ROWS, limit), _OTHERS, limit)
        if self.work(long.shapes) <= limit:
            yield long
        if key == "max" and self.work((many := halved(whole, _OTHERS, cheap / 2)).shapes) <= cheap:
            yield many if many is whole else replace(many, name=f"{whole.name}, cut short")

    def _draw(self, corner: _Corner, seed: list[int], styles: Sequence[Style]) -> Case:
        """The first style that gives no NaN, or else the first that runs at all."""
        fallback, failures = None, []
        for index, style in enumerate(styles):
            try:
                case = self.run(corner.name, self._generate(corner, seed, style), corner.limit)
            except EvaluationError as error:
                failures.append(error)
                if isinstance(error, OverBudget):
                    break
                continue
            case = replace(case, redraw=partial(self._redraw, corner, seed, styles[index + 1 :]))
            if not any(is_float(x) and np.isnan(x).any() for x in case.expected.values()):
                return case
            fallback = fallback or case
        if fallback is None:
            raise failures[0]
        return fallback

    def _redraw(self, corner: _Corner, seed: list[int], styles: Sequence[Style]) -> Case | None:
        try:
            return self._draw(corner, seed, styles) if styles else None
        except EvaluationError:
            return None

    def _generate(self, corner: _Corner, seed: list[int], style: Style) -> dict[str, Array]:
        rng = np.random.default_rng(seed)
        inputs = generate(self._model, self._facts, corner.shapes, rng, style)
        for name, values in corner.values.items():
            inputs[name] = np.array(values, inputs[name].dtype).reshape(inputs[name].shape)
        return inputs

    def run(self, name: str, inputs: dict[str, Array], limit: float) -> Case:
        hidden: dict[ir.Node, Array] = {}

        def watch(node: ir.Node, given: Sequence[Any], results: Sequence[Any]) -> None:
            if not (given and is_float(given[0]) and hides_nan(node, is_float(results[0]))):
                return
            hidden.pop(node, None)  # In a loop, the last trip counts.
            for value, x in zip(node.inputs, given, strict=True):
                if value and is_float(x) and (places := np.isnan(x)).any():
                    # A lone NaN in the file is a mark for what is missing.
                    is_mark = x.size == 1 and ir.convenience.get_const_tensor(value) is not None
                    hidden.update({} if is_mark else {node: places})

        observe = chain(Meter(_OVERRUN * limit), watch)
        return Case(name, inputs, self._evaluator.run(inputs, self._wanted, observe), hidden)


def _halve(shape: list[int], smallest: list[int], axes: slice, least: int) -> list[int]:
    halved = list(shape)
    pairs = zip(shape[axes], smallest[axes], strict=True)
    halved[axes] = [min(size, max((size + 1) // 2, low, least)) for size, low in pairs]
    return halved


def _declared_range(value: ir.Value) -> InputRange:
    """For an input that no profile bounds. One of unknown rank is taken for a vector."""
    dims = [None] if value.shape is None else list(value.shape)
    low, usual = ([d if isinstance(d, int) and d >= 0 else n for d in dims] for n in (1, 4))
    return InputRange(min=low, opt=usual, max=usual)


def _too_large(corner: _Corner) -> str:
    name, shape = max(corner.shapes.items(), key=lambda item: np.prod(item[1]), default=("", []))
    at = f" with {quote(name)} at {format_shape(shape)}" if name else ""
    return f"A run{at} is beyond the reference's budget."
