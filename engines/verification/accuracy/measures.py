"""How well two answers agree. A tally keeps only sums, so any number of rows can pass through."""

import math
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from engines.datatypes import Array
from engines.inputs.rows import Piece
from engines.records.accuracy import TOP_1, Accuracy, OutputAccuracy
from engines.reference.floats import is_float
from engines.verification.accuracy.kinds import Kind

_CHUNK = 1 << 20  # Elements that are widened to FP64 at once.
_MOST_PAIRS = 1 << 22  # Longer lists are compared in their order.
_FEWEST_ROWS = 8  # With fewer, a column can be near zero by chance.
_Likeness = Callable[[Array, Array], Array]


class Tally:
    """A version's outputs beside those that it is measured against."""

    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        self._outputs = [
            (name, _OutputTally(each))
            for name, kind in kinds.items()
            for each in (kind, *kind.rivals)
        ]
        self.rows = 0

    def add(self, piece: Piece, base: Mapping[str, Array], new: Mapping[str, Array]) -> None:
        self.rows += piece.rows
        for name, tally in self._outputs:
            expected, actual = piece.trim(base[name]), piece.trim(new[name])
            if (mask := piece.inputs.get(tally.kind.mask or "")) is not None:
                tokens = piece.trim(mask) != 0
                if expected.shape[:2] == actual.shape[:2] == tokens.shape:
                    expected, actual = expected[tokens], actual[tokens]
            with np.errstate(all="ignore"):
                tally.add(expected, actual)

    def record(
        self,
        against: Literal["float", "live"],
        inputs: Literal["sample", "generated"],
        backend: str,
    ) -> Accuracy | None:
        """None if no output had an element."""
        outputs: dict[str, OutputAccuracy] = {}
        for name, found in ((name, each.record()) for name, each in self._outputs if each.items):
            outputs[name] = min(outputs.get(name, found), found, key=lambda each: each.agreement)
        if not outputs:
            return None
        worst = min(outputs.values(), key=lambda each: each.agreement)
        return Accuracy(
            against=against,
            rows=self.rows,
            measure=worst.measure,
            agreement=worst.agreement,
            outputs=outputs,
            inputs=inputs,
            backend=backend,
        )


class _OutputTally:
    """An item is what gets one score: a label, a vector, a box, an element or a row."""

    def __init__(self, kind: Kind) -> None:
        self.kind, self.items, self._score = kind, 0, 0.0
        self._measure = kind.measure
        self._distance = _Distance()
        self._columns: dict[int, Array] = {}  # By width, the squares of the values and the errors.

    def add(self, expected: Array, actual: Array) -> None:
        expected, actual = np.atleast_1d(expected), np.atleast_1d(actual)
        kind = self.kind
        if kind.is_unordered and self._add_unordered(expected, actual):
            return
        if expected.ndim != actual.ndim:
            self.items += max(len(expected), len(actual))
            return
        # What only one side has counts as wrong.
        common = tuple(slice(min(pair)) for pair in zip(expected.shape, actual.shape, strict=True))
        whole, expected, actual = max(expected.size, actual.size), expected[common], actual[common]
        if not expected.size:
            self.items += whole
            return
        if is_float(expected):
            self._distance.add(expected, actual)
        if kind.has_units and expected.ndim == 2:
            wide, width = expected.astype(np.float64), expected.shape[1]
            squares = np.square(np.nan_to_num([wide, actual - wide], posinf=0, neginf=0)).sum(1)
            self._columns[width] = self._columns.get(width, 0) + squares
        scores = self._scores(expected, actual)
        self._score += float(scores.sum())
        self.items += math.ceil(scores.size * whole / expected.size)

    def record(self) -> OutputAccuracy:
        measure, share, distance = self._measure, self._score / self.items, self._distance
        if measure == "closeness":
            share *= min(distance.closeness, self._by_column())
        return OutputAccuracy(
            measure=measure,
            agreement=min(max(share, 0.0), 1.0),
            closeness=distance.closeness if distance.count else None,
            max_abs_error=distance.largest if distance.count else None,
        )

    def _by_column(self) -> float:
        if not self._columns or self.items < _FEWEST_ROWS:
            return 1.0
        size, error = np.concatenate([*self._columns.values()], axis=1)
        with np.errstate(all="ignore"):
            return 1 - float(np.nan_to_num(np.sqrt(error / size)).clip(0, 1).mean())

    def _scores(self, expected: Array, actual: Array) -> Array:
        measure, axis = self.kind.measure, self.kind.axis
        if not is_float(expected):
            return np.asarray(expected == actual)
        axis = axis if -expected.ndim <= axis < expected.ndim else -1
        if self.kind.mask and axis == 2:  # The first two axes have become one.
            axis = -1
        size = expected.shape[axis]
        if measure in ("closeness", "matched") or size < 2 or (measure == "iou" and size != 4):
            self._measure = "closeness"
            return np.asarray(~_spoilt(expected, actual).reshape(len(expected), -1).any(1))
        likeness = {TOP_1: _same_top, "cosine": _cosine}.get(measure) or _overlap_for(expected)
        first, second = (np.moveaxis(x, axis, -1).reshape(-1, size) for x in (expected, actual))
        step, scores = max(1, _CHUNK // size), []
        for start in range(0, len(first), step):
            a, b = (x[start : start + step].astype(np.float64) for x in (first, second))
            scores.append(np.where(_spoilt(a, b).any(1), 0, likeness(_finite(a), _finite(b))))
        return np.concatenate(scores)

    def _add_unordered(self, expected: Array, actual: Array) -> bool:
        """Score each entry of either side by the one that is most like it on the other."""
        if min(expected.ndim, actual.ndim) < 2 or expected.shape[-1] != actual.shape[-1]:
            return False
        pairs = expected.shape[-2] * actual.shape[-2]
        if expected.shape[:-2] != actual.shape[:-2] or not 0 < pairs <= _MOST_PAIRS:
            return False
        likeness = _overlap_for(expected) if self.kind.measure == "iou" else _same_entry
        for index in np.ndindex(expected.shape[:-2]):
            a, b = expected[index], actual[index]
            if is_float(a):
                a, b = a.astype(np.float64), b.astype(np.float64)
            table = np.nan_to_num(likeness(a[:, None], b[None]))
            self._score += float(table.max(0).sum() + table.max(1).sum())
            self.items += len(a) + len(b)
        return True


class _Distance:
    """Sums over the elements that are finite on both sides."""

    def __init__(self) -> None:
        self.count, self.largest = 0, 0.0
        self._sums = np.zeros(2)

    def add(self, expected: Array, actual: Array) -> None:
        expected, actual = expected.reshape(-1), actual.reshape(-1)
        for start in range(0, len(expected), _CHUNK):
            a, b = (x[start : start + _CHUNK].astype(np.float64) for x in (expected, actual))
            if not (finite := np.isfinite(a - b)).all():
                a, b = a[finite], b[finite]
            error = b - a
            self.count += len(a)
            self.largest = max(self.largest, float(np.abs(error).max(initial=0)))
            self._sums += np.array([a @ a, error @ error])

    @property
    def closeness(self) -> float:
        """1 less the error's length as a share of the expected values' length."""
        size, error = map(float, self._sums)
        if not error:
            return 1.0
        return 1 - math.sqrt(error / size) if error < size else 0.0


def _spoilt(expected: Array, actual: Array) -> Array:
    """Where either side is NaN or infinite, and the other is not the same."""
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    return np.asarray(~same & ~(np.isfinite(expected) & np.isfinite(actual)))


def _finite(vectors: Array) -> Array:
    return np.nan_to_num(vectors, copy=False, posinf=1e100, neginf=-1e100)


def _same_top(expected: Array, actual: Array) -> Array:
    return np.asarray(expected.argmax(-1) == actual.argmax(-1))


def _cosine(expected: Array, actual: Array) -> Array:
    lengths = np.linalg.norm(expected, axis=-1) * np.linalg.norm(actual, axis=-1)
    cosines = np.nan_to_num((expected * actual).sum(-1) / lengths)
    return np.where((expected == actual).all(-1), 1, cosines.clip(0, 1))


def _overlap_for(boxes: Array) -> _Likeness:
    """Boxes are two corners if all of these can be, and otherwise a centre and a size."""
    has_corners = not (boxes[..., 2:] < boxes[..., :2]).any()

    def corners(each: Array) -> tuple[Array, Array]:
        first, second = each[..., :2], each[..., 2:]
        return (first, second) if has_corners else (first - second / 2, first + second / 2)

    def overlap(expected: Array, actual: Array) -> Array:
        (low, high), (other_low, other_high) = corners(expected), corners(actual)
        shared = (np.minimum(high, other_high) - np.maximum(low, other_low)).clip(0).prod(-1)
        both = (high - low).clip(0).prod(-1) + (other_high - other_low).clip(0).prod(-1)
        return np.where((expected == actual).all(-1), 1, np.nan_to_num(shared / (both - shared)))

    return overlap


def _same_entry(expected: Array, actual: Array) -> Array:
    """Whether each field is within 2% of its largest value. Whole numbers must be equal."""
    if not is_float(expected):
        return np.asarray((expected == actual).all(-1))
    is_whole = (expected == np.round(expected)).all((0, 1))
    slack = np.where(is_whole, 0, 0.02 * np.abs(expected).max((0, 1)))
    return np.asarray((np.abs(expected - actual) <= slack).all(-1))
