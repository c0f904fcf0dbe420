"""Triton's classification extension: an output's largest values, as `value:index[:label]`."""

import math

import numpy as np

from engines.datatypes import Array
from engines.text import quote
from service.errors import BadRequest
from service.serving.contract import Contract

_MOST = 1_000_000  # Of the values in a row, as in Triton, and of the strings in an answer.


def classify(name: str, array: Array, count: int, contract: Contract) -> Array:
    """Each row of a batching model has its own classes. Ties go by index, and NaN comes last."""
    batch = array.shape[:1] if contract.max_batch_size > 0 else ()
    rows = array.reshape(math.prod(batch), math.prod(array.shape[len(batch) :]))
    count = min(count, rows.shape[1])
    if max(rows.shape[1], len(rows) * count) > _MOST:
        raise BadRequest(
            f"Classification ranks up to {_MOST:,} values and gives as many classes, but output "
            f"{quote(name)} has {len(rows):,} x {rows.shape[1]:,} values, of which {count:,} a "
            f"row are asked for."
        )
    is_integer = rows.dtype.kind in "iu"
    if not is_integer:
        rows = rows.astype(np.float64)
    indices = np.argsort(~rows if is_integer else -rows, axis=1, kind="stable")[:, :count]
    values = np.take_along_axis(rows, indices, axis=1)

    labels, style = contract.labels.get(name, ()), "d" if is_integer else "f"
    classes = []
    for value, index in zip(values.ravel().tolist(), indices.ravel().tolist(), strict=True):
        label = labels[index] if index < len(labels) else ""
        classes.append(f"{value:{style}}:{index}:{label}" if label else f"{value:{style}}:{index}")
    return np.array(classes, object).reshape(*batch, count)
