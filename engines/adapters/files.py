"""Reads the text files that come with a model."""

import json
from pathlib import Path

from engines.errors import BadOptions
from engines.text import lines_of

_MOST_BYTES = 64 << 20  # The largest tokenizers have half of that.


def read_text(path: Path, what: str) -> str:
    if path.stat().st_size > _MOST_BYTES:
        raise BadOptions(f"The {what} is larger than the limit of {_MOST_BYTES:,} bytes.")
    content = path.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise BadOptions(
            f"The {what} must be text in UTF-8, but has {content[error.start :][:8]!r} at byte "
            f"{error.start:,}."
        ) from None
    if "\0" in text:
        raise BadOptions(f"The {what} must be text, but is a binary file.")
    return text


def read_texts(path: Path) -> list[str]:
    """The lines that are not blank."""
    return [line for line in lines_of(read_text(path, "file")) if line.strip()]
