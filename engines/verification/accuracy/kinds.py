"""Tells what an output holds, and so how two answers are to be compared."""

import re
from dataclasses import dataclass, replace

import onnx_ir as ir

from engines.graph.topology import data_dependent, name_of, upstream
from engines.operators.traits import (
    CASTS,
    CONVOLUTIONS,
    INTEGER_MATRIX_PRODUCTS,
    MATRIX_PRODUCTS,
    MICROSOFT,
    QDQ,
    RESIZES,
    op_of,
    ops,
)
from engines.records.accuracy import TOP_1
from engines.records.report import Port
from engines.records.signature import Signature

_BOXES = re.compile(r"box|rect")
_SCORES = re.compile(r"logit|prob|score|class")
_EMBEDDINGS = re.compile(r"embed|hidden|feat|pool|latent|encod|present|(^|[^a-z])emb($|[^a-z])")
# These leave the axes, and the order of the values along each, as they are.
_KEEPS = CASTS | QDQ | {"Dropout", "Identity"}
_PRODUCTS = MATRIX_PRODUCTS | INTEGER_MATRIX_PRODUCTS | ops("MatMulNBits QGemm", MICROSOFT)
_NORMS = ops("LayerNormalization LpNormalization RMSNormalization") | ops(
    "SkipLayerNormalization", MICROSOFT
)
_IMAGES = CONVOLUTIONS | RESIZES


@dataclass(frozen=True)
class Kind:
    measure: str
    axis: int = -1  # That of the classes, or of a vector's elements.
    is_guess: bool = False  # Only its last layer speaks for scores, so it may be a regression.
    is_unordered: bool = False  # Its entries were selected, and near ties can swap them.
    mask: str | None = None  # The input that tells its tokens from padding.


def kinds_of(model: ir.Model, signature: Signature) -> dict[str, Kind]:
    ports, varying = {port.name: port for port in signature.outputs}, data_dependent(model.graph)
    kinds = {}
    for value in model.graph.outputs:
        port = ports[name_of(value)]
        kinds[port.name] = replace(_kind(value, port, varying), mask=_mask(port, signature))
    return kinds


def _kind(value: ir.Value, port: Port, varying: set[ir.Value]) -> Kind:
    name, shape = port.name.lower(), port.shape
    is_float = port.datatype in ("FP16", "BF16", "FP32", "FP64")
    has_vectors = shape is None or len(shape) > 1
    before = set(map(op_of, upstream([value])))
    is_selected = "NonMaxSuppression" in before
    if is_float and _BOXES.search(name) and shape and shape[-1] == 4:
        return Kind("iou", is_unordered=is_selected or "TopK" in before)
    if is_selected and has_vectors and shape and isinstance(shape[-1], int) and shape[-1] <= 8:
        return Kind("matched", is_unordered=True)
    if not is_float:
        return Kind("equal")
    last = _last_layer(value, varying)
    op = op_of(last) if last else None
    if is_selected or op == "Sigmoid":
        return Kind("closeness")
    if last and op in ("Softmax", "LogSoftmax"):
        return Kind(TOP_1, last.attributes.get_int("axis", -1))
    if not has_vectors:
        return Kind("closeness")
    is_map = op in _IMAGES or (len(shape or ()) > 3 and op not in {"Transpose", *_PRODUCTS})
    if _SCORES.search(name):
        return Kind(TOP_1, 1 if is_map else -1)
    if _EMBEDDINGS.search(name) or op in _NORMS or (last and _divides_by_length(last)):
        return Kind("cosine", 1 if op in _IMAGES else -1)
    if op in _PRODUCTS and len(shape or ()) <= 3:
        return Kind(TOP_1, is_guess=True)
    return Kind("closeness")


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
