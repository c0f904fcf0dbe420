"""The DLA layer that each operator becomes, and the limits of those without a window.

A judge yields its objections. It is not resumed after a refusal, so it may rely on what it has
checked before, and on static shapes.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import onnx_ir as ir

from engines.operators.traits import MATRIX_PRODUCTS, QDQ, RESIZES, op_of
from engines.placement import limits, windows
from engines.placement.quantization import int8_range
from engines.placement.sites import DlaSite, Doubt, Objection, Shape

Judge = Callable[[DlaSite], Iterator[Objection]]


def constant_parameters(site: DlaSite) -> Iterator[Objection]:
    if site.varies():
        yield "The DLA needs constant parameters, but here one is computed at run time."


def clip(site: DlaSite) -> Iterator[Objection]:
    yield from constant_parameters(site)
    low, high = (
        site.attribute(name, default) if (given := site.constant(index)) is None else given.item()
        for index, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    least, most = limits.CLIP_CEILING
    if low != 0 or not (least <= high <= most or high == math.inf):
        yield f"The DLA clips at 0 and at {least} to {most}, not at {low:g} and {high:g}."


def elementwise(site: DlaSite) -> Iterator[Objection]:
    rank = len(site.result_shape)
    whole = _as_nchw(site.result_shape, rank)
    batch, channels = whole[:2]
    shapes = [_as_nchw(site.shape(index), rank) for index in range(len(site.node.inputs))]
    for index, shape in enumerate(shapes):
        # A constant serves every member of the batch.
        batches = (batch,) if site.input(index) in site.data else (1, batch)
        fits = shape[0] in batches and shape[1:] in (whole[1:], (channels, 1, 1), (1, 1, 1))
        if not fits or whole not in shapes:
            yield (
                f"The DLA broadcasts one operand, from NC11 or N111, but here "
                f"{list(site.shape(index))} becomes {list(site.result_shape)}."
            )


def _as_nchw(shape: Shape, rank: int) -> Shape:
    shape = (1,) * (rank - len(shape)) + shape
    if rank == 2:
        return (*shape, 1, 1)
    shape = (1,) * (4 - rank) + shape
    return (math.prod(shape[:-3]), *shape[-3:])


def comparison(site: DlaSite) -> Iterator[Objection]:
    result = site.node.outputs[0]
    if result.is_graph_output() or not all(_casts_for_dla(n, site) for n in result.consumers()):
        yield "On the DLA, the result of a comparison must be cast straight to FP16 or INT8."
    yield from elementwise(site)


def _casts_for_dla(node: ir.Node, site: DlaSite) -> bool:
    to = node.attributes.get_int("to") if op_of(node) == "Cast" else None
    narrowed = to == ir.DataType.FLOAT and site.scene.narrows_fp32
    return narrowed or to in (ir.DataType.FLOAT16, ir.DataType.INT8)


def local_response(site: DlaSite) -> Iterator[Objection]:
    yield from _rank_four(site)
    if (size := site.attribute("size")) not in limits.LRN_WINDOWS:
        yield f"The DLA's LRN has a window of 3, 5, 7 or 9, but this one is {size}."


def concatenation(site: DlaSite) -> Iterator[Objection]:
    if (axis := site.axis(1)) != len(site.shape()) - 3:
        yield f"The DLA joins tensors along channels, the third axis from last, not axis {axis}."
    if len(site.node.inputs) < 2:
        yield "The DLA joins 2 or more tensors, but here is only 1."


def resize(site: DlaSite) -> Iterator[Objection]:
    yield from constant_parameters(site)
    yield from _rank_four(site)
    modern = site.node.op_type == "Resize" and site.scene.opset >= 11
    if site.input(3) is not None:
        yield "The DLA resizes by scales, not to given sizes."
    mode = site.attribute("mode", "nearest")
    form = (
        mode,
        site.attribute("coordinate_transformation_mode", "half_pixel" if modern else "asymmetric"),
        site.attribute("nearest_mode", "round_prefer_floor" if modern else "floor")
        if mode == "nearest"
        else None,
    )
    if form not in limits.RESIZE_FORMS:
        yield f"The DLA has no resize of the form {', '.join(filter(None, form))}."
    given = site.constant(2 if modern else 1)
    scales = np.ravel(site.attribute("scales", []) if given is None else given).tolist()
    allowed = limits.RESIZE_SCALES[mode]
    if len(scales) != 4 or scales[:2] != [1, 1] or any(s not in allowed for s in scales):
        yield (
            f"The DLA's {mode} resize takes 4 scales: 1, 1 and whole numbers up to {allowed[-1]}, "
            f"but they are {scales}."
        )


def slicing(site: DlaSite) -> Iterator[Objection]:
    yield from constant_parameters(site)
    yield from _keeps_batch(site)
    if (steps := site.constant(4)) is not None and (steps != 1).any():
        yield f"The DLA slices in steps of 1, but here they are {steps.tolist()}."


def softmax(site: DlaSite) -> Iterator[Objection]:
    shape, flattens = site.shape(), site.scene.opset < 13
    axis = site.axis(1 if flattens else -1)
    first = 1 if len(shape) == 2 else max(len(shape) - 3, 0)
    if axis < first:
        yield "The DLA's Softmax runs along C, H or W, not along the batch."
    if flattens and math.prod(shape[axis + 1 :]) > 1:
        yield "The DLA's Softmax runs along one axis, but before opset 13 this one spans several."
    if math.prod(shape[first:]) > shape[axis]:
        if shape[axis] > (longest := limits.LONGEST_APPROXIMATE_SOFTMAX):
            yield f"Beside other axes, the DLA's Softmax has at most {longest}, not {shape[axis]}."
        yield Doubt("dla-approximate", "Beside other axes, the DLA only approximates a Softmax.")


def shuffle(site: DlaSite) -> Iterator[Objection]:
    yield from constant_parameters(site)
    yield from _keeps_batch(site)
    if site.node.op_type == "Transpose":
        if site.attribute("perm", [3])[0] != 0:
            yield "The DLA cannot move the batch axis."
    elif any(
        op_of(node) in ("Slice", "Split", "Concat") and not site.scene.constants.computes(node)
        for node in (*site.node.predecessors(), *site.node.successors())
    ):
        yield "The DLA refuses a reshape that is next to a slice or a concatenation."


def reduction(site: DlaSite) -> Iterator[Objection]:
    yield from constant_parameters(site)
    yield from _keeps_batch(site)
    given = site.constant(1)
    axes = site.attribute("axes", []) if given is None else given.ravel().tolist()
    if site.node.op_type == "ReduceMax" and (not axes or any(axis % 4 == 0 for axis in axes)):
        yield "The DLA reduces over C, H and W, not over the batch."


def quantization(site: DlaSite) -> Iterator[Objection]:
    if int8_range(site.node, site.scene.facts, site.scene.constants) is None:
        yield "The DLA quantizes to INT8 with one constant scale and a zero point of 0."


def _rank_four(site: DlaSite) -> Iterator[Objection]:
    if len(site.shape()) != 4 or len(site.result_shape) != 4:
        yield (
            f"The DLA needs 4 axes in and out here, but {list(site.shape())} becomes "
            f"{list(site.result_shape)}."
        )


def _keeps_batch(site: DlaSite) -> Iterator[Objection]:
    yield from _rank_four(site)
    if (before := site.shape()[0]) != (after := site.result_shape[0]):
        yield f"The DLA cannot change the batch, which here goes from {before} to {after}."


def _no_limits(site: DlaSite) -> Iterator[Objection]:
    yield from ()


_LAYERS: tuple[tuple[str, Judge, Iterable[str]], ...] = (
    ("convolution", windows.convolution, ("Conv",)),
    ("1x1 convolution", windows.fully_connected, MATRIX_PRODUCTS),
    ("deconvolution", windows.deconvolution, ("ConvTranspose",)),
    ("pooling", windows.pooling, ("MaxPool", "AveragePool")),
    ("activation", _no_limits, ("Relu", "LeakyRelu", "Sigmoid", "Tanh")),
    ("activation", clip, ("Clip",)),
    ("parametric ReLU", constant_parameters, ("PRelu",)),
    ("elementwise", elementwise, ("Add", "Sub", "Mul", "Div", "Pow", "Sum", "Max", "Min")),
    ("comparison", comparison, limits.COMPARISONS),
    ("unary", _no_limits, ("Abs", "Sin", "Cos", "Atan")),
    ("scale", constant_parameters, ("BatchNormalization",)),
    ("LRN", local_response, ("LRN",)),
    ("concatenation", concatenation, ("Concat",)),
    ("resize", resize, RESIZES),
    ("slice", slicing, ("Slice", "Split")),
    ("softmax", softmax, ("Softmax",)),
    ("shuffle", shuffle, ("Reshape", "Transpose")),
    ("reduce", reduction, ("GlobalMaxPool", "ReduceMax")),
    ("quantization", quantization, QDQ),
)
LAYERS = {op: (layer, judge) for layer, judge, operators in _LAYERS for op in operators}
