"""An input's values, from its raw bytes or from its typed contents."""

from typing import Any

import numpy as np

from engines.datatypes import Array
from engines.text import format_shape, quote
from service.errors import BadRequest
from service.protocol.binary_tensors import from_binary, string_of
from service.protocol.slots import Slot

# The field that holds each datatype, and the type of that field.
_CONTENTS: dict[str, tuple[str, type]] = {
    "BOOL": ("bool_contents", np.bool_),
    **dict.fromkeys(["INT8", "INT16", "INT32"], ("int_contents", np.int32)),
    "INT64": ("int64_contents", np.int64),
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], ("uint_contents", np.uint32)),
    "UINT64": ("uint64_contents", np.uint64),
    "FP32": ("fp32_contents", np.float32),
    "FP64": ("fp64_contents", np.float64),
    "BYTES": ("bytes_contents", object),
}


def from_raw(slot: Slot, message: bytes, start: int, end: int) -> Array:
    if end - start != (size := slot.count * slot.dtype.itemsize) and slot.datatype != "BYTES":
        raise BadRequest(
            f"Input {quote(slot.name)}, {slot.datatype} of shape {format_shape(slot.shape)}, needs "
            f"{size:,} bytes, but its raw_input_contents has {end - start:,}."
        )
    return from_binary(slot, message, start, end)


def from_contents(slot: Slot, contents: Any) -> Array:
    """A value that does not fit its datatype is refused, never wrapped round."""
    field, wide = _CONTENTS.get(slot.datatype, ("raw_input_contents", None))
    others = [each.name for each, _ in contents.ListFields() if each.name != field]
    if others or (wide is None and slot.count):
        raise BadRequest(
            f"Input {quote(slot.name)} is {slot.datatype}, so expected its values in {field}, but "
            f"got {', '.join(others) or 'none'}."
        )
    values = getattr(contents, field) if wide else []
    if len(values) != slot.count:
        raise slot.wrong_count(len(values))
    if slot.datatype == "BYTES":
        values = [string_of(slot, element, index) for index, element in enumerate(values)]
    array: Array = np.array(values, wide)
    narrow = array.astype(slot.dtype, copy=False)
    if narrow is not array and (wrong := np.flatnonzero(narrow != array)).size:
        limits = np.iinfo(slot.dtype)
        raise BadRequest(
            f"Input {quote(slot.name)} is {slot.datatype}, so expected integers from {limits.min} "
            f"to {limits.max}, but element {wrong[0]:,} is {array[wrong[0]]}."
        )
    return narrow.reshape(slot.shape)
