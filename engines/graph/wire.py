"""Finds the weights in a serialized model without reading them.

Protobuf parses all or nothing. To judge a model of gigabytes in a moment, the large initializers
are cut out of the bytes first, and only their places in the file are noted.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from mmap import mmap
from typing import NamedTuple

from engines.records.files import GraphLimits

# Field numbers in onnx.proto.
_MODEL_GRAPH, _GRAPH_NODE, _GRAPH_INITIALIZER, _TENSOR_RAW_DATA = 7, 1, 5, 9
_WAYS_TO_A_GRAPH = {
    "model": {_MODEL_GRAPH: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {_GRAPH_NODE: "node"},
    "node": {5: "attribute"},
    "attribute": {6: "graph", 11: "graph"},
}
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_LARGEST_INLINE = 4096


class Truncated(ValueError):
    """A field runs past the end of the bytes."""


@dataclass(frozen=True)
class Span:
    offset: int
    length: int


class _Field(NamedTuple):
    number: int
    delimited: bool
    start: int
    body: int
    end: int


def without_weights(data: mmap, limits: GraphLimits | None) -> tuple[bytes, list[Span | None]]:
    """Return the model less its large weights, and where each initializer's bytes lie, if cut.

    Raises:
        ValueError: The bytes are not protobuf.
        UnreadableModel: The main graph alone has too many nodes.
    """
    model = bytearray()
    spans: list[Span | None] = []
    for field in _fields(data, 0, len(data)):
        if field.number == _MODEL_GRAPH and field.delimited:
            model += _delimited(_MODEL_GRAPH, _strip_graph(data, field, spans, limits))
        else:
            model += data[field.start : field.end]
    return bytes(model), spans


def nests_deeper(model: bytes, levels: int) -> bool:
    """For a model that protobuf refuses, which it does with one that nests too deeply."""
    pending = [("model", 0, len(model), 0)]
    with suppress(ValueError):
        while pending:
            kind, start, end, depth = pending.pop()
            if depth > levels:
                return True
            for field in _fields(model, start, end):
                if field.delimited and (inner := _WAYS_TO_A_GRAPH[kind].get(field.number)):
                    pending.append((inner, field.body, field.end, depth + (kind == "attribute")))
    return False


def _strip_graph(
    data: mmap, graph: _Field, spans: list[Span | None], limits: GraphLimits | None
) -> bytearray:
    kept, nodes = bytearray(), 0
    for field in _fields(data, graph.body, graph.end):
        nodes += field.number == _GRAPH_NODE
        if limits and nodes > limits.nodes:
            raise limits.too_large()
        if field.number == _GRAPH_INITIALIZER and field.delimited:
            tensor, span = _strip_tensor(data, field)
            kept += _delimited(_GRAPH_INITIALIZER, tensor)
            spans.append(span)
        else:
            kept += data[field.start : field.end]
    return kept


def _strip_tensor(data: mmap, tensor: _Field) -> tuple[bytearray, Span | None]:
    kept, span = bytearray(), None
    for field in _fields(data, tensor.body, tensor.end):
        if field.number == _TENSOR_RAW_DATA and field.end - field.body > _LARGEST_INLINE:
            span = Span(field.body, field.end - field.body)
        else:
            kept += data[field.start : field.end]
    return kept, span


def _fields(data: mmap | bytes, position: int, limit: int) -> Iterator[_Field]:
    while position < limit:
        tag, body = _varint(data, position, limit)
        number, kind = tag >> 3, tag & 7
        if number == 0 or kind not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise ValueError(f"no protobuf field starts at byte {position}")
        if kind == _VARINT:
            end = _varint(data, body, limit)[1]
        elif kind == _DELIMITED:
            length, body = _varint(data, body, limit)
            end = body + length
        else:
            end = body + (8 if kind == _FIXED64 else 4)
        if end > limit:
            raise Truncated(f"expected at least {end:,} bytes, but got {limit:,}")
        yield _Field(number, kind == _DELIMITED, position, body, end)
        position = end


def _varint(data: mmap | bytes, position: int, limit: int) -> tuple[int, int]:
    value = 0
    for index in range(position, min(position + 10, limit)):
        value |= (data[index] & 0x7F) << 7 * (index - position)
        if data[index] < 0x80:
            return value, index + 1
    if limit < position + 10:
        raise Truncated(f"expected more than {limit:,} bytes")
    raise ValueError(f"the number at byte {position} does not end")


def _delimited(number: int, body: bytearray) -> bytearray:
    head, length = bytearray([number << 3 | _DELIMITED]), len(body)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return head + body
