"""Conditions on QuantizeLinear and DequantizeLinear."""

import math
from dataclasses import replace

import onnx_ir as ir

from engines.operators.traits import QUANTIZERS, op_of
from engines.support.survey import TargetSite

_SCALE, _ZERO_POINT = 1, 2


def unsigned_or_asymmetric(site: TargetSite) -> str | None:
    source = _quantizer(site)
    if source is not None and (
        source.op_type != "QuantizeLinear" or _shift(replace(site, node=source))
    ):
        return None  # The node that quantized the tensor has the finding.
    dtype = _quantized_dtype(site)
    if shift := _shift(site):
        return (
            f"It is asymmetric {dtype or 'integer'} quantization, with a zero point of {shift:g}, "
            f"but {site.target} takes only a zero point of 0."
        )
    if site.node.op_type == "DequantizeLinear" and source is None and dtype in ("UINT8", "INT32"):
        return f"{site.name(0)} is {dtype}, which {site.target} does not dequantize."
    if _asks_for_unsigned(site):
        return f"Its output_dtype is UINT8, to which {site.target} does not quantize."
    return None


def unsigned_as_signed(site: TargetSite) -> str | None:
    refused = _shift(site) or site.varies(_ZERO_POINT) or _asks_for_unsigned(site)
    if _quantized_dtype(site) != "UINT8" or refused:
        return None
    return (
        f"It quantizes to UINT8, for which {site.target} silently takes INT8: values stop at 127 "
        f"instead of 255, and negative ones are not cut off at 0."
    )


def zero_point_varies(site: TargetSite) -> str | None:
    # The parser does not look at the zero point of FP8, which can only be 0.
    if not site.varies(_ZERO_POINT) or _quantized_dtype(site) == "FLOAT8E4M3FN":
        return None
    return (
        f"Its zero point, {site.name(_ZERO_POINT)}, is known only at run time, but {site.target} "
        f"needs a constant 0."
    )


def scale_not_positive(site: TargetSite) -> str | None:
    scale = site.constant(_SCALE)
    signed_blocks = site.attribute("block_size") and _quantized_dtype(site) == "INT4"
    if scale is None or signed_blocks or (scale.astype(float) > 0).all():
        return None
    return (
        f"Its scale, {site.name(_SCALE)}, holds {scale.astype(float).min():g}, but {site.target} "
        f"takes only positive scales."
    )


def odd_count_of_nibbles(site: TargetSite) -> str | None:
    sizes = [dim for dim in site.shape(0) or () if isinstance(dim, int)]
    dtype, count = _quantized_dtype(site), math.prod(sizes)
    if dtype not in ("INT4", "FLOAT4E2M1") or len(sizes) != site.rank(0) or count % 2 == 0:
        return None
    return f"{site.name(0)} has {count} elements, but {site.target} packs {dtype} in pairs."


def odd_row_of_nibbles(site: TargetSite) -> str | None:
    sizes = [dim for dim in site.shape(0) or () if isinstance(dim, int)]
    is_odd = sizes and len(sizes) == site.rank(0) and sizes[-1] % 2
    if _quantized_dtype(site) != "INT4" or not is_odd or odd_count_of_nibbles(site):
        return None
    return f"The last axis of {site.name(0)} is {sizes[-1]}, but {site.target} packs INT4 in pairs."


def _quantized_dtype(site: TargetSite) -> str | None:
    quantizes = site.node.op_type == "QuantizeLinear"
    return site.survey.dtype(site.node.outputs[0]) if quantizes else site.dtype(0)


def _asks_for_unsigned(site: TargetSite) -> bool:
    return site.input(_ZERO_POINT) is None and site.attribute("output_dtype") == ir.DataType.UINT8


def _shift(site: TargetSite) -> float:
    """The first zero point that is not 0, or 0."""
    points = site.constant(_ZERO_POINT)
    return 0 if points is None else next(filter(None, points.astype(float).ravel().tolist()), 0)


def _quantizer(site: TargetSite) -> ir.Node | None:
    """The node that made the quantized tensor which a DequantizeLinear reads."""
    value = site.input(0) if site.node.op_type == "DequantizeLinear" else None
    while value is not None and site.survey.dtype(value) == site.dtype(0):
        node = value.producer()
        if node is None or op_of(node) in QUANTIZERS:
            return node
        value = node.inputs[0] if node.inputs else None
    return None
