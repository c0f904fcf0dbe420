"""How far right backends may be apart, measured by running the reference again with noise."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.comparison.differences import scale_of
from engines.comparison.drifts import FEW_ELEMENTS, SAFETY, Drift
from engines.comparison.referee import Doubter, Referee
from engines.comparison.tails import delicate_sigmoids
from engines.datatypes import Array
from engines.graph.topology import name_of
from engines.operators.traits import MOVES, op_of
from engines.records.verification import Tolerances
from engines.reference.evaluator import EvaluationError, Evaluator
from engines.reference.floats import FP64, is_float, widen
from engines.reference.kernels.quantized import rounds, unrounded

_MOST_RUNS = 12
# Backends compute these as a difference from 1, so their small results have few right digits.
_APPROXIMATED = {"Celu", "Elu", "Gelu", "Selu", "Sigmoid"}
_WHOLE_ANYWAY = 2**23  # FP32 has no fractions from here on.
_MASK_SIZE = 1e38
_HUGE = 100
_SHUFFLES = 4
_TABLE = 65521  # A prime, so that no axis of a tensor repeats the same noise.


class Noise:
    """Runs in which every float is off by about `size`, and near ties fall either way.

    A choice that `referee` saw is not made anew. `varied` collects the other nodes with near ties.
    With `by_ranges` the backend got ranges in place of the quantizers, so one run has none.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        tolerances: Tolerances,
        size: float,
        referee: Referee,
        *,
        by_ranges: bool = False,
    ) -> None:
        self._by_ranges = by_ranges
        self._evaluator, self._tolerances = evaluator, tolerances
        self._size, self._settled, self._overruled = size, referee.settled, set(referee.overruled)
        self._table = np.random.default_rng(0).standard_normal(_TABLE, np.float32)
        self._delicate = delicate_sigmoids(evaluator.model)
        self.varied: dict[ir.Node, str] = {}

    @property
    def only_quantizers(self) -> bool:
        return all(map(rounds, self.varied))

    def runs(
        self, inputs: Mapping[str, Array], wanted: Sequence[ir.Value]
    ) -> Iterator[dict[str, Any]]:
        for number in range(_MOST_RUNS):
            with contextlib.suppress(EvaluationError):
                yield self._run(inputs, wanted, number)

    def _run(
        self, inputs: Mapping[str, Array], wanted: Sequence[ir.Value], number: int
    ) -> dict[str, Any]:
        doubter = Doubter(self._evaluator, self._tolerances)

        def observe(node: ir.Node, given: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
            if self._by_ranges and number == 0 and rounds(node):
                self.varied[node] = "a tensor that has only a range need not be rounded"
                found = unrounded(node, given)
                return [np.asarray(found.steps + found.zero.astype(found.steps.dtype))]
            doubt = doubter(node, given, results)
            if node in self._settled:
                return self._settled[node]
            if doubt and node not in self._overruled:
                self.varied[node] = doubt.reason
                # Each tie falls one way in a run, and the other way in the next.
                key, way = f"{node.name} {number // 2}", (-1) ** number
                results = doubt.other(lambda shape: way * np.sign(self._draw(key, shape)))
            if op_of(node) in MOVES or node.op_type == "Constant":
                return results
            floor = 0.25 * (op_of(node) in _APPROXIMATED and node not in self._delicate)
            return [self._shake(x, f"{node.name}/{number}", floor) for x in results]

        with np.errstate(all="ignore"):
            shaken = {name: self._shake(x, f"{name}:{number}") for name, x in inputs.items()}
        return self._evaluator.run(shaken, wanted, observe)

    def _draw(self, key: str, shape: tuple[int, ...]) -> Array:
        return np.resize(np.roll(self._table, zlib.crc32(key.encode()) % _TABLE), shape)

    def _shake(self, x: Any, key: str, floor: float = 0) -> Any:
        if not is_float(x):
            return x
        x = widen(x)
        sizes = np.abs(x)
        shaken = x + self._size * self._draw(key, x.shape) * (sizes + floor)
        # Every backend gets counts and sizes exactly, and a mask's number would overflow.
        exact = ((x == np.rint(x)) & (sizes < _WHOLE_ANYWAY)) | (sizes > _MASK_SIZE)
        return np.where(exact, x, shaken)


class Spread:
    """What other right runs made of one tensor. `reshaped` counts those with another shape."""

    def __init__(self, expected: Array) -> None:
        self._expected = expected
        self._widest = np.zeros(expected.shape)
        self.drifts: list[Drift] = []
        self.runs = self.reshaped = self.most_changed = 0

    def add(self, other: Array) -> None:
        self.runs += 1
        if other.shape != self._expected.shape:
            self.reshaped += 1
            return
        self.most_changed = max(self.most_changed, int(np.count_nonzero(other != self._expected)))
        if other.dtype == object:
            return
        with np.errstate(all="ignore"):
            wide, other = self._expected.astype(FP64), other.astype(FP64)
            same = (other == wide) | (np.isnan(other) & np.isnan(wide))
            gap = np.nan_to_num(np.abs(other - wide), nan=np.inf, posinf=np.inf)
        self._widest = np.maximum(self._widest, np.where(same, 0, gap))
        self.drifts.append(Drift.between(wide, other))

    def slack(self, actual: Array) -> Array:
        """For each element. A few runs can all land close by chance, but not for most elements."""
        finite = self._widest[np.isfinite(self._widest)]
        usual = np.median(finite) if finite.size and is_float(self._expected) else 0
        room = np.asarray(SAFETY * np.maximum(self._widest, usual))
        if is_float(actual) and actual.shape == room.shape and np.isinf(actual).any():
            # A huge element with no right digit sits next to a pole, which a backend may hit.
            sizes = np.nan_to_num(np.abs(self._expected))
            at_pole = (room > sizes) & (sizes > _HUGE * np.median(sizes)) & np.isinf(actual)
            room = np.where(at_pole, np.inf, room)
        return room


def typical_scales(
    evaluator: Evaluator,
    inputs: Mapping[str, Array],
    wanted: Sequence[ir.Value],
    expected: Mapping[str, Any],
) -> dict[str, float]:
    """The scale of each small result when the inputs' signs are drawn anew and integers shuffled.

    A single logit can be near zero by chance, and its error then follows from its usual size.
    Floats stay in their places, as the columns of a table have units of their own.
    """
    small = [v for v in wanted if is_float(x := expected[name_of(v)]) and x.size < FEW_ELEMENTS]
    rng = np.random.default_rng(0)

    def redraw(x: Array) -> Array:
        if is_float(x):
            return np.where(rng.random(x.shape) < 0.5, x, -x)
        return rng.permutation(x.reshape(-1)).reshape(x.shape)

    seen: dict[str, list[Array]] = {}
    for _ in range(_SHUFFLES if small else 0):
        with contextlib.suppress(EvaluationError):
            results = evaluator.run({name: redraw(x) for name, x in inputs.items()}, small)
            for name, result in results.items():
                seen.setdefault(name, []).append(result.reshape(-1))
    return {name: scale_of(np.concatenate(results)) for name, results in seen.items()}
