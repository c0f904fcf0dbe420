"""JSON numbers straight into arrays, with no Python object for each.

The `data` arrays are cut out of a request's text, which leaves a small head. Whatever simdjson
does not take as it stands (NaN, 1.0 for an integer, a mistake) goes to json_tensors.py, so the
answer is always the one that a plain reading of the whole request gives.
"""

import re
import secrets
from collections.abc import Callable, Iterator
from contextvars import Context
from typing import Any

import numpy as np
import simdjson

from engines.datatypes import NUMPY_TYPES, Array
from engines.text import quote
from service.errors import BadRequest
from service.protocol.json_tensors import from_json, from_values
from service.protocol.json_text import check_nesting, parse_json, too_deep
from service.protocol.slots import Slot

Span = tuple[int, int]

# Stands in a head for an array that was cut out. It is random, so that no client sends it.
CUT = 2**60 + secrets.randbits(60)
_CUT_TEXT = b"%d" % CUT
_DATA_DEPTH = 3  # The request, its `inputs` and one input lie around `data`.
# Pieces of this size keep the parser's tables in the cache, and small whatever the request.
_PIECE = 1 << 16

_find_data = re.compile(rb'"data"\s*:\s*\[').search
_ROW_BREAK = re.compile(rb"\][\] \t\r\n]*,[\[ \t\r\n]*")
_NOT_SKELETON = bytes(set(range(256)) - set(b"[],"))

# For each datatype, simdjson's code and the type of the buffer that it fills.
_WIDE = {
    **dict.fromkeys(["FP16", "BF16", "FP32", "FP64"], ("d", NUMPY_TYPES["FP64"])),
    **dict.fromkeys(["INT8", "INT16", "INT32", "INT64"], ("i", NUMPY_TYPES["INT64"])),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32", "UINT64"], ("u", NUMPY_TYPES["UINT64"])),
}
_parse: Callable[[bytes], Any] = simdjson.Parser().parse
# Running in a copy of this does what np.errstate does, in a tenth of the time.
_OVERFLOW_RAISES = Context()
_OVERFLOW_RAISES.run(np.seterr, over="raise")


class _Irregular(Exception):
    """The text is ragged, has empty rows, or is no JSON."""


def cut_data(text: bytes, most_cuts: int) -> tuple[bytes, list[Span]]:
    """The text with CUT for each `data` array that holds no strings, and where those lie."""
    kept, spans, end, position = [], [], 0, 0
    while most_cuts and (found := _find_data(text, position)):
        most_cuts -= 1
        position = start = found.end() - 1
        # It ends at the last bracket before the next key, or before the end of its object.
        limit = text.find(b"}", start)
        key = text.find(b'"', start, limit)
        if (last := text.rfind(b"]", start, limit if key < 0 else key)) > 0:
            kept.append(text[end:start])
            position = end = last + 1
            spans.append((start, end))
    if not spans:
        return text, spans
    kept.append(text[end:])
    return _CUT_TEXT.join(kept), spans


def read_data(slot: Slot, text: bytes, span: Span, most_depth: int) -> Array:
    start, end = span
    try:
        if text.find(b"[", start + 1, end) > 0:
            flat = _flatten(text[start:end], most_depth)
            return _read_flat(slot, flat, 0, len(flat))
        return _read_flat(slot, text, start, end)
    except _Irregular:
        check_nesting(data := text[start:end], most_depth, _DATA_DEPTH)
    try:
        return from_json(slot, parse_json(data))
    except ValueError as error:
        raise BadRequest(f"The data of input {quote(slot.name)} is not JSON ({error}).") from None


def _read_flat(slot: Slot, text: bytes, start: int, end: int) -> Array:
    if end - start <= _PIECE:
        values = _read_piece(slot, text[start:end], 0)
        if len(values) != slot.count:
            raise slot.wrong_count(len(values))
        return values.reshape(slot.shape)

    if 2 * slot.count < end - start:  # Otherwise the text is too short to be worth an array.
        array, filled = np.empty(slot.count, slot.dtype), 0
        for piece in _pieces(text, start + 1, end - 1):
            values = _read_piece(slot, piece, filled)
            if not len(values):
                raise _Irregular
            if filled + len(values) > slot.count:
                break
            array[filled : filled + len(values)] = values
            filled += len(values)
        else:
            if filled == slot.count:
                return array.reshape(slot.shape)
    raise slot.wrong_count(text.count(b",", start, end) + 1)


def _pieces(text: bytes, start: int, end: int) -> Iterator[bytes]:
    """The values between two brackets, as shorter arrays."""
    view = memoryview(text)
    while (comma := text.find(b",", start + _PIECE, end)) > 0:
        yield b"".join((b"[", view[start:comma], b"]"))
        start = comma + 1
    yield b"".join((b"[", view[start:end], b"]"))


def _read_piece(slot: Slot, piece: bytes, first_index: int) -> Array:
    if (array := read_plain(slot, piece, None)) is not None:
        return array
    try:
        values = parse_json(piece)
    except ValueError:
        raise _Irregular from None
    return from_values(slot, values, first_index)


def read_plain(slot: Slot, text: bytes, shape: tuple[int, ...] | None) -> Array | None:
    """None unless the text is a short array of numbers that fit the slot and any shape given.

    It must have no inner brackets, which simdjson would flatten however ragged they are.
    """
    # A longer piece holds padding or junk, and the parser would keep its grown tables for good.
    if len(text) > 2 * _PIECE or (widened := _WIDE.get(slot.datatype)) is None:
        return None
    code, dtype = widened
    try:
        numbers = _parse(text).as_buffer(of_type=code)
        count = numbers.size // 8
        if shape is not None and count != slot.count:
            return None
        wide: Array = np.ndarray(count if shape is None else shape, dtype, numbers)
        if slot.datatype == "FP32":
            return _OVERFLOW_RAISES.copy().run(wide.astype, slot.dtype)
        return wide if slot.dtype == dtype else _narrow(wide, slot)
    except (ValueError, TypeError, RuntimeError, ArithmeticError):
        return None  # RuntimeError also means that another thread is using the parser.


def _narrow(wide: Array, slot: Slot) -> Array:
    with np.errstate(over="ignore"):
        narrow = wide.astype(slot.dtype)
    if (np.isinf(narrow) if wide.dtype.kind == "f" else narrow != wide).any():
        raise OverflowError
    return narrow


def _flatten(text: bytes, most_depth: int) -> bytes:
    """Nested rows of one length, as one flat array."""
    skeleton = text.translate(None, _NOT_SKELETON)
    depth = len(skeleton) - len(skeleton.lstrip(b"["))
    if _DATA_DEPTH + depth > most_depth:
        raise too_deep(most_depth)
    if not _is_regular(skeleton, depth):
        raise _Irregular
    values = _ROW_BREAK.sub(b",", text).lstrip(b"[ \t\r\n").rstrip(b"] \t\r\n")
    if b"[" in values or b"]" in values:
        raise _Irregular
    return b"[%b]" % values


def _is_regular(skeleton: bytes, depth: int) -> bool:
    """Whether the brackets and commas are those of the first row, repeated at each level."""
    row = b""
    for level in range(1, depth + 1):
        length = skeleton.find(b"]" * level) + level - (depth - level)
        repeats = (length - 1) // (len(row) + 1)
        row = b"[%b%b]" % ((row + b",") * (repeats - 1), row)
    return row == skeleton
