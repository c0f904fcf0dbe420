"""GroupQueryAttention, with a cache that grows or one of a fixed length."""

import numpy as np
import onnx_ir as ir

from engines.rewrites.standard.operators.heads import (
    head_size,
    join_heads,
    lowest,
    scores_of,
    split_heads,
)
from engines.rewrites.standard.operators.rotary import Rotation
from engines.rewrites.standard.registry import lowering
from engines.rewrites.standard.site import Inexact, Maybe, Site

_INT64 = ir.DataType.INT64
_NOWHERE = 2**30


@lowering(
    "GroupQueryAttention",
    causal=1,
    qk_output=0,
    sliding_window_cache=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
)
def group_query_attention(
    s: Site,
    query: ir.Value,
    key: Maybe,
    value: Maybe,
    past_key: Maybe,
    past_value: Maybe,
    last_places: ir.Value,
    total: ir.Value,
    cosines: Maybe,
    sines: Maybe,
    positions: Maybe,
    offsets: Maybe,
    sinks: Maybe,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
) -> list[Maybe]:
    dtype, counts = s.dtype(query, key, past_key), (num_heads, kv_num_heads, kv_num_heads)
    size = head_size(s.size(query, 2), num_heads if key else sum(counts))
    if local_window_size == 0:
        raise Inexact("its window is empty")
    cache = _Cache(s, query, key, past_key, last_places, total)
    parts = [query, key, value] if key and value else s.cut(query, 2, *(n * size for n in counts))
    q, k, v = (split_heads(s, x, n, size) for x, n in zip(parts, counts, strict=True))
    if do_rotary:
        if not (cosines and sines):
            raise Inexact("it lacks its tables")
        places = cache.positions(positions)
        q = Rotation(s, places, cosines, sines, rotary_interleaved).apply(q, size)
        k = Rotation(s, cache.of_keys(places), cosines, sines, rotary_interleaved).apply(k, size)
    present = [
        cache.present(*pair, kv_num_heads, size) for pair in ((past_key, k), (past_value, v))
    ]
    groups = np.arange(num_heads) // head_size(num_heads, kv_num_heads)
    k, v = (s.op("Gather", x, groups, axis=1) if num_heads > kv_num_heads else x for x in present)

    scores = scores_of(s, q, k, scale or size**-0.5, dtype)
    if softcap > 0:
        scores = s.times(s.op("Tanh", s.times(scores, 1 / softcap, dtype)), softcap, dtype)
    has_sink = sinks is not None or smooth_softmax == 1
    # The kernel for plain FP32 moves a window on over the padding, and the general one does not.
    slides = dtype == ir.DataType.FLOAT and not has_sink and softcap <= 0
    hidden = cache.hidden(local_window_size, slides)
    scores = s.plus(scores, offsets and cache.padded(offsets))
    scores = s.op("Where", hidden, s.number(lowest(dtype), dtype), scores)
    if has_sink:
        sink = s.op("Reshape", sinks, [-1, 1, 1]) if sinks else s.number(0, dtype)
        shares = _softmax_with_sink(s, scores, sink)
    else:
        shares = s.op("Softmax", scores, axis=3)
        if (
            local_window_size > 0 and slides
        ):  # The window of a padding token may hold no key at all.
            shares = s.op("Where", hidden, s.number(0, dtype), shares)
    return [join_heads(s, s.op("MatMul", shares, v), num_heads * size), *present]


def _softmax_with_sink(s: Site, scores: ir.Value, sink: ir.Value) -> ir.Value:
    """The sink is one more score, which takes its share and has no value."""
    largest = s.op("Max", s.along("ReduceMax", scores, 3), sink)
    powers, lost = (s.op("Exp", s.op("Sub", x, largest)) for x in (scores, sink))
    return s.op("Div", powers, s.plus(s.along("ReduceSum", powers, 3), lost))


def _as_long(s: Site, key: ir.Value, query: ir.Value) -> bool:
    shape, length = s.facts[key].shape, s.shape(query)[1]
    return shape is not None and length is not None and shape[1] == length


class _Cache:
    """Where the tokens of each row lie. What a row has of its own is `[batch, 1, 1, 1]`.

    A prompt is as long as `total`, starts at 0 and may be padded at its end. Later tokens end at
    their row's last place. The present is as long as `total`, or as the past if that is longer.
    A layer that shares another's cache has no keys of its own, and finds all of them in the past.
    """

    def __init__(
        self,
        s: Site,
        query: ir.Value,
        key: Maybe,
        past: Maybe,
        last_places: ir.Value,
        total: ir.Value,
    ) -> None:
        self._s, self._count = s, s.length(query, 1)
        self._may_share = key is not None and not _as_long(s, key, query)
        self._added = s.length(key, 1) if key and self._may_share else self._count
        self._total = total = s.op("Reshape", s.cast(total, _INT64), np.zeros(0, np.int64))
        self._before = s.length(past, 2) if past else s.constant(0)
        longer = s.op("Where", s.op("Less", total, self._before), self._before, total)
        self._length = s.op("Max", total, self._before) if s.opset > 11 else longer
        self._slots = s.count_to(self._length)
        by_row = s.op("Reshape", s.cast(last_places, _INT64), [-1, 1, 1, 1])
        self._end = s.op("Add", by_row, 1)
        self._is_prompt = s.op("Equal", total, self._count)
        self._start = s.op("Where", self._is_prompt, 0, s.op("Sub", self._end, self._count))
        self._places = s.plus(self._start, s.along("Unsqueeze", s.count_to(self._count), 1))
        self._sources = self._find_sources()

    def positions(self, given: Maybe) -> ir.Value:
        """Of those given for a prompt the kernel reads only the first, and counts on from it."""
        s = self._s
        if given is None:
            return s.along("Squeeze", self._places, 1, 3)
        first = s.op("Gather", s.op("Reshape", given, [-1]), 0)
        return s.op("Where", self._is_prompt, s.plus(s.count_to(self._count), first), given)

    def of_keys(self, positions: ir.Value) -> ir.Value:
        s = self._s
        if not self._may_share:
            return positions
        return s.op("Slice", positions, [0], s.along("Unsqueeze", self._added, 0), [1])

    def present(self, past: Maybe, new: ir.Value, heads: int, size: int) -> ir.Value:
        s = self._s
        joined = s.op("Concat", past, new, axis=2) if past else new
        with_zeros = s.op("Pad", joined, [0, 0, 0, 0, 0, 0, 1, 0])
        sources = s.op("Expand", self._sources, [1, heads, 1, size])
        return s.op("GatherElements", with_zeros, sources, axis=2)

    def hidden(self, window: int, slides: bool) -> ir.Value:
        s, slots = self._s, self._slots
        unused = s.op("Not", s.op("Less", slots, self._end))
        hidden = s.op("Or", s.op("Greater", slots, self._places), unused)
        if window <= 0:
            return hidden
        places = self._places
        if not slides:
            last = s.op("Sub", self._end, 1)
            places = s.op("Where", s.op("Less", last, places), last, places)
        return s.op("Or", hidden, s.op("Less", slots, s.op("Sub", places, window - 1)))

    def padded(self, offsets: ir.Value) -> ir.Value:
        """With one for each slot. Those beyond `total` are hidden, so any will do there."""
        s = self._s
        slots = s.op("Where", s.op("Less", self._slots, self._total), self._slots, 0)
        return s.op("Gather", offsets, slots, axis=3)

    def _find_sources(self) -> ir.Value:
        """For each slot, its place among the past, the new tokens and one of zeros after them."""
        s, start, count = self._s, self._start, self._added
        if self._may_share:
            start = s.op("Where", s.op("Equal", count, 0), self._end, start)
        slots = s.along("Unsqueeze", self._slots, 1)
        among_new = s.op("Sub", slots, start)
        later = s.plus(
            s.op("Where", s.op("Less", among_new, count), among_new, count), self._before
        )
        sources = s.op("Where", s.op("Less", slots, start), slots, later)
        # Lengths that fit no cache become an index out of range, and so an error, as in the kernel.
        misfits = [
            s.op("Less", start, 0),
            s.op("Less", self._end, 1),
            s.op("Greater", start, self._before),
            s.op("Greater", s.plus(start, count), self._length),
        ]
        for misfit in misfits:
            sources = s.op("Where", misfit, _NOWHERE, sources)
        return sources
