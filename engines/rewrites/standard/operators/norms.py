"""Layer norms, alone or fused with what comes before them."""

import onnx_ir as ir

from engines.rewrites.standard.registry import lowering
from engines.rewrites.standard.site import Maybe, Site

HAS_LAYER_NORM = 17
_T = ir.DataType


@lowering("LayerNormalization", domain="", stash_type=1)
def layer_norm(
    s: Site, x: ir.Value, gain: ir.Value, shift: Maybe, *, axis: int = -1, epsilon: float = 1e-5
) -> list[Maybe]:
    return _spelled_out(s, x, gain, shift, epsilon, s.dtype(gain), axis)


@lowering("SimplifiedLayerNormalization", domain="", stash_type=1)
def rms_norm(
    s: Site, x: ir.Value, gain: ir.Value, *, axis: int = -1, epsilon: float = 1e-5
) -> ir.Value | list[Maybe]:
    return _spelled_out(s, x, gain, None, epsilon, s.dtype(gain), axis, centered=False)[:1]


@lowering("SkipLayerNormalization")
def skip_layer_norm(
    s: Site,
    x: ir.Value,
    skip: ir.Value,
    gain: ir.Value,
    shift: Maybe,
    bias: Maybe,
    *,
    epsilon: float = 1e-12,
) -> list[Maybe]:
    total = s.plus(x, bias, skip)
    return [_normalized(s, total, gain, shift, epsilon), None, None, total]


@lowering("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    s: Site, x: ir.Value, skip: ir.Value, gain: ir.Value, bias: Maybe, *, epsilon: float = 1e-12
) -> list[Maybe]:
    total = s.plus(x, bias, skip)
    y, *_ = _spelled_out(s, total, gain, None, epsilon, s.dtype(gain), centered=False)
    return [y, None, None, total]


@lowering("EmbedLayerNormalization")
def embed(
    s: Site,
    ids: ir.Value,
    segment_ids: Maybe,
    words: ir.Value,
    places: ir.Value,
    segments: Maybe,
    gain: ir.Value,
    shift: ir.Value,
    mask: Maybe,
    positions: Maybe,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # It only tells shape inference whether there is a mask.
) -> list[Maybe]:
    total = s.plus(
        s.op("Gather", words, ids),
        s.op("Gather", places, positions or s.count_to(s.length(ids, 1))),
        segment_ids and s.op("Gather", segments, segment_ids),
    )
    if mask:
        kept = s.cast(s.op("Equal", mask, s.number(1, _T.INT32)), _T.INT32)
    else:
        kept = s.times(ids, 0, _T.INT32)
    lengths = s.along("ReduceSum", kept, 1, keepdims=0)
    return [_normalized(s, total, gain, shift, epsilon), lengths, total]


def _normalized(s: Site, x: ir.Value, gain: ir.Value, shift: Maybe, epsilon: float) -> Maybe:
    if s.opset >= HAS_LAYER_NORM:
        return s.op("LayerNormalization", x, gain, shift, epsilon=epsilon)
    return _spelled_out(s, x, gain, shift, epsilon, s.dtype(gain))[0]


def _spelled_out(
    s: Site,
    x: ir.Value,
    gain: ir.Value,
    shift: Maybe,
    epsilon: float,
    dtype: ir.DataType,
    axis: int = -1,
    *,
    centered: bool = True,
) -> list[Maybe]:
    """The result, the mean and the inverse deviation, in the steps that runtimes fuse again.

    The statistics are in FP32 at least, as squares overflow FP16.
    """
    axes = range(axis if axis < 0 else axis - s.rank(x), 0)
    wide, mean = _T.DOUBLE if dtype == _T.DOUBLE else _T.FLOAT, None
    if (s.facts[x].dtype or dtype) != wide:
        x = s.cast(x, wide)
    if centered:
        x = s.op("Sub", x, mean := s.along("ReduceMean", x, *axes))
    variance = s.along("ReduceMean", s.op("Pow", x, s.number(2, wide)), *axes)
    deviation = s.op("Sqrt", s.plus(variance, s.number(epsilon, wide)))
    unit = s.op("Div", x, deviation)
    y = s.plus(s.op("Mul", unit if dtype == wide else s.cast(unit, dtype), gain), shift)
    return [y, mean, s.op("Reciprocal", deviation)] if wide == _T.FLOAT else [y]
