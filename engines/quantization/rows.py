"""Divides the samples' rows into those that calibrate and those that judge the result."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain

from engines.errors import BadOptions
from engines.inputs.rows import Piece, pieces
from engines.inputs.samples import Samples
from engines.records.signature import Signature

_HOLD_EVERY = 4
_MOST_ROWS = 4096  # More would cost time, and change no range.


class Rows:
    """Each runs alone, and its contents decide its side: files and their order change nothing.

    Where the batch is fixed or rows are not independent, a whole run counts as a row.

    Attributes:
        calibrating, unseen: The keys of the rows on each side. A lone row is on both.
    """

    def __init__(self, samples: Samples, signature: Signature, independent: Sequence[str]) -> None:
        self._samples, self._signature, self._independent = samples, signature, independent
        keys = sorted({_key(piece) for _, piece in self._pieces()})[:_MOST_ROWS]
        if not keys:
            raise BadOptions("precision=int8 calibrates on the samples, but they have no rows.")
        self.unseen = keys[::_HOLD_EVERY]
        self.calibrating = [key for index, key in enumerate(keys) if index % _HOLD_EVERY] or keys
        self.count = len(keys)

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
