"""Reads the inputs that a user gives for verification."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx_ir as ir
from numpy.lib import format as npy

from engines.datatypes import Array, datatype_name
from engines.errors import BadOptions
from engines.text import format_shape, quote, quote_all

MOST_BYTES = 2**30
_HEADERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError
)  # fmt: skip


def load_samples(paths: Sequence[Path], model: ir.Model) -> list[dict[str, Array]]:
    return [load_sample(path, model) for path in paths]


def load_sample(path: Path, model: ir.Model) -> dict[str, Array]:
    """Read an `.npz` file with one array for each input of the model, in that input's type.

    An array of another type is converted if no more than a float's last digits change. Arrays for
    inputs that have a default value are left out, since the model holds those as constants.

    Raises:
        BadOptions: The file is not such an archive, or does not fit the model.
    """
    inputs = {value.name or "": value for value in model.graph.inputs}
    try:
        with zipfile.ZipFile(path) as archive:
            members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
            if set(members) - set(model.graph.initializers) != set(inputs):
                raise BadOptions(
                    f"The sample must hold the inputs {quote_all(inputs)}, but it holds "
                    f"{quote_all(members)}."
                )
            sample, left = {}, MOST_BYTES
            for name, value in inputs.items():
                with archive.open(members[name]) as file:
                    array = _read(file, name, value, left)
                left -= _bytes(array.shape, array.dtype)
                sample[name] = _convert(array, name, value)
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None) or str(error)[:200]
        raise BadOptions(
            f"The sample must be an .npz file as numpy.savez writes it, but it cannot be read: "
            f"{quote(cause)}."
        ) from None
    _check_shared_dims(sample, inputs)
    return sample


def _read(file: IO[bytes], name: str, value: ir.Value, most_bytes: int) -> Array:
    """The header is judged before anything is allocated or unpacked."""
    version = npy.read_magic(file)
    if version not in _HEADERS:
        raise ValueError(f"an array has format {version}")
    try:
        shape, _, dtype = _HEADERS[version](file)
    except (TypeError, SyntaxError, tokenize.TokenError):  # NumPy parses it as a Python literal.
        raise ValueError("an array has a malformed header") from None
    if dtype.hasobject:
        raise BadOptions(
            f"The sample's {quote(name)} is an array of objects, which would have to be unpickled. "
            f"Save text as numpy.array([...], dtype=str)."
        )
    if _bytes(shape, dtype) > most_bytes:
        raise BadOptions(
            f"A sample may hold {MOST_BYTES:,} bytes, but {quote(name)} of shape "
            f"{format_shape(shape)} takes it beyond that."
        )
    if value.shape is not None and not _fits(shape, value.shape):
        raise BadOptions(
            f"Input {quote(name)} has shape {format_shape(value.shape)}, but the sample's has "
            f"{format_shape(shape)}."
        )
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _bytes(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    # Converting may make an element as wide as FP64.
    return math.prod(shape) * max(dtype.itemsize, 8)


def _fits(shape: tuple[int, ...], declared: ir.Shape) -> bool:
    return len(shape) == len(declared) and all(
        not isinstance(dim, int) or dim < 0 or dim == size
        for dim, size in zip(declared, shape, strict=True)
    )


def _convert(array: Array, name: str, value: ir.Value) -> Array:
    wanted = value.dtype
    if not isinstance(value.type, ir.TensorType) or not wanted:
        raise BadOptions(f"A sample holds tensors, but input {quote(name)} is not one.")
    kind = array.dtype.kind
    if wanted == ir.DataType.STRING:
        if kind in "US":
            return np.asarray(np.char.decode(array) if kind == "S" else array).astype(object)
    elif wanted == ir.DataType.BFLOAT16 and array.dtype == np.dtype("V2"):
        return array.view(wanted.numpy())  # NumPy saves a type that it lacks as raw bytes.
    elif kind in "biuf":
        with np.errstate(all="ignore"):
            converted = np.array(array, wanted.numpy(), order="C")
            if wanted.is_floating_point():
                intact = np.isfinite(converted) == np.isfinite(array)
            else:
                intact = converted == array
        if intact.all():
            return converted
    raise BadOptions(
        f"Input {quote(name)} is {datatype_name(wanted.name)}, but the sample has "
        f"{array.dtype.name} values that this type cannot hold."
    )


def _check_shared_dims(sample: dict[str, Array], inputs: dict[str, ir.Value]) -> None:
    first: dict[str, tuple[str, int]] = {}
    for name, value in inputs.items():
        for dim, size in zip(value.shape or (), sample[name].shape, strict=False):
            # Some exporters write "?" or "-1" for every unknown size.
            if isinstance(dim, int) or not (dim.value or "").isidentifier():
                continue
            other, expected = first.setdefault(str(dim), (name, size))
            if size != expected:
                raise BadOptions(
                    f"The dim {quote(dim)} is {expected} in the sample's {quote(other)}, but "
                    f"{size} in its {quote(name)}."
                )
