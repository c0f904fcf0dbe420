"""Tells what an output holds, and so how two answers are to be compared."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from engines.graph.topology import data_dependent, name_of, upstream
from engines.operators.traits import (
    CASTS,
    CONVOLUTIONS,
    ELEMENTWISE,
    INTEGER_MATRIX_PRODUCTS,
    MATRIX_PRODUCTS,
    MICROSOFT,
    QDQ,
    RESHAPES,
    RESIZES,
    op_of,
    ops,
)
from engines.records.accuracy import TOP_1
from engines.records.report import Port
from engines.records.signature import Signature

_BOXES = re.compile(r"box|(^|[^a-z])rect(s|angles?)?($|[^a-z])")
_SCORES = re.compile(r"logit|prob|score|class")
_EMBEDDINGS = re.compile(r"embed|hidden|feat|pool|latent|encod|present|(^|[^a-z])emb($|[^a-z])")
# These leave the axes, and the order of the values along each, as they are.
_KEEPS = CASTS | QDQ | {"Dropout", "Identity"}
_PRODUCTS = MATRIX_PRODUCTS | INTEGER_MATRIX_PRODUCTS | ops("MatMulNBits QGemm", MICROSOFT)
_NORMS = ops("LayerNormalization LpNormalization RMSNormalization") | ops(
    "SkipLayerNormalization", MICROSOFT
)
_IMAGES = CONVOLUTIONS | RESIZES | ops("ConvInteger QLinearConv")
_SOFTMAXES = ops("LogSoftmax Softmax")


@dataclass(frozen=True)
class Kind:
    measure: str
    axis: int = -1  # That of the classes, or of a vector's elements.
    is_unordered: bool = False  # Its entries were selected, and near ties can swap them.
    has_units: bool = False  # Each column may have its own, and a large one would hide the rest.
    mask: str | None = None  # The input that tells its tokens from padding.
    rivals: tuple["Kind", ...] = ()  # What else it may be. The lowest figure counts.


def kinds_of(model: ir.Model, signature: Signature) -> dict[str, Kind]:
    ports, varying = {port.name: port for port in signature.outputs}, data_dependent(model.graph)
    kinds = {}
    for value in model.graph.outputs:
        port = ports[name_of(value)]
        mask = _mask(port, signature)
        first, *rivals = (replace(k, mask=mask) for k in _kinds(value, port, varying, bool(mask)))
        kinds[port.name] = replace(first, rivals=tuple(rivals))
    return kinds


def class_scores(graph: ir.Graph) -> set[ir.Value]:
    """The values that are ranked, or named as scores, and their quantized forms."""
    ends = [value for value in graph.outputs if _SCORES.search(name_of(value).lower())]
    readers = [node for node in graph if op_of(node) in _SOFTMAXES | {"ArgMax", "TopK"}]
    found: set[ir.Value] = set()
    for value in (*ends, *(node.inputs[0] for node in readers)):
        while value is not None:
            found.add(value)
            node = value.producer()
            is_same = node and op_of(node) in _KEEPS | RESHAPES | {"Transpose"}
            value = node.inputs[0] if node and is_same else None
    return found


def _kinds(value: ir.Value, port: Port, varying: set[ir.Value], has_tokens: bool) -> list[Kind]:
    """All that the output may be."""
    name, shape = port.name.lower(), port.shape
    is_float = port.datatype in ("FP16", "BF16", "FP32", "FP64")
    has_vectors = shape is None or len(shape) > 1
    before = set(map(op_of, upstream([value])))
    is_selected = "NonMaxSuppression" in before
    last = _last_layer(value, varying)
    op = op_of(last) if last else None
    if is_float and _BOXES.search(name) and shape and shape[-1] == 4 and op not in _SOFTMAXES:
        boxes = Kind("iou", is_unordered=is_selected or "TopK" in before)
        return [boxes, Kind(TOP_1)] if _SCORES.search(name) and not is_selected else [boxes]
    if is_selected and has_vectors and shape and isinstance(shape[-1], int) and shape[-1] <= 8:
        return [Kind("matched", is_unordered=True)]
    if not is_float:
        return [Kind("equal")]
    if is_selected or op == "Sigmoid":
        return [Kind("closeness")]
    if last and op in _SOFTMAXES:
        return [Kind(TOP_1, last.attributes.get_int("axis", -1))]
    if not has_vectors:
        return [Kind("closeness")]
    if _SCORES.search(name):
        axes = [-1] if has_tokens else _class_axes(last, shape, varying)
        return [Kind(TOP_1, axis) for axis in axes]
    if _EMBEDDINGS.search(name) or op in _NORMS or (last and _divides_by_length(last)):
        return [Kind("cosine", 1 if op in _IMAGES else -1)]
    if op in _PRODUCTS and len(shape or ()) <= 3:  # Scores, or a regression.
        return [Kind(TOP_1), Kind("closeness", has_units=True)]
    return [Kind("closeness")]


def _class_axes(
    node: ir.Node | None, shape: Sequence[object] | None, varying: set[ir.Value]
) -> list[int]:
    """Where the layer that makes the classes puts them, or else each axis that may hold them."""
    if shape is not None and len(shape) == 2:
        return [-1]
    order = list(range(len(shape or ())))  # For each axis of the output, that of the node's result.
    while node and (op := op_of(node)) in ELEMENTWISE | RESIZES | {"Transpose"} and node.inputs[0]:
        if op == "Transpose":
            perm = node.attributes.get_ints("perm") or range(len(order))[::-1]
            order = [perm[axis] for axis in order]
        node = _last_layer(node.inputs[0], varying)
    if node and order and (op := op_of(node)) in _IMAGES | _PRODUCTS | _SOFTMAXES:
        made = 1 if op in _IMAGES else node.attributes.get_int("axis", -1)
        axis = order.index(made % len(order))
        return [-1 if axis == len(order) - 1 else axis]
    # The number of classes is fixed, and more than one.
    fixed = [axis for axis in (-1, 1) if shape and isinstance(n := shape[axis], int) and n > 1]
    return fixed or [-1, 1]


def _last_layer(value: ir.Value, varying: set[ir.Value]) -> ir.Node | None:
    """The node that makes a value, behind any casts, quantization, bias and scale."""
    while node := value.producer():
        sources = [each for each in node.inputs if each is not None and each in varying]
        if node.op_type == "Mul":  # A dynamic quantizer's scale varies too.
            sources = [each for each in sources if not _is_dynamic_scale(each)]
        is_affine = node.op_type in ("Add", "Sub", "Mul", "Div") and len(sources) == 1
        if not sources or not (is_affine or op_of(node) in _KEEPS):
            return node
        value = sources[0]
    return None


def _is_dynamic_scale(value: ir.Value) -> bool:
    node = value.producer()
    makers = [each.producer() for each in node.inputs if each] if node else []
    is_scaled = any(each and each.op_type == "DynamicQuantizeLinear" for each in makers)
    return node is not None and node.op_type == "Mul" and is_scaled


def _divides_by_length(node: ir.Node) -> bool:
    if node.op_type != "Div" or node.inputs[1] is None:
        return False
    return any(each.op_type in ("ReduceL2", "Sqrt") for each in upstream([node.inputs[1]], 4))


def _mask(port: Port, signature: Signature) -> str | None:
    if not port.shape or len(port.shape) != 3 or None in port.shape[:2]:
        return None
    masks = (each for each in signature.inputs if each.name.lower().endswith("attention_mask"))
    return next(
        (
            each.name
            for each in masks
            if each.shape == port.shape[:2] and str(each.datatype).startswith(("INT", "BOOL"))
        ),
        None,
    )
