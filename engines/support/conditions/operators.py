"""Conditions on arithmetic, layers and signal operators."""

import math
import re

from engines.support.survey import TargetSite
from engines.text import format_shape, quote, quote_all

_INTEGERS = ("INT32", "INT64")
_LARGEST_WINDOW = {1: 100_000, 2: 100_000, 3: 100_000_000}


def old_broadcasting(site: TargetSite) -> str | None:
    if site.survey.opset >= 7 or len(site.node.inputs) < 2:
        return None
    return (
        f"The model is at opset {site.survey.opset}, but {site.target} takes this operator only "
        f"from opset 7, which changed how it broadcasts."
    )


def vector_times_batch(site: TargetSite) -> str | None:
    right = site.shape(1)
    if site.rank(0) != 1 or right is None or len(right) < 3 or right[0] == 1:
        return None
    return (
        f"It multiplies the vector {site.name(0)} by a batch of matrices, {format_shape(right)}, "
        f"and {site.target} then drops the wrong axis of the result."
    )


def floored_remainder(site: TargetSite) -> str | None:
    if site.attribute("fmod", 0) or site.dtype(0) not in ("FP64", "FP32", "FP16", "BF16", "INT8"):
        return None
    return f"It has fmod=0 on {site.dtype(0)}, which {site.target} takes for INT32 and INT64 only."


def int8_bounds(site: TargetSite) -> str | None:
    stored = (value is not None and site.survey.stored(value) for value in site.node.inputs[1:])
    if site.dtype(0) != "INT8" or all(stored):
        return None
    return f"It clips INT8, which {site.target} does only between bounds that are initializers."


def bytes_compared_unevenly(site: TargetSite) -> str | None:
    alike = site.varies(0) == site.varies(1) and site.rank(0) == site.rank(1)
    operands = [value for value in site.node.inputs if value is not None]
    made_inside = any(site.survey.stored(v) is None and v.producer() for v in operands)
    if site.dtype(0) != "UINT8" or alike or made_inside:
        return None
    return f"It compares UINT8, which {site.target} does only for two inputs of one rank."


def training_dropout(site: TargetSite) -> str | None:
    flag = site.constant(2)
    if (flag is None or not flag.any()) and site.attribute("is_test", 1):
        return None
    return f"It is in training mode, which {site.target} does not have."


def mask_of_constant(site: TargetSite) -> str | None:
    data = site.input(0)
    if len(site.node.outputs) < 2 or data is None or not site.survey.stored(data):
        return None
    return f"It gives a mask for the constant {site.name(0)}, which {site.target} refuses."


def reduced_scalar(site: TargetSite) -> str | None:
    if site.rank(0) != 0 or site.attribute("noop_with_empty_axes"):
        return None
    return f"{site.name(0)} is a scalar, which {site.target} does not reduce."


def einsum_letters(site: TargetSite) -> str | None:
    letters = sorted(set(re.findall("[A-Z]", str(site.attribute("equation", "")))))
    if not letters:
        return None
    return f"Its equation uses {quote_all(letters)}, but {site.target} takes lower case only."


def einsum_diagonal(site: TargetSite) -> str | None:
    for term in _einsum_terms(site):
        letters = term.replace(".", "")
        if len(set(letters)) < len(letters):
            return f"Its term {quote(term)} takes a diagonal, which {site.target} does not."
    return None


def einsum_broadcast(site: TargetSite) -> str | None:
    sizes: dict[str | int, set[int]] = {}
    for index, term in enumerate(_einsum_terms(site)):
        shape, (head, _, tail) = site.shape(index) or (), term.partition("...")
        # The axes of an ellipsis line up from its end.
        labels: list[str | int] = [*head, *range(len(head + tail) - len(shape), 0), *tail]
        for label, dim in zip(labels, shape, strict=False):
            if isinstance(dim, int):
                sizes.setdefault(label, set()).add(dim)
    if all(len(found) == 1 for found in sizes.values()):
        return None
    return f"It broadcasts an axis of size 1, which {site.target} does not do in Einsum."


def _einsum_terms(site: TargetSite) -> list[str]:
    return str(site.attribute("equation", "")).replace(" ", "").partition("->")[0].split(",")


def integer_base(site: TargetSite) -> str | None:
    if site.dtype(0) not in _INTEGERS:
        return None
    return f"Its base, {site.name(0)}, is {site.dtype(0)}, but {site.target} needs a float."


def integer_exponent(site: TargetSite) -> str | None:
    if site.dtype(1) not in _INTEGERS or integer_base(site):
        return None
    return f"Its exponent, {site.name(1)}, is {site.dtype(1)}, but {site.target} needs a float."


def mixed_statistics(site: TargetSite) -> str | None:
    dtypes = sorted({"FP32" if t == "FP64" else t for t in map(site.dtype, range(5)) if t})
    if len(dtypes) < 2:
        return None
    return f"Its inputs mix {' and '.join(dtypes)}, but {site.target} needs them in one type."


def scales_by_channel(site: TargetSite) -> str | None:
    if site.survey.opset < 21 or site.shape(1) == (site.attribute("num_groups"),):
        return None
    return (
        f"It has a scale for each channel, as from opset 21, but {site.target} takes only one for "
        f"each group."
    )


def stored_pattern(site: TargetSite) -> str | None:
    value = site.input(0)
    if value is None or not site.survey.stored(value):
        return None
    return f"It takes its shape from the constant {site.name(0)}, which {site.target} refuses."


def unequal_directions(site: TargetSite) -> str | None:
    if site.attribute("direction") != "bidirectional":
        return None
    count = {"RNN": 2, "GRU": 4, "LSTM": 6}[site.node.op_type]
    for name in ("activations", "activation_alpha", "activation_beta"):
        given = list(site.attribute(name, ()))
        if len(given) == count and given[: count // 2] != given[count // 2 :]:
            return f"Its {name} differ between the two directions, which {site.target} refuses."
    return None


def half_precision_lengths(site: TargetSite) -> str | None:
    if site.input(4) is None or site.dtype(0) not in ("FP16", "BF16"):
        return None
    return f"It is {site.dtype(0)}, but {site.target} takes sequence_lens only in FP32."


def huge_window(site: TargetSite) -> str | None:
    window = site.attribute("kernel_shape", ())
    limit = _LARGEST_WINDOW.get(len(window))
    if limit is None or math.prod(window) < limit:
        return None
    return (
        f"Its window, {format_shape(window)}, has {math.prod(window)} elements, but {site.target} "
        f"takes fewer than {limit}."
    )


def complex_signal(site: TargetSite) -> str | None:
    shape = site.shape(0)
    if shape is None or len(shape) != 3 or shape[-1] != 2:
        return None
    return f"{site.name(0)} is complex, but {site.target} transforms only real signals."


def asymmetric_pads(site: TargetSite) -> str | None:
    pads = list(site.attribute("pads", ()))
    if pads[: len(pads) // 2] == pads[len(pads) // 2 :]:
        return None
    return f"Its pads are {format_shape(pads)}, but {site.target} pads both ends of an axis alike."
