"""Divides the samples' rows into those that calibrate and those that judge the result."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from engines.errors import BadOptions
from engines.inputs.rows import Piece, pieces
from engines.inputs.samples import Samples
from engines.records.signature import Signature
from engines.reference.floats import is_float
from engines.text import quote

_HOLD_EVERY = 4
_ODD = 30
_MOST_ROWS, _MOST_READ = 4096, 65_536  # More would cost time, and change no range.


class Rows:
    """Each runs alone, and its contents decide its side: files and their order change nothing.

    Where the batch is fixed or rows are not independent, a whole run stays together.

    Attributes:
        calibrating, unseen: The keys of the rows on each side. A lone row is on both.
    """

    def __init__(self, samples: Samples, signature: Signature, independent: Sequence[str]) -> None:
        self._samples, self._signature, self._independent = samples, signature, independent
        self._sizes: dict[bytes, int] = {}
        self._peaks: dict[str, list[tuple[float, str]]] = defaultdict(list)
        for file, piece in islice(self._pieces(), _MOST_READ):
            self._sizes[_key(piece)] = piece.rows
            for name, array in piece.inputs.items():
                if is_float(array) and (peak := np.abs(array[np.isfinite(array)]).max(initial=0)):
                    self._peaks[name].append((float(peak), file))
        if not (keys := sorted(self._sizes)[:_MOST_ROWS]):
            raise BadOptions("precision=int8 calibrates on the samples, but they have no rows.")
        self.unseen = keys[::_HOLD_EVERY]
        self.calibrating = [key for index, key in enumerate(keys) if index % _HOLD_EVERY] or keys

    def count(self, keys: Sequence[bytes] | None = None) -> int:
        """How many different rows there are, in these runs or in all."""
        return sum(self._sizes[key] for key in keys or self._sizes)

    def odd_one(self) -> str | None:
        """A sentence about a row that is far louder than the others, as one left unscaled is."""
        for name, peaks in self._peaks.items():
            (usual, _), (peak, file) = sorted(peaks)[len(peaks) * 3 // 4], max(peaks)
            if peak > _ODD * usual and "mask" not in name.lower():
                return (
                    f"In the sample {quote(file)}, {quote(name)} reaches {peak:.3g}, where most "
                    f"rows stay within {usual:.3g}. That widens the ranges for all."
                )
        return None

    def read(self, keys: Sequence[bytes]) -> Iterator[tuple[str, Piece]]:
        """Each of these rows once, with the name of its file."""
        left = set(keys)
        for file, piece in self._pieces():
            if (key := _key(piece)) in left:
                left.remove(key)
                yield file, piece
            if not left:
                return

    def as_verified(self) -> Iterator[Piece]:
        """All rows, repeated ones too, in the runs that verification measures."""
        signatures = [self._signature]
        return chain.from_iterable(pieces(x, signatures, self._independent) for x in self._samples)

    def _pieces(self) -> Iterator[tuple[str, Piece]]:
        for file, sample in self._samples.named():
            for piece in pieces(sample, [self._signature], self._independent, most_rows=1):
                if piece.rows:
                    yield file, piece


def _key(piece: Piece) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(piece.inputs.items()):
        digest.update(f"{name}{array.shape}".encode())
        digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return digest.digest()[:16]
