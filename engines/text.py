"""Helpers for messages that quote a user's own text."""

import json
import re
from collections.abc import Iterable

_LONGEST_QUOTE = 200


def quote(name: object) -> str:
    """Put a name in double quotes, with control characters escaped and a long one cut short."""
    text = str(name)
    if len(text) > _LONGEST_QUOTE:
        text = text[:_LONGEST_QUOTE] + "..."
    return printable(json.dumps(text, ensure_ascii=False))


def quote_all(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names, and count the others."""
    names = list(names)
    listed = ", ".join(quote(name) for name in names[:most]) or "none"
    return listed if len(names) <= most else f"{listed} and {len(names) - most} more"


def printable(text: str) -> str:
    """Escape whatever a terminal would act on instead of showing. Line feeds are kept."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def lines_of(text: str) -> list[str]:
    """Unlike `splitlines`, it keeps a form feed or a paragraph separator inside its line."""
    return re.split(r"\r\n?|\n", text)


def format_shape(dims: Iterable[object]) -> str:
    """Write a shape as `[batch, 3, ?]`."""
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in dims) + "]"


def dotted(numbers: Iterable[int]) -> str:
    """Write a version as `10.3`."""
    return ".".join(map(str, numbers))
