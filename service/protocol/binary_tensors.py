"""Tensors as Triton's binary blocks: little-endian and row-major."""

import math
import struct

import numpy as np

from engines.datatypes import NUMPY_TYPES, Array
from engines.text import format_shape, quote
from service.errors import BadRequest

_LENGTH = struct.Struct("<I")


def from_binary(
    name: str,
    datatype: str,
    shape: tuple[int, ...],
    body: bytes | memoryview,
    offset: int,
    size: int,
) -> Array:
    """Return the block at `offset`, flat. Numbers are a view of the body, not a copy."""
    count = math.prod(shape)
    if datatype == "BYTES":
        return _read_strings(name, count, bytes(body[offset : offset + size]))
    dtype = NUMPY_TYPES[datatype]
    if size != count * dtype.itemsize:
        raise BadRequest(
            f"Input {quote(name)}, {datatype} of shape {format_shape(shape)}, needs "
            f"{count * dtype.itemsize:,} bytes, but its binary_data_size is {size:,}."
        )
    array = np.frombuffer(body, dtype, count, offset)
    if datatype == "BOOL" and count and (largest := array.view(np.uint8).max()) > 1:
        raise BadRequest(f"Input {quote(name)} is BOOL, so expected 0 or 1, but got {largest}.")
    # The JSON before the block has any length, and native kernels may assume aligned elements.
    return array if array.flags.aligned else array.copy()


def to_binary(array: Array, datatype: str) -> bytes | memoryview:
    if datatype != "BYTES":
        return array.tobytes() if array.nbytes < 16384 else array.ravel().view(np.uint8).data
    elements = [text.encode() for text in array.flat]
    return b"".join(_LENGTH.pack(len(element)) + element for element in elements)


def _read_strings(name: str, count: int, block: bytes) -> Array:
    strings: list[str] = []
    position = 0
    while position < len(block) and len(strings) < count:
        start = position + _LENGTH.size
        position = start + int.from_bytes(block[position:start], "little")
        if position > len(block):
            raise BadRequest(
                f"Element {len(strings):,} of input {quote(name)} ends at byte {position:,}, but "
                f"its block has {len(block):,}."
            )
        try:
            strings.append(block[start:position].decode())
        except UnicodeDecodeError:
            raise BadRequest(
                f"ONNX strings are UTF-8, but element {len(strings):,} of input {quote(name)} is "
                f"{block[start:position][:24]!r}."
            ) from None
    if len(strings) < count or position < len(block):
        got = "more" if position < len(block) else f"{len(strings):,}"
        raise BadRequest(f"Input {quote(name)} needs {count:,} strings, but its block has {got}.")
    return np.array(strings, object)
