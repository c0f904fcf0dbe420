"""Rotary position embeddings."""

import numpy as np
import onnx_ir as ir

from engines.rewrites.standard.operators.heads import head_size, join_heads, split_heads
from engines.rewrites.standard.registry import lowering
from engines.rewrites.standard.site import Inexact, Site


@lowering("RotaryEmbedding", scale=1, is_packed_batching=0)
def rotary_embedding(
    s: Site,
    x: ir.Value,
    positions: ir.Value,
    cosines: ir.Value,
    sines: ir.Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> ir.Value:
    turned, width, has_heads = 2 * s.size(cosines, 1), s.size(x, -1), s.rank(x) == 4
    size = width if has_heads else head_size(width, num_heads) if num_heads else turned
    if (rotary_embedding_dim or size) != turned:
        raise Inexact("its tables are not as wide as the features that it turns")
    if s.rank(positions) < 2:  # The position of the first token.
        places = s.count_to(s.length(x, 2 if has_heads else 1))
        positions = s.along("Unsqueeze", s.plus(places, positions), 0)
    rotation = Rotation(s, positions, cosines, sines, interleaved)
    if has_heads:
        return rotation.apply(x, size)
    return join_heads(
        s, rotation.apply(split_heads(s, x, head_size(width, size), size), size), width
    )


class Rotation:
    """Turns pairs of features by the angles at `positions`, which is `[batch, length]`."""

    def __init__(
        self, s: Site, positions: ir.Value, cosines: ir.Value, sines: ir.Value, interleaved: int
    ) -> None:
        half = s.size(cosines, 1)
        self._s, self._turned = s, 2 * half
        features = np.arange(2 * half)
        angles = features // 2 if interleaved else features % half
        self._partners = features ^ 1 if interleaved else (features + half) % (2 * half)
        signs = np.where(features < self._partners, -1, 1).astype(s.dtype(cosines, sines).numpy())
        by_head = s.along("Unsqueeze", positions, 1)
        self._cosines, unsigned = (
            s.op("Gather", s.op("Gather", table, by_head), angles, axis=3)
            for table in (cosines, sines)
        )
        self._sines = s.op("Mul", unsigned, signs)

    def apply(self, heads: ir.Value, size: int) -> ir.Value:
        s, rest = self._s, None
        if self._turned > size:
            raise Inexact("its tables are wider than its heads")
        if self._turned < size:
            heads, rest = s.cut(heads, 3, self._turned, size - self._turned)
        across = s.op("Mul", s.op("Gather", heads, self._partners, axis=3), self._sines)
        turned = s.plus(s.op("Mul", heads, self._cosines), across)
        return s.op("Concat", turned, rest, axis=3) if rest else turned
