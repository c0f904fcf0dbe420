"""Nodes that the parser takes without complaint, and reads as something else."""

from engines.support.survey import TargetSite

OTHER_RESULTS = "so the engine builds but gives other results"

_WITH_BETA = {"affine", "hardsigmoid", "scaledtanh"}
_READERS = {
    "activation_alpha": _WITH_BETA | {"elu", "leakyrelu", "thresholdedrelu"},
    "activation_beta": _WITH_BETA,
}


def misdealt_coefficients(site: TargetSite) -> str | None:
    """ONNX deals the values to the activations that have one. The parser deals them to all."""
    activations = [str(name).lower() for name in site.attribute("activations", ())]
    for name, readers in _READERS.items():
        given = dict(enumerate(site.attribute(name, ())))
        places = [place for place, activation in enumerate(activations) if activation in readers]
        if any(given.get(turn) != given.get(place) for turn, place in enumerate(places)):
            return (
                f"{site.target} gives the first values of its {name} to activations that have no "
                f"such coefficient, {OTHER_RESULTS}."
            )
    return None


def shorter_last_block(site: TargetSite) -> str | None:
    size, data, scale = site.attribute("block_size"), site.shape(0), site.shape(1)
    if not size or not data:
        return None
    axis = site.attribute("axis", 1) % len(data)
    length = data[axis]
    if not scale or not isinstance(length, int) or length <= size or length % size == 0:
        return None
    return (
        f"Its block_size, {size}, leaves a shorter last block of the {length} elements, but "
        f"{site.target} ignores block_size and takes all blocks to be equally long."
    )


def unsaturated(site: TargetSite) -> str | None:
    if site.attribute("saturate", 1) or site.survey.dtype(site.node.outputs[0]) != "FLOAT8E4M3FN":
        return None
    return f"Its saturate is 0, which {site.target} ignores, {OTHER_RESULTS}."


def window_in_the_padding(site: TargetSite) -> str | None:
    """ONNX drops a last window that would start beyond the input. The parser keeps it."""
    if not site.attribute("ceil_mode") or site.attribute("auto_pad", "NOTSET") != "NOTSET":
        return None
    window = site.attribute("kernel_shape", ())
    rank = len(window)
    pads, strides = site.attribute("pads", [0] * 2 * rank), site.attribute("strides", [1] * rank)
    lengths = (site.shape_in_profile(0) or (None,) * (rank + 2))[2:]
    axes = zip(lengths, window, strides, pads[:rank], pads[rank:], strict=False)
    for length, size, stride, before, after in axes:
        if isinstance(length, int):
            last_start = -((size - length - before - after) // stride) * stride
            is_beyond = last_start >= length + before
        else:
            is_beyond = after + stride > size
        if is_beyond:
            return (
                f"With ceil_mode, its last window can start in the padding. ONNX drops that window "
                f"and {site.target} keeps it, {OTHER_RESULTS}."
            )
    return None
