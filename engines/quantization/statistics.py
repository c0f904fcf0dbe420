"""What calibration keeps of a tensor. A row adds one number to it, at most.

ONNX Runtime's calibrators would not serve: they know nothing of channels, and those with
histograms hold the tensors of many rows at once.
"""

from collections.abc import Iterable

import numpy as np

from engines.datatypes import Array
from engines.quantization.layers import LARGEST_STEP

# A magnitude's bin is its exponent and its first bits: 64 bins to each doubling, at any scale.
_DROPPED_BITS = 17
_BINS = 1 << (31 - _DROPPED_BITS)
_EDGES = (np.arange(0x7F800000 >> _DROPPED_BITS, dtype=np.uint32) << _DROPPED_BITS).view(np.float32)
_CANDIDATES = 7 * 64  # Down to a 128th of the largest magnitude.
# Rounding errors cancel in a sum. Clipping takes from the largest values, always in one direction.
_CLIPPING_WEIGHT = 10.0
# Each magnitude is spread over this share of the bins between the usual peak and the highest.
_BLUR, _WIDEST_BLUR = 0.2, 48


class Channels:
    """The extremes and the moments of each channel. Its axis is that of the layers that read it."""

    lows: Array  # Of the two rows that go furthest, the furthest first.
    highs: Array
    sums: Array  # Of the values, and of their squares.

    def __init__(self, axis: int) -> None:
        self.axis, self.count = axis, 0

    def add(self, tensor: Array) -> None:
        if not tensor.size:
            return
        rows = by_channel(tensor, self.axis)
        with np.errstate(all="ignore"):
            lows, highs = rows.min((0, 2)), rows.max((0, 2))
            sums = np.array([rows.sum((0, 2)), np.einsum("ncx,ncx->c", rows, rows)], np.float64)
        if not self.count:
            self.lows, self.highs, self.sums = lows[None], highs[None], sums
        else:
            self.lows = np.sort(np.vstack([self.lows, lows]), 0)[:2]
            self.highs = np.sort(np.vstack([self.highs, highs]), 0)[::-1][:2]
            self.sums += sums
        self.count += rows.size // len(lows)

    @property
    def is_usable(self) -> bool:
        return bool(self.count and np.isfinite(self.sums).all())

    @property
    def means(self) -> Array:
        return np.asarray(self.sums[0] / self.count)

    @property
    def variances(self) -> Array:
        return np.asarray(self.sums[1] / self.count - self.means**2).clip(0)

    def peaks(self, offsets: Array | float = 0) -> Array:
        """The largest magnitudes, and then those without the row that has them."""
        return np.maximum(self.highs - offsets, offsets - self.lows).astype(np.float64).clip(0)

    def scale(self, factors: Array) -> None:
        self.lows, self.highs = self.lows * factors, self.highs * factors
        self.sums = self.sums * [factors, factors**2]


def by_channel(tensor: Array, axis: int) -> Array:
    """As [before, channels, after]."""
    if axis == -1:
        return tensor.reshape(-1, tensor.shape[-1], 1)
    return tensor.reshape(len(tensor), tensor.shape[1], -1)


class Histogram:
    """How often each magnitude occurs."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)
        self._peaks: list[int] = []  # The highest bin of each row.

    def add(self, tensors: Iterable[Array]) -> None:
        """What one row gave."""
        counts = np.zeros(_BINS, np.int64)
        for tensor in tensors:
            bins = np.abs(tensor).reshape(-1).view(np.uint32) >> _DROPPED_BITS
            counts += np.bincount(bins.astype(np.intp), minlength=_BINS)
        self._counts += counts
        self._peaks += np.flatnonzero(counts[1:])[-1:].tolist()

    @property
    def is_finite(self) -> bool:
        return not self._counts[len(_EDGES) - 1 :].any()

    def best_range(self) -> float:
        """The range whose rounding and clipping together have the least squared error."""
        counts = self._expected()
        if not (used := np.flatnonzero(counts)).size:
            return 0
        ranges = _EDGES[max(1, used[-1] - _CANDIDATES) : used[-1] + 2].astype(np.float64)[:, None]
        values = (_EDGES[used].astype(np.float64) + _EDGES[used + 1]) / 2
        rounding = np.minimum(values**2, (ranges / LARGEST_STEP) ** 2 / 12)
        errors = rounding + _CLIPPING_WEIGHT * np.maximum(values - ranges, 0) ** 2
        return float(ranges[np.argmin(errors @ counts[used]), 0])

    def _expected(self) -> Array:
        """The counts of inputs to come: where the rows' peaks differ, some will go beyond all."""
        counts = self._counts[: len(_EDGES) - 1].astype(np.float64)
        counts[0] = 0  # Zeros are exact.
        if len(self._peaks) < 2:
            return counts
        low, high = np.percentile(self._peaks, [50, 100])
        width = min(_BLUR * (high - low), _WIDEST_BLUR)
        if width < 1:
            return counts
        offsets = np.arange(-3 * int(width), 3 * int(width) + 1)
        return np.convolve(counts, np.exp(-((offsets / width) ** 2) / 2), "same")
