"""Operators that move or repeat whole axes, and those that make an axis of rows from its size."""

from collections.abc import Sequence

from engines.batching.registry import rule
from engines.batching.site import Site, Tensor
from engines.batching.states import SHARED, Rows, State, Unproved
from engines.rules import product
from engines.rules.dims import exact_quotient
from engines.text import format_shape


@rule("Reshape", "Flatten", "Unsqueeze")
def reshape(s: Site, x: Tensor, shape: Tensor | None) -> Rows:
    """In memory, as many blocks of all the rows must follow each other after it as before."""
    s.as_sizes(shape)
    rows, sizes = s.rows_of(x), s.out.sizes
    blocks = product(x.sizes[: rows.axis]) * rows.outer
    axis, _ = s.batch_axis(s.out)
    outer = exact_quotient(blocks, product(sizes[:axis]))
    if outer is None:
        raise Unproved(f"deals the rows of {x} out over several axes of {format_shape(sizes)}")
    return Rows(axis, outer)


@rule("Squeeze")
def squeeze(s: Site, x: Tensor, chosen: Tensor | None, *, axes: Sequence[int] = ()) -> Rows:
    if not (chosen.integers if chosen else axes):
        raise Unproved(f"names no axes, so it drops the rows' axis of {x} when there is one row")
    return reshape(s, x, None)


@rule("Transpose")
def transpose(s: Site, x: Tensor, *, perm: Sequence[int] = ()) -> Rows:
    order = list(perm or reversed(range(x.rank)))
    return s.carry((x, [order.index(axis) for axis in range(x.rank)]))


@rule("Shape")
def shape_of(s: Site, x: Tensor, *, start: int = 0, end: int | None = None) -> State:
    """Asked only where inference does not know every size."""
    if s.rows_of(x).axis in range(x.rank)[start:end]:
        raise Unproved(f"reads the shape of {x}, which is known only as {format_shape(x.shape)}")
    return SHARED


@rule("ConstantOfShape")
def constant_of_shape(s: Site, shape: Tensor) -> Rows:
    return _alike(s, shape)


@rule("Expand")
def expand(s: Site, x: Tensor, shape: Tensor) -> Rows:
    if x.state is not SHARED:
        s.as_sizes(shape)
        rows = s.carry((x, x.aligned(s.out.rank)))
        if s.out.shape[rows.axis] != x.shape[rows.axis - s.out.rank]:
            raise Unproved(f"stretches the axis of {x} that holds the rows")
        s.only_at(shape, rows.axis - s.out.rank)
        return rows
    rows = _alike(s, shape)
    if [*[1] * (s.out.rank - x.rank), *x.shape][rows.axis] != 1:
        raise Unproved(f"gives each place in the batch its own part of {x}")
    return rows


@rule("Tile", since=6)
def tile(s: Site, x: Tensor, repeats: Tensor) -> Rows:
    if x.state is SHARED:
        return _alike(s, repeats)
    rows = s.rows_of(x)
    s.require_shared([repeats])
    return Rows(rows.axis, rows.outer * repeats.elements[rows.axis])


def _alike(s: Site, sizes: Tensor) -> Rows:
    """Every row gets the same, as many times over as `sizes` says."""
    s.as_sizes(sizes)
    axis, _ = s.batch_axis(s.out)
    s.only_at(sizes, axis - s.out.rank)
    return Rows(axis)


@rule("Range")
def range_(s: Site) -> Rows:
    raise Unproved("counts with the batch size, so a row gets a number that depends on its place")
