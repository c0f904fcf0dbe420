"""Tries a proof on numbers, on the engine that will serve."""

import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from engines.backends.base import Engine
from engines.comparison.differences import compare
from engines.datatypes import NUMPY_TYPES, Array
from engines.errors import BadInput, OutOfMemory
from engines.inputs.generation import STYLES, generate
from engines.operators.traits import CASTS, op_of
from engines.records.report import Batching, Profile
from engines.records.signature import Signature
from engines.records.verification import Tolerances
from engines.reference.cost import Workload
from engines.reference.floats import is_float, limits
from engines.rules import Facts, infer
from engines.text import quote

Inputs = dict[str, Array]

_MOST_WORK = 1e10  # For one run, as `cost` counts it. Only the smallest sizes may take more.
_COSTLY = 1e11  # Beyond this, both halves of the trial share one run.
_SHORT = 16
# A runtime may crash where such a node turns NaN or a huge number into an index.
_MAKES_INDICES = {"DeformConv", "GridSample", "OneHot", "TopK"}


class _Refuted(Exception):
    pass


def confirm(
    proved: Batching,
    model: ir.Model,
    signature: Signature,
    engine: Engine,
    tolerances: Tolerances,
    sample: Mapping[str, Array] | None = None,
    facts: Facts | None = None,
) -> Batching:
    """What was `proved` of the signature's batched inputs: confirmed, refuted, or neither."""
    backend = engine.traits.backend
    batched, facts = signature.batched_inputs, infer(model) if facts is None else facts
    profile = max(signature.profiles, key=lambda each: _rows_allowed(each, batched)[1])
    alone, most = _rows_allowed(profile, batched)
    # Only a plan is bound to its profile. On a CPU, even a range of one size can be tried.
    together = min(most, alone + 2) if engine.traits.bound_to_ranges else alone + 2
    if together < alone:
        return unconfirmed(proved, "The inputs' ranges have no batch size in common.")
    if together == 1:
        return _confirmed(proved, "The plan takes one row, so rows never meet in it.")
    trial = _Trial(engine, signature, tolerances, _takes_extremes(model, facts))
    obstacle = "Every output was NaN."
    draws = _Draws(model, facts, signature, profile, together)
    for inputs, others in draws.pairs(sample):
        try:
            costly = draws.work({n: x.shape for n, x in inputs.items()}) > _COSTLY
            if (costly and alone == 1 and trial.at_once(inputs, others)) or trial.run(
                inputs, others, alone
            ):
                return _confirmed(proved, f"A run of {together} rows on {backend} agrees.")
        except _Refuted as error:
            reason = f"The graph keeps rows apart, but on {backend} {error}."
            return Batching(safe=False, reason=reason)
        except (BadInput, OutOfMemory) as error:
            obstacle = str(error)
    return unconfirmed(proved, f"No run could confirm it. {obstacle}")


def unconfirmed(proved: Batching, why: str) -> Batching:
    return Batching(safe=True, reason=f"{proved.reason} Each request still runs alone. {why}")


def _confirmed(proved: Batching, how: str) -> Batching:
    return Batching(safe=True, confirmed=True, reason=f"{proved.reason} {how}")


def _rows_allowed(profile: Profile, batched: Sequence[str]) -> tuple[int, int]:
    ranges = [profile[name] for name in batched]
    return max(1, *(each.min[0] for each in ranges)), min(each.max[0] for each in ranges)


def _takes_extremes(model: ir.Model, facts: Facts) -> bool:
    def is_number(value: ir.Value | None) -> bool:
        return (dtype := facts[value].dtype) is not None and dtype.is_floating_point()

    def makes_integers(node: ir.Node) -> bool:
        dtype = facts[node.outputs[0]].dtype
        return is_number(node.inputs[0]) and dtype is not None and dtype.is_integer()

    return not any(
        op_of(node) in _MAKES_INDICES or (op_of(node) in CASTS and makes_integers(node))
        for node in model.graph.all_nodes()
    )


def _all_nan(outputs: Sequence[Array]) -> bool:
    return all(is_float(x) and x.size and np.isnan(x).all() for x in outputs)


class _Draws:
    """Inputs of `rows` rows, within a profile."""

    def __init__(
        self, model: ir.Model, facts: Facts, signature: Signature, profile: Profile, rows: int
    ) -> None:
        self._model, self._facts = model, facts
        self._batched, self._rows = signature.batched_inputs, rows
        self._profile, self.work = profile, Workload(model, facts)
        types = {port.name: NUMPY_TYPES[str(port.datatype)] for port in signature.inputs}
        self._fixed = signature.default_inputs()
        for name, bounds in profile.items():
            if bounds.values:
                self._fixed[name] = np.array(bounds.values.opt, types[name]).reshape(bounds.opt)

    def pairs(self, sample: Mapping[str, Array] | None) -> Iterator[tuple[Inputs, Inputs]]:
        """Inputs to run, and others to take neighbours from. The first that can run will do."""
        rng = np.random.default_rng(0)
        for shapes, style in itertools.product(self._affordable(), STYLES):
            first, second = (
                generate(self._model, self._facts, shapes, rng, style) for _ in range(2)
            )
            yield first | self._fixed, second
        if sample is not None:
            yield self._repeated(sample, 0), self._repeated(sample, 1)

    def _affordable(self) -> Iterator[dict[str, list[int]]]:
        """The usual sizes, or else short ones, and then the smallest."""
        smallest = self._capped(0)
        for shapes in self._capped(sys.maxsize), self._capped(_SHORT):
            if shapes != smallest and self.work(shapes) <= _MOST_WORK:
                yield shapes
                break
        yield smallest

    def _capped(self, cap: int) -> dict[str, list[int]]:
        shapes = {str(value.name): [1] for value in self._model.graph.inputs}
        for name, bounds in self._profile.items():
            sizes = zip(bounds.min, bounds.opt, strict=True)
            shapes[name] = [max(low, min(usual, cap)) for low, usual in sizes]
        return shapes | {name: [self._rows, *shapes[name][1:]] for name in self._batched}

    def _repeated(self, sample: Mapping[str, Array], start: int) -> Inputs:
        places = np.arange(self._rows) + start
        rows = [name for name in self._batched if len(sample[name])]
        return {**sample, **{name: sample[name].take(places, 0, mode="wrap") for name in rows}}


class _Trial:
    def __init__(
        self, engine: Engine, signature: Signature, tolerances: Tolerances, extremes: bool
    ) -> None:
        self._engine, self._batched = engine, signature.batched_inputs
        self._tolerances, self._extremes = tolerances, extremes
        self._outputs = [port.name for port in signature.outputs]

    def run(self, inputs: Inputs, others: Inputs, alone: int) -> bool:
        """Whether anything could be compared. The first and the last `alone` rows run apart."""
        count = len(inputs[self._batched[0]])
        parts = [slice(alone), slice(count - alone, None)]
        apart = [self._run(inputs | {n: inputs[n][part] for n in self._batched}) for part in parts]
        together = self._run(inputs)
        for part, expected in zip(parts, apart, strict=True):
            self._compare(expected, together, part, "when rows run together")
        if _all_nan(together):
            return False
        kept = slice(count // 2, count // 2 + 1)
        changed = {n: self._surrounded(inputs[n], others[n], kept) for n in self._batched}
        try:
            disturbed = self._run(inputs | changed)
        except BadInput:  # A batch that fails is run again request by request.
            return True
        self._compare([x[kept] for x in together], disturbed, kept, "when the other rows change")
        return True

    def at_once(self, inputs: Inputs, others: Inputs) -> bool:
        """Whether the middle row, among hostile ones, gives what it gives alone."""
        kept = slice(1, 2)
        changed = {n: self._surrounded(inputs[n], others[n], kept) for n in self._batched}
        try:
            alone = self._run(inputs | {n: inputs[n][kept] for n in self._batched})
            self._compare(alone, self._run(inputs | changed), kept, "")
        except (BadInput, _Refuted):  # The whole trial will say which half fails.
            return False
        return not _all_nan(alone)

    def _run(self, inputs: Inputs) -> Sequence[Array]:
        return self._engine.run(inputs, self._outputs)

    def _surrounded(self, rows: Array, others: Array, kept: slice) -> Array:
        result = others.copy()
        if self._extremes and is_float(result):
            result[: kept.start], result[kept.stop :] = limits(result.dtype).max, np.nan
        result[kept] = rows[kept]
        return result

    def _compare(
        self, expected: Sequence[Array], actual: Sequence[Array], part: slice, when: str
    ) -> None:
        for name, wanted, got in zip(self._outputs, expected, actual, strict=True):
            if compare(wanted, got[part], self._tolerances).problem:
                raise _Refuted(f"a row of {quote(name)} changes {when}")
