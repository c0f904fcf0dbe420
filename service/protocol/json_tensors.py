"""Tensors as JSON values. A value that does not fit its datatype is refused, never coerced."""

import base64
import json
import math
from collections.abc import Callable
from itertools import chain
from typing import Any, NoReturn

import numpy as np
import orjson

from engines.datatypes import NUMPY_TYPES, Array
from engines.text import quote
from service.errors import BadRequest
from service.protocol.slots import Slot

_FLOATS = {"FP16", "BF16", "FP32", "FP64"}
# Past this, a number written as a float no longer says which integer was meant.
_EXACT_IN_A_FLOAT = 2**53
_INFINITIES = {math.inf: b"Infinity", -math.inf: b"-Infinity"}
_N = ord("n")


class _WrongValue(Exception):
    """Says what was expected, given a test that each value should have passed."""

    def __init__(self, expected: str, is_right: Callable[[Any], bool]) -> None:
        self.expected, self.is_right = expected, is_right


def from_json(slot: Slot, data: Any) -> Array:
    values = _flatten(slot.name, data if isinstance(data, list) else [data])
    if len(values) != slot.count:
        raise slot.wrong_count(len(values))
    return from_values(slot, values).reshape(slot.shape)


def from_values(slot: Slot, values: list[Any], first_index: int = 0) -> Array:
    """Convert a flat run of the input's elements."""
    datatype, types = slot.datatype, set(map(type, values))
    try:
        if datatype in _FLOATS:
            return _floats(values, types, datatype)
        if datatype == "BOOL":
            return _booleans(values, types)
        if datatype == "BYTES":
            return _files(values) if slot.is_binary else _strings(values)
        return _integers(values, types, datatype)
    except _WrongValue as wrong:
        _refuse(slot, values, first_index, wrong)


def to_json(array: Array, datatype: str) -> bytes:
    """Write the elements, flat. Non-finite values become NaN, Infinity and -Infinity."""
    flat = array.ravel()
    if datatype == "BYTES":
        return orjson.dumps(flat.tolist())
    if datatype in ("FP16", "BF16"):
        flat = flat.astype(np.float32)
    text = orjson.dumps(flat, option=orjson.OPT_SERIALIZE_NUMPY)
    if _N not in text:  # It writes null for those, and no number or boolean has that letter.
        return text
    spellings = (_INFINITIES.get(value, b"NaN") for value in flat[~np.isfinite(flat)].tolist())
    return text.replace(b"null", b"%b") % tuple(spellings)


def _flatten(name: str, values: list[Any]) -> list[Any]:
    while list in (types := set(map(type, values))):
        if len(types) > 1:
            raise BadRequest(f"The data of input {quote(name)} mixes lists with values.")
        if len(lengths := set(map(len, values))) > 1:
            raise BadRequest(
                f"The data of input {quote(name)} is ragged: expected rows of one length, but got "
                f"lengths from {min(lengths)} to {max(lengths)}."
            )
        values = list(chain.from_iterable(values))
    return values


def _floats(values: list[Any], types: set[type], datatype: str) -> Array:
    if not types <= {float, int}:
        raise _WrongValue("numbers", lambda value: type(value) in (float, int))
    try:
        return _narrow(values, datatype)
    except OverflowError:
        raise _WrongValue("numbers in its range", lambda value: _fits(value, datatype)) from None


def _narrow(values: list[Any], datatype: str) -> Array:
    wide = np.array(values, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = wide.astype(NUMPY_TYPES[datatype])
    infinite = np.isinf(narrow)
    if infinite.any() and np.isfinite(wide[infinite]).any():
        raise OverflowError
    return narrow


def _fits(value: float, datatype: str) -> bool:
    try:
        return abs(value) <= 1e4 or _narrow([value], datatype).size == 1
    except OverflowError:
        return False


def _integers(values: list[Any], types: set[type], datatype: str) -> Array:
    if not types <= {int}:
        if not all(map(_is_whole, values)):
            raise _WrongValue("integers", _is_whole)
        values = list(map(int, values))
    try:
        return np.array(values, NUMPY_TYPES[datatype])
    except OverflowError:
        limits = np.iinfo(NUMPY_TYPES[datatype])
        raise _WrongValue(
            f"integers from {limits.min} to {limits.max}",
            lambda value: limits.min <= value <= limits.max,
        ) from None


def _is_whole(value: Any) -> bool:
    if type(value) is float:
        return value.is_integer() and abs(value) < _EXACT_IN_A_FLOAT
    return type(value) is int


def _booleans(values: list[Any], types: set[type]) -> Array:
    if not types <= {bool}:
        raise _WrongValue("true or false", lambda value: type(value) is bool)
    return np.array(values, np.bool_)


def _strings(values: list[Any]) -> Array:
    if not all(map(_is_text, values)):
        raise _WrongValue("strings of valid Unicode", _is_text)
    return np.array(values, object)


def _is_text(value: Any) -> bool:
    try:
        value.encode()
    except (AttributeError, UnicodeEncodeError):
        return False
    return True


def _files(values: list[Any]) -> Array:
    files = list(map(_from_base64, values))
    if None in files:
        raise _WrongValue("files in base64", lambda value: _from_base64(value) is not None)
    return np.array(files, object)


def _from_base64(value: Any) -> bytes | None:
    """It may be a data URL, be broken into lines, or be in the alphabet for URLs."""
    try:
        digits = "".join(value.rpartition(";base64,")[2].split()).rstrip("=")
        return base64.b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True)
    except (AttributeError, ValueError):
        return None


def _refuse(slot: Slot, values: list[Any], first_index: int, wrong: _WrongValue) -> NoReturn:
    numbered = enumerate(values, first_index)
    index, value = next((i, value) for i, value in numbered if not wrong.is_right(value))
    got = "an object" if isinstance(value, dict) else json.dumps(value)[:60]
    raise BadRequest(
        f"Input {quote(slot.name)} is {slot.datatype}, so expected {wrong.expected}, but element "
        f"{index:,} is {got}."
    ) from None
