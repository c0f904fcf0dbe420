"""The outermost fields of a protobuf message, read and written in place.

protobuf itself would copy each tensor twice on its way in, and twice on its way out.
"""

from service.errors import TooLarge

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_MOST_FIELDS = 16384
_ONE_BYTE = [bytes([number]) for number in range(128)]

Span = tuple[int, int]


def tag(number: int) -> int:
    """Of a field that holds text, bytes or a message."""
    return number << 3 | _SIZED


def prefix(field_tag: int, size: int) -> bytes:
    """What comes before the content of such a field."""
    encoded = _ONE_BYTE[field_tag]
    while size > 127:
        encoded += bytes([size & 127 | 128])
        size >>= 7
    return encoded + _ONE_BYTE[size]


def fields(message: bytes) -> list[tuple[int, int, int, int]]:
    """Each field's tag, its start, the start of its content and its end. Raises ValueError."""
    found, end, length = [], 0, len(message)
    try:
        for _ in range(_MOST_FIELDS):
            if (start := end) >= length:
                break
            field_tag, size, content = message[start], message[start + 1], start + 2
            if field_tag & 135 != _SIZED or size > 127:  # Anything but a short field.
                field_tag, content, size = _measure(message, start)
            found.append((field_tag, start, content, end := content + size))
    except IndexError:
        raise ValueError from None
    if end < length:
        raise TooLarge(f"A message may have at most {_MOST_FIELDS:,} tensors and parameters.")
    if end > length:
        raise ValueError
    return found


def _measure(message: bytes, start: int) -> tuple[int, int, int]:
    field_tag, content = _varint(message, start)
    kind = field_tag & 7
    if kind == _SIZED:
        size, content = _varint(message, content)
    elif kind == _VARINT:
        size = _varint(message, content)[1] - content
    elif kind in (_FIXED32, _FIXED64):
        size = 4 if kind == _FIXED32 else 8
    else:
        raise ValueError
    return field_tag, content, size


def _varint(message: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte, position = message[position], position + 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
    raise ValueError
