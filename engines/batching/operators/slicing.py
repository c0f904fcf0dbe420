"""Operators that cut, join, pad or resize axes. They must leave that of the rows as it is."""

from collections.abc import Sequence

from engines.batching.registry import rule
from engines.batching.site import Site, Tensor
from engines.batching.states import Rows, Unproved


def _place(x: Tensor, rows: Rows, axes: Sequence[int]) -> int | None:
    """Where in a list of axes that of the rows is named."""
    indices = [x.index(axis) for axis in axes]
    return indices.index(rows.axis) if rows.axis in indices else None


@rule("Concat")
@rule("Scatter", "ScatterElements", axis=0)
def concat(s: Site, *inputs: Tensor, axis: int = 1) -> Rows:
    return s.carry(*((x, x.across(axis)) for x in inputs))


@rule("Slice")
def slice_by_attributes(s: Site, x: Tensor) -> Rows:
    return s.unchanged(x, s.rows_of(x))


@rule("Slice", since=10)
def slice_(
    s: Site, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None
) -> Rows:
    s.as_sizes(ends)
    s.require_shared([starts, axes, steps])
    rows = s.unchanged(x, s.rows_of(x))
    if not isinstance(count := starts.shape[0], int):
        raise Unproved(f"depends on the length of {starts}, which is not fixed")
    place = _place(x, rows, axes.integers if axes else range(count))
    s.only_at(ends, place)
    if place is not None and steps and steps.integers[place] != 1:
        raise Unproved(f"changes the order of the rows of {x}")
    return rows


@rule("Pad")
def pad(
    s: Site,
    x: Tensor,
    widths: Tensor | None,
    filler: Tensor | None,
    axes: Tensor | None,
    *,
    pads: Sequence[int] = (),
    paddings: Sequence[int] = (),
) -> Rows:
    rows = s.rows_of(x)
    place = _place(x, rows, axes.integers if axes else range(x.rank))
    if place is not None:
        amounts = widths.elements if widths else pads or paddings
        if any(amount != 0 for amount in amounts[place :: len(amounts) // 2]):
            raise Unproved(f"pads axis {rows.axis} of {x}, which holds the rows")
    return rows


@rule("Upsample", "Resize")
def upsample(s: Site, x: Tensor, *, mode: str = "nearest") -> Rows:
    # A runtime may give the next row a weight of 0, through which a NaN still comes. None does so
    # on the batch axis of images.
    along = x.across() if mode == "nearest" else x.leading(1 if x.rank > 3 else 0)
    return s.unchanged(x, s.carry((x, along)))


@rule("Resize", since=11)
def resize(
    s: Site,
    x: Tensor,
    region: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    *,
    mode: str = "nearest",
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
) -> Rows:
    s.as_sizes(sizes)
    rows = upsample(s, x, mode=mode)
    place = _place(x, rows, axes or range(x.rank))
    s.only_at(sizes, place)
    shifts = coordinate_transformation_mode.startswith("tf_")
    if place is not None and (shifts or keep_aspect_ratio_policy != "stretch"):
        raise Unproved(f"resamples axis {rows.axis} of {x}, which holds the rows")
    return rows
