"""Operators that join, split or repeat tensors."""

from collections.abc import Sequence

import numpy as np

from engines.datatypes import Array
from engines.rules.constraints import Relation
from engines.rules.dims import Dim, ceil_divide
from engines.rules.operators.broadcasting import broadcasts
from engines.rules.operators.common import counted, divided, same_but, sized_by
from engines.rules.proxies import BadAttribute, Conflict, Proxy, total
from engines.rules.registry import rule
from engines.rules.solver import Solver
from engines.rules.values import as_dims, as_integers


@rule("Concat")
def concat(s: Solver, inputs: list[Proxy], out: Proxy, *, axis: int = 1) -> None:
    s.equals_all([x.rank for x in (*inputs, out)])

    @s.given(out.rank)
    def _(rank: int) -> None:
        s.equals_all([x.rank for x in (*inputs, out)])
        joined = inputs[0].shape.index(axis)
        for other in range(rank):
            if other != joined:
                sizes = [x.shape[other] for x in (*inputs, out)]
                s.equals_all(sizes, "axes that are not joined must match")
        s.equals(out.shape[joined], total([x.shape[joined] for x in inputs]))
        if joined == rank - 1 and all(x.shape[joined].known == 1 for x in inputs):
            out.columns = [x.largest for x in inputs]
        s.fold(out, lambda *arrays: np.concatenate(arrays, joined), *inputs)


@rule("Split")
def split_by_attribute(
    s: Solver,
    x: Proxy,
    sizes: Proxy | None,
    outs: list[Proxy],
    *,
    axis: int = 0,
    split: Sequence[int] = (),
) -> None:
    _split(s, x, Proxy.holding("split", split) if split else sizes, outs, axis, uneven=False)


@rule("Split", since=18)
def split(
    s: Solver,
    x: Proxy,
    sizes: Proxy | None,
    outs: list[Proxy],
    *,
    axis: int = 0,
    num_outputs: int | None = None,
) -> None:
    if num_outputs is not None:
        if sizes is not None:
            raise BadAttribute("expected either the input split or num_outputs, but got both")
        counted("outputs", outs, num_outputs)
    _split(s, x, sizes, outs, axis, uneven=num_outputs is not None)


def _split(
    s: Solver, x: Proxy, sizes: Proxy | None, outs: list[Proxy], axis: int, uneven: bool
) -> None:
    for out in outs:
        same_but(s, out, x, {axis: None})

    @s.given(x.rank, *(out.rank for out in outs))
    def _(*_ranks: int) -> None:
        whole, parts = x.shape[axis], [out.shape[axis] for out in outs]

        def evenly() -> None:
            s.equals_all([divided(s, whole, len(outs), "the parts must be equal"), *parts])

        def as_listed(value: Array) -> None:
            if not value.size:
                evenly()
                return
            counted("sizes, one for each output", as_dims(value), len(outs), sizes)
            for part, size in zip(parts, as_dims(value), strict=True):
                s.equals(part, size)

        if sizes is not None:
            s.given(sizes.value)(as_listed)
        elif uneven:
            for part in parts[:-1]:
                s.derive(part, lambda size: ceil_divide(size, len(outs)), whole)
        else:
            evenly()
        s.equals(total(parts), whole, "the parts must add up to the axis")

    @s.given(x.value, *(out.shape for out in outs))
    def _(value: Array, *shapes: tuple[Dim, ...]) -> None:
        ends = np.cumsum(as_integers(np.array([shape[axis] for shape in shapes])))
        for out, piece in zip(outs, np.split(value, ends[:-1], axis), strict=True):
            s.fold(out, piece.copy)


@rule("Expand")
def expand(s: Solver, x: Proxy, shape: Proxy, out: Proxy) -> None:
    target = Proxy(shape.name)
    if shape.rank.known == 0:  # Runtimes take a scalar for a shape of one axis.
        s.equals(target.rank, 1)
    else:
        sized_by(s, target, shape)
    s.given(shape.value)(lambda value: s.equals(target.shape, as_dims(value)))
    broadcasts(s, out, x, target)
    out.largest = x.largest
    s.fold(out, lambda value: np.broadcast_to(value, [size.known for size in out.shape]), x)


@rule("Tile")
def tile_one_axis(s: Solver, x: Proxy, tiles: Proxy, axis: Proxy, out: Proxy) -> None:
    s.equals(out.rank, x.rank)

    @s.given(tiles.value, axis.value, x.rank)
    def _(count: Array, index: Array, _rank: int) -> None:
        if count.size != 1 or index.size != 1:
            raise Conflict("tiles and axis must hold one element each", tiles, axis)
        (chosen,) = as_integers(index)
        same_but(s, out, x, {chosen: x.shape[chosen] * as_integers(count)[0]})


@rule("Tile", since=6)
def tile(s: Solver, x: Proxy, repeats: Proxy, out: Proxy) -> None:
    s.equals(out.rank, x.rank)
    sized_by(s, x, repeats)
    out.largest = x.largest

    @s.given(repeats.value, out.rank)
    def _(value: Array, _rank: int) -> None:
        for size, tiled, count in zip(x.shape, out.shape, as_dims(value), strict=True):
            s.require("repeats cannot be negative", Relation(count, ">=", 0), about=[repeats.value])
            if isinstance(count, int):
                s.equals(tiled, size * count if count else 0)
            else:
                s.derive(tiled, lambda dim, count=count: dim * count, size)
        s.fold(out, lambda array: np.tile(array, as_integers(value)), x)
