"""Conditions on Attention and on the update of its cache."""

from __future__ import annotations

import math

from engines.rules import Dim
from engines.support.survey import TargetSite
from engines.text import format_shape

_MASK = 3
_HEADS = range(9, 257)
# A single query has kernels of its own, in FP32 too.
_DECODING_HEADS = range(8, 257, 8)


def unequal_key_and_value(site: TargetSite) -> str | None:
    key, value = site.shape_in_profile(1), site.shape_in_profile(2)
    if not key or not value or not _differ(key[-1], value[-1]):
        return None
    return (
        f"Its key is {format_shape(key)} and its value {format_shape(value)}, but {site.target} "
        f"needs them to have one shape."
    )


def masked_and_causal(site: TargetSite) -> str | None:
    if site.input(_MASK) is None or not site.attribute("is_causal"):
        return None
    return f"It has both a mask and is_causal=1, but {site.target} takes only one of them."


def short_mask(site: TargetSite) -> str | None:
    mask, key = site.shape(_MASK), site.shape(1)
    if not mask or not key or len(key) < 2 or mask[-1] == 1 or not _differ(mask[-1], key[-2]):
        return None
    return f"Its mask covers {mask[-1]} of {key[-2]} keys, and {site.target} does not pad it."


def one_tensor_thrice(site: TargetSite) -> str | None:
    if len(set(site.node.inputs[:3])) > 1:
        return None
    return f"{site.name(0)} is its query, its key and its value, on which {site.target} crashes."


def no_fused_kernel(site: TargetSite) -> str | None:
    query = site.shape_in_profile(0)
    if query is None or len(query) not in (3, 4) or _is_plain_product(site):
        return None
    if len(query) == 4:
        batch, heads, length, size = query
    else:
        batch, length, width = query
        heads = site.attribute("q_num_heads")
        size = width // heads if heads and isinstance(width, int) else None
    all_heads = batch * heads if isinstance(batch, int) and isinstance(heads, int) else math.inf
    start = f"{site.target} runs Attention only as a fused kernel, and has none for"
    if not isinstance(size, int):
        return f"{start} heads of a dynamic size."
    if length == 1 and all_heads >= 4 and size in _DECODING_HEADS:
        return None
    if site.dtype(0) not in ("FP16", "BF16"):
        return f"{start} {site.dtype(0)}: it needs FP16 or BF16."
    if size not in _HEADS:
        return f"{start} heads of size {size}: it takes {_HEADS[0]} to {_HEADS[-1]}."
    return f"{start} a single head in a batch of one." if all_heads == 1 else None


def cache_is_not_a_port(site: TargetSite) -> str | None:
    graph = site.survey.model.graph
    if site.input(0) in graph.inputs and site.node.outputs[0] in graph.outputs:
        return None
    return (
        f"{site.target} updates the cache in place, so {site.name(0)} must be an input of the "
        f"model, and the result one of its outputs."
    )


def _is_plain_product(site: TargetSite) -> bool:
    """The one form that builds without a fused kernel: rank 3, fixed sizes, nothing masked."""
    dims = [dim for index in range(3) for dim in site.shape_in_profile(index) or (None,)]
    return (
        site.rank(0) == 3
        and all(isinstance(dim, int) for dim in dims)
        and all(map(site.varies, range(3)))
        and site.input(_MASK) is None
        and not site.attribute("is_causal")
        and site.attribute("q_num_heads") == site.attribute("kv_num_heads")
    )


def _differ(left: Dim | None, right: Dim | None) -> bool:
    return isinstance(left, int) and isinstance(right, int) and left != right
