"""A response as text, as JSON or as a file."""

import json
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from engines.datatypes import Array
from engines.text import format_shape, printable, quote, quote_all
from service.cli.exits import Failure
from service.cli.output import check_destination, replacing, table
from service.cli.remote.messages import ResponseHead, Value

_MOST_SHOWN = 64
_ROWS_SHOWN, _ENDS_SHOWN = 2, 3


def format_inputs(values: list[Value]) -> list[str]:
    return table([(v.name, v.datatype, format_shape(v.array.shape)) for v in values])


def format_outputs(values: list[Value]) -> list[str]:
    entries = []
    for heading, value in zip(format_inputs(values), values, strict=True):
        entries += [heading, *(f"    {printable(line)}" for line in _preview(_plain(value)))]
    return entries


def as_json(head: ResponseHead, values: list[Value]) -> str:
    """The protocol's own response, had the request asked for JSON."""
    outputs = [value.described() | {"data": _plain(value).ravel().tolist()} for value in values]
    return json.dumps(
        head.model_dump(exclude={"outputs"}, exclude_none=True) | {"outputs": outputs}
    )


def check_file(path: Path) -> None:
    if path.suffix.lower() not in (".npz", ".npy", ".json"):
        raise Failure(f"Expected -o to end in .npz, .npy or .json, but got {quote(path.name)}.")
    check_destination(path, "outputs")


def save(path: Path, head: ResponseHead, values: list[Value]) -> None:
    if path.suffix.lower() == ".npy" and len(values) != 1:
        names = quote_all(value.name for value in values)
        raise Failure(f"An .npy file holds one array, but the outputs are {names}. Use .npz.")
    with replacing(path) as file:
        if path.suffix.lower() == ".json":
            file.write(f"{as_json(head, values)}\n".encode())
        elif path.suffix.lower() == ".npy":
            _write(file, values[0])
        else:
            # numpy.savez would take an output named "file" for its own argument.
            with zipfile.ZipFile(file, "w") as archive:
                for value in values:
                    with archive.open(f"{value.name}.npy", "w", force_zip64=True) as member:
                        _write(member, value)


def _write(file: IO[bytes], value: Value) -> None:
    array = value.array.astype(str) if value.datatype == "BYTES" else _plain(value)
    np.save(file, array, allow_pickle=False)


def _plain(value: Value) -> Array:
    """NumPy has no BF16, and FP32 holds each such number exactly."""
    return value.array.astype(np.float32) if value.datatype == "BF16" else value.array


def _preview(array: Array) -> list[str]:
    """All of a small tensor. Of a large one, the ends of its first rows, and its range."""
    if array.size <= _MOST_SHOWN:
        return _text(array).splitlines()
    rows = array.reshape(-1, array.shape[-1]) if array.shape[-1] > 1 else array.reshape(1, -1)
    lines = [_text(row, threshold=2 * _ENDS_SHOWN) for row in rows[:_ROWS_SHOWN]]
    if len(rows) > _ROWS_SHOWN:
        lines.append(f"and {len(rows) - _ROWS_SHOWN:,} more rows")
    return lines + _range(array)


def _text(array: Array, **options: Any) -> str:
    forms: Any = {"float_kind": "{:.5g}".format, "object": quote}
    text = np.array2string(
        array, 92, separator=", ", formatter=forms, edgeitems=_ENDS_SHOWN, **options
    )
    return text.replace("\n\n", "\n")


def _range(array: Array) -> list[str]:
    if array.dtype.kind not in "fiu":
        return []
    is_finite, parts = np.isfinite(array), []
    if (finite := array[is_finite]).size:
        place = np.unravel_index(np.argmax(array == finite.max()), array.shape)
        low, mean, high = finite.min(), finite.mean(dtype=np.float64), finite.max()
        parts.append(f"min {low:.5g}, mean {mean:.5g}, max {high:.5g} at {format_shape(place)}")
    if finite.size < array.size:
        parts.append(f"{array.size - finite.size:,} are NaN or infinite")
    return ["; ".join(parts)]
