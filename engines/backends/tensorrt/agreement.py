"""Compares what the parser made of each tensor with what the rules infer.

The parser ignores some attributes without a word. Where that changes a shape or a type, it shows
here, on a machine with no GPU too.
"""

import re
from collections.abc import Iterable

from engines.backends.build_request import BuildRequest
from engines.backends.tensorrt.layers import Layer
from engines.backends.tensorrt.library import datatype_of, trt
from engines.records.report import Finding, TensorFact
from engines.text import quote

_RENAMED = re.compile(r"(.*)_\d+", re.DOTALL)
# In a weakly typed network the builder chooses among these later.
_PRECISIONS = {"FP64", "FP32", "FP16", "BF16", "INT8"}


def misreadings(
    network: "trt.INetworkDefinition",
    parser: "trt.OnnxParser",
    layers: list[Layer],
    request: BuildRequest,
    *,
    weakly_typed: bool,
) -> list[Finding]:
    """A finding on the first tensor that differs, if any. Later ones may only follow from it."""
    tensors = _tensors(network, request.expected)
    for name, expected in request.expected.items():
        if name not in tensors:
            continue
        found = _describe(tensors[name])
        if _shapes_differ(found, expected) or _types_differ(found, expected, weakly_typed):
            node = _producer(name, parser, layers, request.operators)
            return [
                Finding(
                    severity="error",
                    code="parser-misread",
                    node=node,
                    op=request.operators.get(node or ""),
                    message=f"TensorRT's parser misreads {'this node' if node else 'the model'}: "
                    f"it makes {quote(name)} {_spell(found)}, but ONNX defines {_spell(expected)}.",
                    fix="Export this step with other operators or attributes.",
                )
            ]
    return []


def _tensors(network: "trt.INetworkDefinition", names: Iterable[str]) -> "dict[str, trt.ITensor]":
    """By their names in the main graph."""
    layers = map(network.get_layer, range(network.num_layers))
    made = (layer.get_output(index) for layer in layers for index in range(layer.num_outputs))
    tensors = {tensor.name: tensor for tensor in made if tensor is not None}
    # The parser numbers a name that is taken, so the plain one may be that of a subgraph's tensor.
    for name in tensors.keys() - set(names):
        if renamed := _RENAMED.fullmatch(name):
            tensors.pop(renamed[1], None)
    outputs = map(network.get_output, range(network.num_outputs))
    return tensors | {tensor.name: tensor for tensor in outputs}


def _describe(tensor: "trt.ITensor") -> TensorFact:
    try:
        shape = [None if size < 0 else size for size in tuple(tensor.shape)]
    except ValueError:  # TensorRT cannot compute it, and the builder will say why.
        shape = None
    return TensorFact(datatype=datatype_of(tensor.dtype), shape=shape)


def _shapes_differ(found: TensorFact, expected: TensorFact) -> bool:
    if found.shape is None or expected.shape is None:
        return False
    return len(found.shape) != len(expected.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(found.shape, expected.shape, strict=True)
    )


def _types_differ(found: TensorFact, expected: TensorFact, weakly_typed: bool) -> bool:
    pair = found.datatype, expected.datatype
    if expected.datatype in (None, found.datatype) or pair == ("FP32", "FP64"):
        return False
    return not (weakly_typed and _PRECISIONS.issuperset(pair))


def _producer(
    name: str, parser: "trt.OnnxParser", layers: list[Layer], nodes: Iterable[str]
) -> str | None:
    """A node that changes nothing passes on its input's tensor, so the last to have it made it."""
    for node in reversed(list(nodes)):
        index = 0
        while (tensor := parser.get_layer_output_tensor(node, index)) is not None:
            if tensor.name == name:
                return node
            index += 1
    return next((layer.node for layer in layers if name in layer.tensors), None)


def _spell(fact: TensorFact) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in fact.shape or ())
    return f"{fact.datatype or ''} {'' if fact.shape is None else f'[{sizes}]'}".strip()
