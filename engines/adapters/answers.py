"""Makes a request's answer of the results that the model gave for each of its items."""

import math
from collections.abc import Sequence

import numpy as np

from engines.adapters.padding import only_tokens
from engines.datatypes import Array
from engines.errors import BadInput
from engines.records.adapters import Adapter, Embedding
from engines.text import format_shape, quote

_LEAST_LENGTH = 1e-12  # A vector of zeros stays one.


def outputs_to_run(adapter: Adapter, asked: Sequence[str]) -> Sequence[str]:
    return [adapter.embedding.source] if adapter.embedding else asked


def finish(
    adapter: Adapter, asked: Sequence[str], results: Sequence[Array], tokens: slice
) -> list[Array]:
    """One item's answer. It keeps nothing of the batch that the item ran in."""
    if adapter.embedding:
        return [_embed(adapter.embedding, results[0], tokens)]
    if texts := adapter.texts:
        results = [only_tokens(texts, *each, tokens) for each in zip(asked, results, strict=True)]
    return [result if result.base is None else result.copy() for result in results]


def stacked_bytes(answers: Sequence[Sequence[Array]]) -> int:
    columns = zip(*answers, strict=True)
    return sum(math.prod(_shape(rows)) * rows[0].itemsize for rows in columns)


def stack(
    adapter: Adapter, asked: Sequence[str], answers: Sequence[Sequence[Array]]
) -> Sequence[Array]:
    """A row for each item. Where texts differ in length, zeros follow the shorter ones."""
    if len(answers) == 1:
        return answers[0]
    outputs = []
    for name, rows in zip(asked, zip(*answers, strict=True), strict=True):
        shape = _shape(rows)
        ragged = adapter.texts.token_axes.get(name, []) if adapter.texts else []
        outputs.append(output := np.zeros(shape, rows[0].dtype))
        for index, row in enumerate(rows):
            sizes = enumerate(zip(row.shape, (1, *shape[1:]), strict=False))
            if row.ndim != len(shape) or any(
                a != b and axis not in ragged for axis, (a, b) in sizes
            ):
                raise BadInput(
                    f"Output {quote(name)} is {format_shape(row.shape)} for {adapter.kind} "
                    f"{index + 1}, which cannot be a row beside the others. Send each "
                    f"{adapter.kind} in a request of its own."
                )
            output[index : index + 1][tuple(map(slice, row.shape))] = row
    return outputs


def _shape(rows: Sequence[Array]) -> tuple[int, ...]:
    return len(rows), *map(max, zip(*(row.shape[1:] for row in rows), strict=False))


def _embed(embedding: Embedding, result: Array, tokens: slice) -> Array:
    if embedding.pooling:
        result = result[:, tokens]
        result = result[:, 0] if embedding.pooling == "cls" else result.mean(1, np.float64)
    vector = result.astype(np.float64)
    if embedding.normalize:
        vector /= max(math.sqrt(np.vdot(vector, vector)), _LEAST_LENGTH)
    return vector.astype(np.float32)
