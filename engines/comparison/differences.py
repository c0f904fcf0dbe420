"""Compares one tensor with what the reference says it should be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from engines.datatypes import Array
from engines.records.verification import OutputError, Tolerances
from engines.reference.floats import FP64, is_float, limits, widen
from engines.text import format_shape, quote

_BLOCK = 32768
_OUTLIER_FACTOR = 5
# Numbers below this stand for minus infinity in a mask, and say nothing of a tensor's scale.
MASKED = -1e9


@dataclass(frozen=True)
class Comparison:
    """`problem` says what is wrong, if anything. `excused` counts elements that needed slack."""

    error: OutputError
    problem: str | None = None
    excused: int = 0


def scale_of(array: Array) -> float:
    """The root mean square of the ordinary elements."""
    squares, count = 0.0, 0
    with np.errstate(all="ignore"):
        for (block,) in _blocks(array):
            wide = block.astype(FP64)
            if not (wide.min() > MASKED and wide.max() < np.inf):
                wide = wide[(wide > MASKED) & (wide < np.inf)]
            squares, count = squares + float(wide @ wide), count + wide.size
    return math.sqrt(squares / count) if count and math.isfinite(squares) else 0.0


def allowance(expected: Array, tolerances: Tolerances) -> Array:
    """How far each element of a floating-point tensor may be off."""
    sizes = np.abs(widen(expected))
    sizes = np.where(sizes < np.inf, sizes, 0)
    return np.asarray(absolute_tolerance(expected, tolerances) + tolerances.rtol * sizes)


def compare(
    expected: Array,
    actual: Array,
    tolerances: Tolerances,
    *,
    slack: Array | None = None,
) -> Comparison:
    """Floats must be within tolerance, and other types equal. NaN equals NaN.

    `slack` takes the place of the tolerance for each element where it is larger.
    """
    if expected.shape != actual.shape:
        shapes = format_shape(actual.shape), format_shape(expected.shape)
        return _unlike("has shape {}, but the reference has {}".format(*shapes))
    if object in (expected.dtype, actual.dtype):
        return _compare_text(expected, actual)
    floats = is_float(expected)
    rtol, atol = (tolerances.rtol, absolute_tolerance(expected, tolerances)) if floats else (0, 0)
    tally = _Tally(rtol, atol, scale_of(expected))
    slack = np.broadcast_to(0.0 if slack is None else slack, expected.shape)
    with np.errstate(all="ignore"):
        for blocks in _blocks(expected, actual, slack):
            tally.add(*blocks)
    problem = None
    if tally.far or tally.wrong > tolerances.outliers * expected.size:
        got, wanted = tally.example
        problem = (
            f"has {tally.wrong:,} of {expected.size:,} elements out of tolerance, such as "
            f"{got:.7g} where the reference has {wanted:.7g}"
        )
    error = OutputError(
        max_abs_error=_finite(tally.max_abs),
        max_rel_error=_finite(tally.max_rel),
        cosine=tally.cosine,
        passed=problem is None,
    )
    return Comparison(error, problem, tally.excused)


def worst(errors: list[OutputError]) -> OutputError:
    """The worst figures of one tensor over several runs."""

    def largest(figures: list[float | None]) -> float | None:
        return None if None in figures else max(figure or 0.0 for figure in figures)

    return OutputError(
        max_abs_error=largest([error.max_abs_error for error in errors]),
        max_rel_error=largest([error.max_rel_error for error in errors]),
        cosine=min((error.cosine for error in errors if error.cosine is not None), default=None),
        passed=all(error.passed for error in errors),
    )


class _Tally:
    """Adds up errors a block at a time, so that a huge output needs no huge temporaries."""

    def __init__(self, rtol: float, atol: float, scale: float) -> None:
        self._rtol, self._atol, self._scale = rtol, atol, max(scale, 1e-300)
        self._products = np.zeros(3)  # expected . actual, and each with itself
        self.max_abs = self.max_rel = 0.0
        self.wrong = self.far = self.excused = 0
        self.example: tuple[float, float] = (0, 0)

    def add(self, expected: Array, actual: Array, slack: Array) -> None:
        wanted, got = expected.astype(FP64), actual.astype(FP64)
        gap, size = np.abs(got - wanted), np.abs(wanted)
        if not is_float(expected):  # FP64 may not tell two large integers apart.
            gap = np.maximum(gap, expected != actual)
        ordinary = np.isfinite(gap) & (wanted > MASKED)
        if not ordinary.all():
            same = (wanted == got) | (np.isnan(wanted) & np.isnan(got))
            gap = np.where(np.isfinite(gap), gap, np.where(same, 0, np.inf))
            size = np.nan_to_num(size, posinf=0)
            wanted, got = wanted[ordinary], got[ordinary]
        self._products += wanted @ got, wanted @ wanted, got @ got
        self.max_abs = max(self.max_abs, float(gap.max()))
        self.max_rel = max(self.max_rel, float((gap / np.maximum(size, self._scale)).max()))
        allowed = self._atol + self._rtol * size
        if beyond := int(np.count_nonzero(gap > allowed)):
            (places,) = np.nonzero(gap > np.maximum(allowed, slack))
            if places.size and not self.wrong:
                place = places[gap[places].argmax()]
                self.example = float(actual[place]), float(expected[place])
            self.wrong += places.size
            self.far += int(
                np.count_nonzero(gap > np.maximum(_OUTLIER_FACTOR * allowed, 2 * slack))
            )
            self.excused += beyond - places.size

    @property
    def cosine(self) -> float | None:
        across, wanted, got = self._products.tolist()
        cosine = _finite(across / math.sqrt(wanted) / math.sqrt(got)) if wanted and got else None
        return cosine and max(-1.0, min(1.0, cosine))


def absolute_tolerance(expected: Array, tolerances: Tolerances) -> float:
    if not tolerances.atol_scaled:
        return tolerances.atol
    # Hardware may flush FP32's subnormals to zero, and FP16's are coarse.
    floor = max(1e-37, float(limits(expected.dtype).smallest_subnormal))
    return max(tolerances.atol * scale_of(expected), floor)


def _blocks(*arrays: Array) -> Iterator[list[Array]]:
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, _BLOCK):
        yield [array[start : start + _BLOCK] for array in flat]


def _compare_text(expected: Array, actual: Array) -> Comparison:
    for wanted, got in zip(expected.flat, actual.flat, strict=True):
        if wanted != got:
            return _unlike(f"has {quote(got)} where the reference has {quote(wanted)}")
    return Comparison(OutputError(max_abs_error=0, max_rel_error=0))


def _unlike(problem: str) -> Comparison:
    return Comparison(OutputError(max_abs_error=None, max_rel_error=None, passed=False), problem)


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
