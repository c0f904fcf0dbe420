"""Operators that give text."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.reference.floats import is_float
from engines.reference.kernels.registry import kernel

_CASES: dict[str, Callable[[str], str]] = {"LOWER": str.lower, "UPPER": str.upper, "NONE": str}
_NO_NUMBERS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


@kernel("Cast", since=9, when=lambda node: node.attributes.get_int("to") == ir.DataType.STRING)
def spell(x: Array, **_: Any) -> Array:
    """ONNX leaves the digits open. These are those of the one backend that has text."""
    if x.dtype == object:
        return x
    words = [f"{float(number):.8g}" if is_float(x) else str(int(number)) for number in x.flat]
    return np.array([_NO_NUMBERS.get(word, word) for word in words], object).reshape(x.shape)


@kernel("StringNormalizer", since=10)
def normalise(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Array:
    """`onnx.reference` strips accents and empty strings, which ONNX keeps."""
    if x.shape[:-1] not in ((), (1,)):
        raise ValueError(f"it takes one row of text, not shape {list(x.shape)}")
    fold = str if is_case_sensitive else str.lower
    change = _CASES[case_change_action]
    stops = set(map(fold, stopwords))
    # ONNX Runtime and C's locales change one letter at a time, so that "ß" stays as it is.
    kept = [
        "".join(letter if len(other := change(letter)) > 1 else other for letter in text)
        for text in x.flat
        if fold(text) not in stops
    ]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)
