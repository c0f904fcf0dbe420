"""Conditions on sizes, and on the operators that slice, scatter and resize."""

import math

from engines.support.survey import TargetSite
from engines.text import format_shape

_INTERPOLATED_AXES = {"linear": 3, "cubic": 2}


def dynamic_shape(site: TargetSite) -> str | None:
    return _dynamic(site, 0, slice(None), "all its sizes")


def dynamic_kernel(site: TargetSite) -> str | None:
    return _dynamic(site, 1, slice(None), "the sizes of the weights")


def dynamic_scale(site: TargetSite) -> str | None:
    return _dynamic(site, 1, slice(None), "the sizes of the scale")


def dynamic_index_depth(site: TargetSite) -> str | None:
    return _dynamic(site, 1, slice(-1, None), "the last axis of the indices")


def dynamic_cache_length(site: TargetSite) -> str | None:
    return _dynamic(site, 0, slice(-2, -1), "the length of the cache")


def dynamic_rotated_head(site: TargetSite) -> str | None:
    return _dynamic(site, 0, slice(-1, None), "the size of a head")


def dynamic_quantized_axis(site: TargetSite) -> str | None:
    scale, axis = site.shape(1), site.attribute("axis", 1)
    if not scale or len(scale) > 1 or scale == (1,):
        return None
    return _dynamic(site, 0, slice(axis, axis + 1 or None), "the axis that has the scales")


def dynamic_hardmax_axis(site: TargetSite) -> str | None:
    flattens = site.survey.opset < 13
    axis = site.attribute("axis", 1 if flattens else -1)
    axes = slice(axis, None if flattens else axis + 1 or None)
    if all(isinstance(dim, int) for dim in (site.shape_in_profile(0) or ())[axes]):
        return None
    return _dynamic(site, 0, axes, "the length of the axis")


def _dynamic(site: TargetSite, index: int, axes: slice, what: str) -> str | None:
    shape = site.shape(index) or ()
    if all(isinstance(dim, int) for dim in shape[axes]):
        return None
    return f"{site.name(index)} is {format_shape(shape)}, but {site.target} needs {what} fixed."


def more_indices_than_data(site: TargetSite) -> str | None:
    data, indices = site.shape(0) or (), site.shape(1) or ()
    pairs = zip(data, indices, strict=False)
    if not any(isinstance(a, int) and isinstance(b, int) and a < b for a, b in pairs):
        return None
    return (
        f"Its indices are {format_shape(indices)}, but {site.target} takes none longer than the "
        f"data, {format_shape(data)}, on any axis."
    )


def stated_reduction(site: TargetSite) -> str | None:
    if site.attribute("reduction") != "none":
        return None  # Every release refuses the others.
    return f'It has a reduction attribute, which {site.target} refuses even when it is "none".'


def unstated_kernel_shape(site: TargetSite) -> str | None:
    computed = [v for v in site.node.inputs[1:] if v is not None and not site.survey.stored(v)]
    if not computed or site.attribute("kernel_shape"):
        return None
    return f"It has no kernel_shape, which {site.target} needs unless its weights are initializers."


def slice_without_axes(site: TargetSite) -> str | None:
    starts, rank = site.shape(1), site.rank(0)
    if site.input(3) is not None or not starts or rank is None or starts[0] in (rank, None):
        return None
    return (
        f"It gives {starts[0]} starts and no axes for a tensor of rank {rank}, but without axes "
        f"{site.target} needs one start for each axis."
    )


def split_with_empty_parts(site: TargetSite) -> str | None:
    shape, parts = site.shape(0), site.attribute("num_outputs")
    length = shape[site.attribute("axis", 0) % len(shape)] if shape else None
    if (
        not parts
        or not isinstance(length, int)
        or math.ceil(length / parts) * (parts - 1) <= length
    ):
        return None
    return f"It splits a length of {length} in {parts}, which leaves nothing for the last parts."


def interpolated_outer_axis(site: TargetSite) -> str | None:
    mode = site.attribute("mode", "nearest")
    before, after = site.shape(0), site.survey.shape(site.node.outputs[0])
    inner = _INTERPOLATED_AXES.get(mode)
    if inner is None or before is None or after is None:
        return None
    for axis, (old, new) in enumerate(zip(before[:-inner], after, strict=False)):
        if isinstance(old, int) and isinstance(new, int) and old != new:
            return (
                f"It resizes axis {axis} from {old} to {new}, but in {mode} mode {site.target} "
                f"resizes only the last {inner} axes."
            )
    return None


def computed_scales_with_axes(site: TargetSite) -> str | None:
    axes, scales = site.attribute("axes"), site.input(2)
    if not axes or scales is None or site.survey.stored(scales) or site.varies(2):
        return None
    if list(axes) == list(range(site.rank(0) or 0)):
        return None
    return f"It has axes and computed scales, {site.name(2)}; {site.target} takes only one of them."


def sizes_beside_dynamic_axes(site: TargetSite) -> str | None:
    axes, shape = site.attribute("axes"), site.shape(0)
    if not axes or not shape or site.input(3) is None:
        return None
    resized = {axis % len(shape) for axis in axes}
    if all(axis in resized or isinstance(dim, int) for axis, dim in enumerate(shape)):
        return None
    return (
        f"It gives sizes for axes {format_shape(axes)} of {format_shape(shape)}, but {site.target} "
        f"then needs the other axes fixed."
    )


def shifted_nearest(site: TargetSite) -> str | None:
    shifted = site.attribute("coordinate_transformation_mode") == "tf_half_pixel_for_nn"
    if not shifted or site.attribute("nearest_mode", "round_prefer_floor") == "round_prefer_floor":
        return None
    return f'With tf_half_pixel_for_nn, {site.target} takes only nearest_mode "round_prefer_floor".'


def strided_and_dilated(site: TargetSite) -> str | None:
    strides, dilations = (site.attribute(name) or [1] for name in ("strides", "dilations"))
    if max(strides) == 1 or max(dilations) == 1:
        return None
    return (
        f"It has strides of {list(strides)} and dilations of {list(dilations)}, but {site.target} "
        f"takes only one of the two."
    )
