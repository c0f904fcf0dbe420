"""Noise evens out over a tensor, so a fault that hides in each element shows in their sums."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engines.comparison.differences import MASKED, scale_of
from engines.datatypes import Array
from engines.reference.floats import FP64

FEW_ELEMENTS = 64
SAFETY = 3
_LEAST_POOLED = 16  # A mean of fewer elements says little more than they do.


@dataclass(frozen=True)
class Drift:
    """How a tensor differs from the expected one as a whole. Each figure is the size of an error.

    Attributes:
        size: The root mean square of the difference.
        offset: Its mean.
        gain: Its part that a factor explains.
        deviation: The expected tensor's own standard deviation.
        shifts: By axis, the root mean square and the largest of the means at each place of it.
    """

    size: float
    offset: float
    gain: float
    deviation: float
    shifts: dict[int, tuple[float, float]]

    @classmethod
    def between(cls, expected: Array, other: Array) -> "Drift":
        wanted, got = expected.astype(FP64), other.astype(FP64)
        kept = np.isfinite(wanted) & np.isfinite(got) & (wanted > MASKED)
        gaps = np.where(kept, got, 0) - np.where(kept, wanted, 0)
        shifts = {}
        for axis, length in enumerate(gaps.shape):
            if 1 < length <= gaps.size / _LEAST_POOLED:
                means = np.abs(gaps.mean(tuple(set(range(gaps.ndim)) - {axis})))
                shifts[axis] = scale_of(means), float(means.max())
        if not kept.any():
            return cls(0, 0, 0, 0, shifts)
        wanted, got, gaps = wanted[kept], got[kept], gaps[kept]
        # Both sides carry noise, so a slope of one on the other would be below 1 for a right one.
        gain, size = abs(got.std() - wanted.std()), np.sqrt(np.square(gaps).mean())
        return cls(float(size), float(abs(gaps.mean())), float(gain), float(wanted.std()), shifts)


def beyond_noise(
    theirs: Drift, ours: Sequence[Drift], elements: int, atol: float, rtol: float
) -> str | None:
    """What a backend's drift has that those of the noisy runs cannot explain, if anything."""
    noise, is_large = max((drift.size for drift in ours), default=0), elements >= FEW_ELEMENTS
    # Where the backend has little noise, that cannot add up to much.
    safety = np.clip(SAFETY * theirs.size / noise, 1, SAFETY) if noise and is_large else SAFETY
    # One that rounds less often than the graph says lacks that much variance.
    unrounded = theirs.size**2 / (2 * theirs.deviation) if theirs.deviation else 0
    stretch = unrounded + (min(atol, rtol * theirs.deviation) if is_large else atol)
    for words, name, allowed, factor in (
        ("has a root mean square error of", "size", atol, 2 if is_large else SAFETY),
        ("is offset by", "offset", atol, safety),
        ("is scaled, for an error of", "gain", stretch, safety),
    ):
        figure, most = getattr(theirs, name), max((getattr(d, name) for d in ours), default=0)
        if figure > allowed + factor * most:
            return f"{words} {figure:.3g}, where rounding gives at most {most:.3g}"
    moved = [drift for drift in ours if drift.size]
    for axis, figures in theirs.shifts.items() if moved else ():
        for index, figure in enumerate(figures):
            others = [drift.shifts[axis][index] for drift in moved]
            # More of the same noise is no shift, so its share of the error has to stand out too.
            shares = [other / drift.size for other, drift in zip(others, moved, strict=True)]
            if figure > atol + _limit(others) and figure > _limit(shares) * theirs.size:
                return (
                    f"is offset along axis {axis} by {figure:.3g}, "
                    f"where rounding gives at most {max(others):.3g}"
                )
    return None


def _limit(figures: Sequence[float]) -> float:
    """Close to the largest where they agree, and `SAFETY` times it where chance rules them."""
    return max(figures) + (SAFETY - 1) * (max(figures) - min(figures))
