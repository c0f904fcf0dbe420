"""Tensors as Triton's binary blocks: little-endian and row-major."""

import struct

import numpy as np

from engines.datatypes import Array
from engines.text import quote
from service.errors import BadRequest
from service.protocol.slots import Slot

_LENGTH = struct.Struct("<I")
_QUICKER_TO_COPY = 16384  # Bytes. Below this, a copy takes less time than making a view.


def from_binary(slot: Slot, body: bytes | memoryview, start: int, end: int) -> Array:
    """Numbers are a view of the body, not a copy."""
    if slot.datatype == "BYTES":
        return _read_strings(slot, bytes(body[start:end])).reshape(slot.shape)
    array: Array = np.ndarray(slot.shape, slot.dtype, body, start)
    if slot.datatype == "BOOL" and slot.count and (largest := array.view(np.uint8).max()) > 1:
        raise BadRequest(
            f"Input {quote(slot.name)} is BOOL, so expected 0 or 1, but got {largest}."
        )
    # The JSON before the block has any length, and native kernels may assume aligned elements.
    return array if array.flags.aligned else array.copy()


def to_binary(array: Array, datatype: str) -> bytes | memoryview:
    if datatype == "BYTES":
        elements = [each if isinstance(each, bytes) else each.encode() for each in array.flat]
        return b"".join(_LENGTH.pack(len(element)) + element for element in elements)
    if array.nbytes < _QUICKER_TO_COPY:
        return array.tobytes()
    return array.ravel().view(np.uint8).data


def string_of(slot: Slot, element: bytes, index: int) -> str | bytes:
    """An element of a BYTES input is text, unless the input takes files."""
    try:
        return element if slot.is_binary else element.decode()
    except UnicodeDecodeError:
        raise BadRequest(
            f"ONNX strings are UTF-8, but element {index:,} of input {quote(slot.name)} is "
            f"{element[:24]!r}."
        ) from None


def _read_strings(slot: Slot, block: bytes) -> Array:
    strings: list[str | bytes] = []
    name, count, position = slot.name, slot.count, 0
    while position < len(block) and len(strings) < count:
        start = position + _LENGTH.size
        position = start + int.from_bytes(block[position:start], "little")
        if position > len(block):
            raise BadRequest(
                f"Element {len(strings):,} of input {quote(name)} ends at byte {position:,}, but "
                f"its block has {len(block):,}."
            )
        strings.append(string_of(slot, block[start:position], len(strings)))
    if len(strings) < count or position < len(block):
        got = "more" if position < len(block) else f"{len(strings):,}"
        raise BadRequest(f"Input {quote(name)} needs {count:,} strings, but its block has {got}.")
    return np.array(strings, object)
