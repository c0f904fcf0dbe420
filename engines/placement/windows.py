"""The DLA's limits on convolution, deconvolution and pooling."""

import math
from collections.abc import Iterator, Sequence

from engines.placement import limits
from engines.placement.sites import DlaSite, Doubt, Objection


def convolution(site: DlaSite) -> Iterator[Objection]:
    yield from _constant_weights(site)
    kernel = site.shape(1)[2:]
    yield from _window(site, kernel, limits.CONVOLUTION)
    pads = padding(site, kernel)
    if any(pad >= side for pad, side in zip(pads, kernel * 2, strict=False)):
        yield f"The DLA needs padding smaller than the kernel {list(kernel)}, but it is {pads}."
    (channels, _, width), (dilation, _) = site.shape()[1:], site.attribute("dilations", (1, 1))
    yield from _buffer(site, channels, width, kernel, dilation)


def fully_connected(site: DlaSite) -> Iterator[Objection]:
    """It runs as a 1x1 convolution, with a row for each member of the batch."""
    yield from _constant_weights(site)
    if len(site.shape(1)) != 2 or len(site.shape()) < 2 or site.attribute("transA", 0):
        yield "The DLA multiplies only untransposed rows by a matrix, as a 1x1 convolution."
    if (rows := math.prod(site.shape()[:-1])) > limits.LARGEST_BATCH:
        yield f"The DLA takes at most {limits.LARGEST_BATCH} rows at once, but there are {rows}."


def deconvolution(site: DlaSite) -> Iterator[Objection]:
    yield from _constant_weights(site)
    kernel, strides = site.shape(1)[2:], tuple(site.attribute("strides", (1, 1)))
    yield from _window(site, kernel, limits.DECONVOLUTION)
    for name, sides in ("kernel", kernel), ("stride", strides):
        if sides[0] == sides[1] and sides[0] in limits.DECONVOLUTION_DISABLED_SQUARES:
            yield f"The DLA's deconvolution has no square {name} of 23 to 32, such as {sides[0]}."
    axes = zip(site.shape()[2:], kernel, strides, strict=True)
    if site.result_shape[2:] != tuple((size - 1) * step + side for size, side, step in axes):
        yield "The DLA's deconvolution neither pads nor crops its output."
    if strides != kernel:
        yield Doubt(
            "dla-uncertain", "A deconvolution is safe on the DLA only with stride = kernel."
        )


def pooling(site: DlaSite) -> Iterator[Objection]:
    yield from _window(site, tuple(site.attribute("kernel_shape", ())), limits.POOLING)


def padding(site: DlaSite, kernel: Sequence[int]) -> list[int]:
    """The pads at the start of both axes and then at their end, with `auto_pad` worked out."""
    if (
        not site.attribute("auto_pad", "").startswith("SAME")
        or site.node.op_type == "ConvTranspose"
    ):
        return list(site.attribute("pads", [0] * 4))
    totals = [
        max((out - 1) * stride + (side - 1) * dilation + 1 - size, 0)
        for size, out, side, stride, dilation in zip(
            site.shape()[2:],
            site.result_shape[2:],
            kernel,
            site.attribute("strides", (1, 1)),
            site.attribute("dilations", (1, 1)),
            strict=True,
        )
    ]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _constant_weights(site: DlaSite) -> Iterator[Objection]:
    if site.varies():
        yield "The DLA needs constant weights and biases, but here one is computed at run time."


def _window(site: DlaSite, kernel: Sequence[int], allowed: limits.Window) -> Iterator[Objection]:
    if len(kernel) != 2:
        yield f"The DLA slides windows over 2 spatial axes, but this one has {len(kernel)}."
    strips = limits.DECONVOLUTION_STRIPS if allowed is limits.DECONVOLUTION else ()
    for name, sizes, span in (
        ("kernel", kernel, allowed.kernel),
        ("stride", site.attribute("strides", (1, 1)), allowed.stride),
        ("padding", padding(site, kernel), allowed.padding),
        ("dilation", site.attribute("dilations", (1, 1)), allowed.dilation),
        ("group count", [site.attribute("group", 1)], allowed.groups),
    ):
        is_strip = name in ("kernel", "stride") and min(sizes) == 1 and max(sizes) in strips
        if not is_strip and any(size not in span for size in sizes):
            takes = f"{span[0]} to {span[-1]}" if len(span) > 1 else f"{span[0]}"
            yield f"The DLA takes a {name} of {takes} here, but it is {list(sizes)}."


def _buffer(
    site: DlaSite, channels: int, width: int, kernel: Sequence[int], dilation: int
) -> Iterator[Objection]:
    depth = channels * (1 if site.in_int8 else 2)
    weight_banks = math.ceil(depth * math.prod(kernel) / limits.BANK_BYTES)
    entries = math.ceil(math.ceil(depth / limits.ATOM_BYTES) * width / limits.ATOMS_PER_ENTRY)
    data_banks = math.ceil(entries * ((kernel[0] - 1) * dilation + 1) / limits.ENTRIES_PER_BANK)
    if weight_banks + data_banks > limits.BUFFER_BANKS:
        yield Doubt(
            "dla-convolution-buffer",
            f"It needs {weight_banks + data_banks} banks of the DLA's convolution buffer, which "
            f"has {limits.BUFFER_BANKS}, so TensorRT may move it to the GPU.",
        )
