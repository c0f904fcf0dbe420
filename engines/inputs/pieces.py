"""Cuts the user's samples into runs of a few rows."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import name_of
from engines.inputs.cases import SAMPLE
from engines.records.report import Profile
from engines.records.signature import misfit, shapes_of

_Sample = Mapping[str, Array]
_Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Piece:
    """Some rows of the sample `whole`, or all of it. `work` is the cost of running the piece."""

    name: str
    inputs: dict[str, Array]
    whole: _Sample
    work: float
    is_whole: bool


def in_range(inputs: _Sample, profiles: Sequence[Profile]) -> bool:
    return not all(misfit(profile, shapes_of(inputs)) for profile in profiles or [{}])


def cut_samples(
    samples: Sequence[_Sample],
    graph: ir.Graph,
    profiles: Sequence[Profile],
    work: Callable[[_Shapes], float],
    limit: float,
) -> Iterator[Piece]:
    """Pieces that take at most `limit`, if they can. Each sample has a turn before any has two."""

    @functools.cache
    def cost(*shapes: tuple[str, tuple[int, ...]]) -> float:
        return work(dict(shapes))

    def pieces(number: int, sample: _Sample) -> Iterator[Piece]:
        title = f"sample {number}" if len(samples) > 1 else SAMPLE
        names = _with_rows(sample, graph)
        rows = len(sample[names[0]]) if names else 1

        def piece(start: int, count: int) -> Piece:
            inputs = {**sample, **{name: sample[name][start : start + count] for name in names}}
            span = f"row {start}" if count == 1 else f"rows {start} to {start + count - 1}"
            name = title if count == rows else f"{span} of {title}"
            price = cost(*((name, x.shape) for name, x in inputs.items()))
            return Piece(name, inputs, sample, price, count == rows)

        ranges = [profile[name] for profile in profiles for name in names if name in profile]
        fewest = max(1, min((each.min[0] for each in ranges), default=1))
        count = min(rows, max([each.max[0] for each in ranges] or [rows]))
        while count > fewest and piece(0, count).work > limit:
            count = max(fewest, count // 2)
        for start in range(0, max(rows, 1), max(count, 1)):
            yield piece(min(start, rows - count), count)

    turns = itertools.zip_longest(*(pieces(n, sample) for n, sample in enumerate(samples, 1)))
    return (piece for turn in turns for piece in turn if piece)


def _with_rows(sample: _Sample, graph: ir.Graph) -> list[str]:
    """The inputs whose first axis is not fixed at its size, if they all have as many rows."""
    names = [
        name
        for value in graph.inputs
        if (x := sample[name := name_of(value)]).ndim
        if not value.shape or value.shape[0] != len(x)
    ]
    return names if len({len(sample[name]) for name in names}) == 1 else []
