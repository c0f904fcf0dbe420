"""JSON text into Python objects, within bounds on its depth and on the number of objects."""

import json
import math
from typing import Any

import msgspec
import numpy as np

from service.errors import BadRequest

# A Python object takes up to 40 times the bytes of its JSON. Tensors of numbers make none.
MOST_VALUES = 1 << 22

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_DEPTH_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_STEP = 1 << 20


def check_nesting(text: bytes, most_depth: int, start_depth: int = 0) -> None:
    if len(text) <= MOST_VALUES and start_depth + text.count(b"[") + text.count(b"{") <= most_depth:
        return
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    depth, values, in_string = start_depth, 0, False
    for start in range(0, len(marks), _STEP):
        part = marks[start : start + _STEP]
        quoted = np.logical_xor.accumulate(part == ord('"')) ^ in_string
        steps = _DEPTH_STEPS[part] * ~quoted
        depths = depth + np.cumsum(steps)
        if depths.max() > most_depth:
            raise too_deep(most_depth)
        values += int(np.count_nonzero((steps > 0) | ((part == ord(",")) & ~quoted)))
        if values > MOST_VALUES:
            raise BadRequest(
                f"The JSON has more than {MOST_VALUES:,} values outside regular arrays of "
                f"numbers. Look for data that is cut off or ragged."
            )
        depth, in_string = depths[-1], quoted[-1]


def too_deep(most_depth: int) -> BadRequest:
    return BadRequest(
        f"The request's JSON is nested too deeply: the limit is {most_depth} levels "
        f"(--max-json-depth)."
    )


def parse_json(text: bytes) -> Any:
    """Also takes NaN, Infinity and a byte-order mark. Raises ValueError for what is not JSON."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        pass
    try:
        return json.loads(text.decode("utf-8-sig"), parse_float=_finite)
    except RecursionError:
        raise BadRequest("The request's JSON is nested too deeply to be read.") from None


def _finite(text: str) -> float:
    value = float(text)
    if math.isinf(value):
        raise BadRequest(f"The number {text[:40]} is too large for any datatype.")
    return value
