"""Sentences and image files from the command line, for a model that has an adapter."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from engines.adapters.files import read_texts
from engines.adapters.items import made_up_image
from engines.text import quote
from service.cli.exits import Failure
from service.cli.remote.messages import Tensor, Value
from service.cli.samples import IMAGE_ENDINGS

_TENSOR_FILES = ".json", ".npy", ".npz"
_LISTS = [-1], [-1, 1]


def read_items(arguments: Sequence[str], ports: list[Tensor], seed: int) -> Value | None:
    """None where the arguments are tensors, which such a model takes like any other."""
    if len(ports) != 1 or (port := ports[0]).datatype != "BYTES" or port.shape not in _LISTS:
        return None
    sources = [argument.removeprefix(f"{port.name}=") for argument in arguments]
    if any(map(_is_tensor, sources)):
        return None
    items: list[str] | list[bytes] = []
    if port.name == "image" or any(_names_a_file(source, IMAGE_ENDINGS) for source in sources):
        items = [Path(source).read_bytes() for source in sources] or [made_up_image(seed)]
    elif port.name == "text" or not any(map(_is_other_file, sources)):
        items = [text for source in sources for text in _texts(source)]
    return Value(port.name, "BYTES", np.array(items, object).reshape(port.shape)) if items else None


def _is_other_file(source: str) -> bool:
    return os.path.isfile(source) and not source.lower().endswith(".txt")  # noqa: PTH113


def _is_tensor(source: str) -> bool:
    if source == "-" or _names_a_file(source, _TENSOR_FILES):
        return True
    try:
        return isinstance(json.loads(source), list | dict)
    except (ValueError, RecursionError):
        return False


def _names_a_file(source: str, endings: tuple[str, ...]) -> bool:
    """One word with such an ending does even if it is missing, so that a typo is no sentence."""
    return source.lower().endswith(endings) and (" " not in source or os.path.isfile(source))  # noqa: PTH113


def _texts(source: str) -> list[str]:
    if _names_a_file(source, (".txt",)):
        if lines := read_texts(Path(source)):
            return lines
        raise Failure(f"{quote(source)} has no text.")
    try:
        return [source.encode().decode()]
    except UnicodeEncodeError:
        raise Failure(f"A sentence must be in UTF-8, but {quote(source)} is not.") from None
