"""Gives an upload's labels to the outputs that have as many classes."""

import json
import math
from pathlib import Path

from engines.adapters.files import read_text
from engines.errors import BadOptions
from engines.records.report import Port
from engines.text import format_shape, lines_of, quote


def with_labels(outputs: list[Port], path: Path) -> list[Port]:
    """A list of another length would name the wrong classes, so it raises BadOptions."""
    labels = _read(path)
    numeric = [port for port in outputs if port.datatype not in ("BOOL", "BYTES")]
    chosen = [port for port in numeric if _classes(port) == len(labels)]
    unknown = [p for p in numeric if _classes(p) is None and len(p.shape or ()) <= 2]
    if not (chosen := chosen or (unknown if len(numeric) == 1 else [])):
        shapes = ", ".join(
            f"{quote(port.name)} is {format_shape(port.shape or '?')}" for port in outputs[:5]
        )
        raise BadOptions(
            f"There are {len(labels):,} labels, but no output has a row of as many scores: "
            f"{shapes}."
        )
    return [p.model_copy(update={"labels": labels}) if p in chosen else p for p in outputs]


def _read(path: Path) -> list[str]:
    """One a line, or a JSON list, or the `id2label` of a Hugging Face config.json."""
    text = read_text(path, "file of labels").rstrip()
    if not text:
        raise BadOptions("The file of labels is empty.")
    if not (text.lstrip()[0] + text[-1] in ("{}", "[]") and '"' in text):
        return [line.strip() for line in lines_of(text)]
    try:
        document = json.loads(text)
        if isinstance(document, dict):
            by_index = document.get("id2label", document)
            document = [by_index[str(index)] for index in range(len(by_index))]
        return [label.encode().decode() for label in document]
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
        raise BadOptions(
            "Labels in JSON must be a list of strings, or a config.json whose id2label counts "
            "from 0 with no gap."
        ) from None


def _classes(port: Port) -> int | None:
    """The scores in one row."""
    dims = port.shape[len(port.shape) > 1 :] if port.shape else [None]
    sizes = [dim for dim in dims if isinstance(dim, int)]
    return math.prod(sizes) if len(sizes) == len(dims) else None
