"""Attention and MultiHeadAttention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from engines.rewrites.standard.operators.heads import (
    head_size,
    join_heads,
    lowest,
    scores_of,
    split_heads,
)
from engines.rewrites.standard.registry import lowering
from engines.rewrites.standard.site import Inexact, Maybe, Site, Unknown
from engines.text import format_shape, quote

_INT32 = ir.DataType.INT32


@dataclass(frozen=True)
class Settings:
    """The attributes that these attentions share, and the type that they compute in."""

    dtype: ir.DataType
    num_heads: int
    scale: float = 0
    unidirectional: int = 0
    mask_filter_value: float = -10000


@lowering("Attention", do_rotary=0, past_present_share_buffer=0, rotary_embedding_dim=0)
def attention(
    s: Site,
    x: ir.Value,
    weights: ir.Value,
    bias: Maybe,
    mask: Maybe,
    past: Maybe,
    offsets: Maybe,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    **attributes: int,
) -> list[Maybe]:
    settings = Settings(s.dtype(weights, x), **attributes)
    widths = qkv_hidden_sizes or [head_size(s.size(weights, 1), 3)] * 3
    projected = s.plus(s.op("MatMul", x, weights), bias)
    return attend_to_self(s, settings, projected, widths, mask, past, offsets)


def attend_to_self(
    s: Site,
    settings: Settings,
    projected: ir.Value,
    widths: Sequence[int],
    mask: Maybe,
    past: Maybe,
    offsets: Maybe = None,
) -> list[Maybe]:
    """The result and the present, in which keys and values are stacked as in the past."""
    heads = settings.num_heads
    sizes = [head_size(width, heads) for width in widths]
    parts = zip(s.cut(projected, 2, *widths), sizes, strict=True)
    query, key, value = (split_heads(s, part, heads, size) for part, size in parts)
    if past:
        key = s.op("Concat", s.op("Gather", past, 0), key, axis=2)
        value = s.op("Concat", s.op("Gather", past, 1), value, axis=2)
    mixed = _attend(s, settings, query, key, value, sizes[0], mask, offsets)
    present = s.op("Concat", *(s.along("Unsqueeze", x, 0) for x in (key, value)), axis=0)
    return [join_heads(s, mixed, widths[2]), present]


@lowering("MultiHeadAttention")
def multi_head_attention(
    s: Site,
    query: ir.Value,
    key: ir.Value,
    value: ir.Value,
    bias: Maybe,
    mask: Maybe,
    offsets: Maybe,
    past_key: Maybe,
    past_value: Maybe,
    **attributes: int,
) -> list[Maybe]:
    settings = Settings(s.dtype(query, key, value, bias), **attributes)
    heads, has_heads = settings.num_heads, s.rank(key) == 4
    if s.rank(query) != 3 or s.rank(key) != s.rank(value):
        raise Inexact("its query, key and value are packed")
    if has_heads and (past_key or any(x.name for x in s.node.outputs[1:])):
        raise Inexact("it has a cache, and keys that are already cut into heads")
    if past_key and sum(bool(x.name) for x in s.node.outputs[1:3]) < 2:
        raise Inexact("it has a past and gives no present")
    size = head_size(width := s.size(query, 2), heads)
    value_size = s.size(value, 3) if has_heads else head_size(s.size(value, 2), heads)
    biases = s.cut(bias, 0, width, width, heads * value_size) if bias else [None] * 3
    query = split_heads(s, s.plus(query, biases[0]), heads, size)
    if not has_heads:  # Otherwise they come from a cache, and have had their biases added.
        key = split_heads(s, s.plus(key, biases[1]), heads, size)
        value = split_heads(s, s.plus(value, biases[2]), heads, value_size)
    before = None
    if settings.unidirectional:
        before = s.length(past_key, 2) if past_key else s.constant(0)
    if past_key:
        key = s.op("Concat", past_key, key, axis=2)
        value = s.op("Concat", past_value, value, axis=2)
    mixed = _attend(s, settings, query, key, value, size, mask, offsets, before)
    return [join_heads(s, mixed, heads * value_size), key, value]


def _attend(
    s: Site,
    settings: Settings,
    query: ir.Value,
    key: ir.Value,
    value: ir.Value,
    size: int,
    mask: Maybe,
    offsets: Maybe,
    before: Maybe = None,
) -> ir.Value:
    """`before` is the length of the past, where new keys and queries may differ in number."""
    dtype, total = settings.dtype, s.length(key, 2)
    scores = s.plus(scores_of(s, query, key, settings.scale or size**-0.5, dtype), offsets)
    if mask:
        penalty = s.number(max(settings.mask_filter_value, lowest(dtype)), dtype)
        kept = _kept(s, mask, total)
        if settings.mask_filter_value < float(dtype.min) / 2:  # A sum would be that, or overflow.
            scores = s.op("Where", kept, scores, penalty)
        else:
            scores = s.plus(scores, s.op("Where", kept, s.number(0, dtype), penalty))
    if settings.unidirectional:
        count = s.length(query, 2)
        steps = s.count_to(count)
        places = s.plus(steps, before or s.op("Sub", total, count))
        if before:  # The kernel hides no key from the last query.
            places = s.op("Where", s.op("Less", steps, s.op("Sub", count, 1)), places, total)
        later = s.op("Greater", s.count_to(total), s.along("Unsqueeze", places, 1))
        # A later key loses even to a masked one.
        never = -math.inf if dtype == ir.DataType.FLOAT16 else lowest(dtype)
        scores = s.op("Where", later, s.number(never, dtype), scores)
    return s.op("MatMul", s.op("Softmax", scores, axis=3), value)


def _kept(s: Site, mask: ir.Value, total: ir.Value) -> ir.Value:
    """Which keys a mask keeps, in a shape that broadcasts to the scores."""
    rank = s.rank(mask)
    if rank in (2, 3):
        kept = s.op("Greater", mask, s.number(0, _INT32))
        return s.along("Unsqueeze", kept, *range(1, 5 - rank))
    if rank != 1:
        raise Inexact(f"its mask {quote(mask.name)} has {rank} axes")
    keys, (length,) = s.cast(s.count_to(total), _INT32), s.shape(mask)
    source = mask.producer()
    # The lengths that EmbedLayerNormalization counts may go by another name for the batch.
    if source and source.op_type == "ReduceSum" and not source.domain:
        rows = length
    elif (rows := s.shape(s.node.inputs[0] or mask)[0]) is None:
        raise Unknown("the number of its rows is unknown")
    if length == rows:
        return s.op("Less", keys, s.along("Unsqueeze", mask, 1, 2, 3))
    if rows is None or length != 2 * rows:
        raise Unknown(f"its mask is {format_shape([length])}, for {rows} rows")
    bounds = s.op("Reshape", mask, [2, -1, 1, 1, 1])
    before_end, before_start = (s.op("Less", keys, s.op("Gather", bounds, i)) for i in (0, 1))
    return s.op("And", before_end, s.op("Not", before_start))
