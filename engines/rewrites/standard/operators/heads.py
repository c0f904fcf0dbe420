"""The steps that all attentions share. Heads are laid out as `[batch, heads, length, size]`."""

import onnx_ir as ir

from engines.rewrites.standard.site import Inexact, Site

_SWAP_HEADS = [0, 2, 1, 3]


def head_size(width: int, heads: int) -> int:
    if heads < 1 or width % heads:
        raise Inexact(f"its {width} features do not divide into {heads} heads")
    return width // heads


def split_heads(s: Site, x: ir.Value, heads: int, size: int) -> ir.Value:
    return s.op("Transpose", s.op("Reshape", x, [0, 0, heads, size]), perm=_SWAP_HEADS)


def join_heads(s: Site, x: ir.Value, width: int) -> ir.Value:
    return s.op("Reshape", s.op("Transpose", x, perm=_SWAP_HEADS), [0, 0, width])


def scores_of(
    s: Site, query: ir.Value, key: ir.Value, scale: float, dtype: ir.DataType
) -> ir.Value:
    """The query is scaled first, as the unscaled product may overflow FP16."""
    return s.op("MatMul", s.times(query, scale, dtype), s.op("Transpose", key, perm=[0, 1, 3, 2]))


def lowest(dtype: ir.DataType) -> float:
    """A finite score that gets no share. FP16's own lowest would count as close to overflow."""
    return -10000 if dtype == ir.DataType.FLOAT16 else float(dtype.min)
