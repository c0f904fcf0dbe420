"""Cuts a sample of any number of rows into pieces that a model takes in one run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from engines.datatypes import Array
from engines.records.report import Port, Profile
from engines.records.signature import Signature, misfit, shapes_of

_MOST_ROWS = 32
_MOST_ELEMENTS = 1 << 20  # In the inputs of one piece, unless one row has more.
_PER_INDEX = 1 << 10  # A token's id becomes a vector, or even a score for each word.


@dataclass(frozen=True)
class Piece:
    inputs: dict[str, Array]
    rows: int
    padded_to: int | None = None  # If rows were repeated to fill a batch.

    def trim(self, output: Array) -> Array:
        """Without what belongs to the repeated rows."""
        return output[: self.rows] if output.shape[:1] == (self.padded_to,) else output


def pieces(
    sample: Mapping[str, Array],
    signatures: Sequence[Signature],
    independent: Sequence[str] = (),
    most_rows: int = _MOST_ROWS,
) -> Iterator[Piece]:
    """Pieces for all of these models at once, as far as the number of rows can see to that.

    `independent` are the inputs whose rows are proved so. Without a proof, axis 0 may be no batch,
    so the sample stays whole if it is within the ranges.
    """
    ports = [port for each in signatures for port in each.inputs if port.name in sample]
    names = _row_inputs(sample, ports, independent)
    if not names or not (count := len(sample[names[0]])):
        leading = (len(sample[p.name]) for p in ports if sample[p.name].ndim and not p.optional)
        yield Piece(dict(sample), next(leading, 1))
        return
    ranges = [_row_range(each, sample, names) for each in signatures]
    least, most = max(low for low, _ in ranges), min(high for _, high in ranges)
    if least > most or (not independent and least <= count <= most):
        yield Piece(dict(sample), count)
        return
    weight = sum(_weight(sample[name]) for name in names) // count
    step = max(least, min(most, most_rows, _MOST_ELEMENTS // max(weight, 1)))
    for start in range(0, count, step):
        rows = min(step, count - start)
        chosen = slice(start, start + rows) if rows >= least else start + np.arange(least) % rows
        inputs = {**sample, **{name: sample[name][chosen] for name in names}}
        yield Piece(inputs, rows, least if rows < least else None)


def _row_inputs(
    sample: Mapping[str, Array], ports: Sequence[Port], independent: Sequence[str]
) -> list[str]:
    """The inputs to cut along axis 0. Each piece gets the whole of the others."""
    ports = [port for port in ports if sample[port.name].ndim]
    sizes = {port.name: len(sample[port.name]) for port in ports}
    if misfits := [p.name for p in ports if _fixed_rows(p) not in (None, sizes[p.name])]:
        fitting = {port.name for port in ports if _fixed_rows(port) == sizes[port.name]}
        count = sizes[misfits[0]]
        return [n for n, size in sizes.items() if size == count and n not in fitting - {*misfits}]
    if independent:
        names = [name for name in independent if name in sizes]
    else:
        names = list(dict.fromkeys(port.name for port in ports if not port.optional))
        leading = {port.shape[0] for port in ports if port.shape and isinstance(port.shape[0], str)}
        if any(leading.intersection((port.shape or ())[1:]) for port in ports):
            return []
    return names if len({sizes[name] for name in names}) == 1 else []


def _fixed_rows(port: Port) -> int | None:
    return port.shape[0] if port.shape and isinstance(port.shape[0], int) else None


def _row_range(
    signature: Signature, sample: Mapping[str, Array], names: Sequence[str]
) -> tuple[int, int]:
    ports = [port for port in signature.inputs if port.name in names]
    if fixed := next(filter(None, map(_fixed_rows, ports)), None):
        return fixed, fixed

    def rank(profile: Profile) -> tuple[bool, int, int]:
        ranges = {name: profile[name] for name in names if name in profile and profile[name].min}
        but_rows = {name: range(1, len(each.min)) for name, each in ranges.items()}
        fits = not misfit(ranges, shapes_of(sample), axes=but_rows)
        most = min((each.max[0] for each in ranges.values()), default=_MOST_ROWS)
        return fits, most, max([1, *(each.min[0] for each in ranges.values())])

    _, most, least = max(map(rank, signature.profiles or [{}]))
    return least, most


def _weight(array: Array) -> int:
    is_index = array.dtype.kind in "iu" and array.itemsize >= 4
    return array.size * (_PER_INDEX if is_index else 1)
