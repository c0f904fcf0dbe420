"""Conditions on those of ONNX Runtime's operators that the RTX parser knows."""

from engines.support.survey import TargetSite
from engines.text import format_shape, quote_all

_ATTRIBUTES = {"num_heads", "scale", "unidirectional"}


def other_attributes(site: TargetSite) -> str | None:
    if not (others := sorted(site.node.attributes.keys() - _ATTRIBUTES)):
        return None
    return f"It has {quote_all(others)}, which {site.target} refuses even at the default."


def packed_inputs(site: TargetSite) -> str | None:
    if site.input(1) is not None and site.input(2) is not None:
        return None
    return f"Its inputs are packed, but {site.target} needs a query, a key and a value."


def unlike_key_and_value(site: TargetSite) -> str | None:
    key, value = site.shape(1) or (), site.shape(2) or ()
    pairs = zip(key, value, strict=False)
    if not any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        return None
    return (
        f"Its key is {format_shape(key)} and its value {format_shape(value)}, "
        f"but {site.target} needs them alike."
    )


def offset_and_causal(site: TargetSite) -> str | None:
    if site.input(5) is None or not site.attribute("unidirectional"):
        return None
    return f"It is causal and has an attention_bias, but {site.target} takes only one of the two."
