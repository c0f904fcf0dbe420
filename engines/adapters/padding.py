"""Runs texts of different lengths together."""

from collections.abc import Mapping, Sequence

import numpy as np

from engines.datatypes import Array
from engines.records.adapters import Texts


def length_of(texts: Texts, inputs: Mapping[str, Array]) -> int:
    length: int = inputs[next(iter(texts.inputs))].shape[1]
    return length


def join(texts: Texts, rows: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """The inputs of several texts as one batch. Padding comes last, and its mask is 0."""
    joined, shape = dict(rows[0]), (len(rows), max(length_of(texts, row) for row in rows))
    for name, role in texts.inputs.items():
        filler = (texts.pad_id or 0) if role == "ids" else 0
        joined[name] = batch = np.full(shape, filler, rows[0][name].dtype)
        for index, row in enumerate(rows):
            batch[index, : row[name].shape[1]] = row[name][0]
    return joined


def only_tokens(texts: Texts, output: str, result: Array, tokens: slice) -> Array:
    """A result without what belongs to padding."""
    if not (axes := texts.token_axes.get(output)):
        return result
    return result[tuple(tokens if axis in axes else slice(None) for axis in range(result.ndim))]
