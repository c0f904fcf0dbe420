"""Reads the inputs that a user gives for verification."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx_ir as ir
from numpy.lib import format as npy

from engines.datatypes import Array, datatype_name
from engines.errors import BadOptions
from engines.graph.topology import name_of
from engines.inputs.rows import pieces
from engines.records.report import Port, ReportedDim
from engines.records.signature import Default, Signature
from engines.records.submission import MOST_SAMPLE_BYTES
from engines.text import format_shape, quote, quote_all

_MOST_RUNS = 100_000
_HEADERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError
)  # fmt: skip


def load_samples(
    paths: Sequence[Path], model: ir.Model, defaults: Mapping[str, Default] | None = None
) -> list[dict[str, Array]]:
    """`defaults` stand in for the inputs that a sample may leave out."""
    return runnable(read_samples(paths, model, defaults or {}), model, defaults or {})


def runnable(
    samples: Iterable[dict[str, Array]], model: ir.Model, defaults: Mapping[str, Default]
) -> list[dict[str, Array]]:
    """Inputs that the model can run as they are: where its batch is fixed, a batch at a time."""
    ports = [
        Port(name=name_of(value), datatype=None, shape=_declared(value))
        for value in model.graph.inputs
    ]
    fixed, loaded = [Signature(inputs=ports, outputs=[])], []
    types = {name_of(value): value.dtype for value in model.graph.inputs}
    given = {
        name: default.to_array(dtype.numpy())
        for name, default in defaults.items()
        if (dtype := types[name])
    }
    for sample in samples:
        runs = [p.inputs for p in pieces(sample, fixed)] if _misfits(sample, model) else [sample]
        loaded += [given | inputs for inputs in runs]
    return loaded


def read_samples(
    paths: Sequence[Path], model: ir.Model, optional: Container[str] = ()
) -> Iterator[dict[str, Array]]:
    """Read one file at a time, with an array for each input of the model, in that input's type.

    A file is an `.npz`, or an `.npy` for a lone input. It may have any number of rows. An array of
    another type is converted if no more than a float's last digits change. Arrays for inputs that
    the model holds as constants are left out.

    Raises:
        BadOptions: A file is neither, or does not fit the model, or all of them are too large.
    """
    reader = _Reader(model, optional)
    for path in paths:
        try:
            sample = reader.read(path)
        except BadOptions as error:
            raise BadOptions(f"Sample {quote(path.name)}: {error}") from None
        yield sample


class _Reader:
    def __init__(self, model: ir.Model, optional: Container[str]) -> None:
        self._model, self._left = model, MOST_SAMPLE_BYTES
        self._inputs = {name_of(value): value for value in model.graph.inputs}
        self._required = [name for name in self._inputs if name not in optional]

    def read(self, path: Path) -> dict[str, Array]:
        try:
            with path.open("rb") as file:
                is_lone = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
                file.seek(0)
                sample = self._lone(file) if is_lone else self._archive(file)
        except _DAMAGE as error:
            cause = getattr(error, "strerror", None) or str(error)[:200]
            raise BadOptions(
                f"A sample must be an .npz or .npy file as NumPy writes it, but this one cannot be "
                f"read: {quote(cause)}."
            ) from None
        _check_shared_dims(sample, self._inputs)
        _check_rows(sample, self._model)
        return sample

    def _lone(self, file: IO[bytes]) -> dict[str, Array]:
        if len(self._required) != 1:
            raise BadOptions(
                f"An .npy file holds one array, but the model has the inputs "
                f"{quote_all(self._required)}. Save them by name with numpy.savez."
            )
        return {name: self._array(file, name) for name in self._required}

    def _archive(self, file: IO[bytes]) -> dict[str, Array]:
        with zipfile.ZipFile(file) as archive:
            members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
            given = set(members) - set(self._model.graph.initializers)
            if not set(self._required) <= given <= set(self._inputs):
                raise BadOptions(
                    f"The sample must hold the inputs {quote_all(self._required)}, but it holds "
                    f"{quote_all(members)}."
                )
            sample = {}
            for name in (name for name in self._inputs if name in given):
                with archive.open(members[name]) as member:
                    sample[name] = self._array(member, name)
        return sample

    def _array(self, file: IO[bytes], name: str) -> Array:
        """The header is judged before anything is allocated or unpacked."""
        value, (shape, dtype) = self._inputs[name], _header(file)
        if dtype.hasobject:
            raise BadOptions(
                f"The sample's {quote(name)} is an array of objects, which would have to be "
                f"unpickled. Save text as numpy.array([...], dtype=str)."
            )
        self._left -= _bytes(shape, dtype, value)
        if self._left < 0:
            raise BadOptions(
                f"The samples may hold {MOST_SAMPLE_BYTES:,} bytes together, but {quote(name)} of "
                f"shape {format_shape(shape)} takes them beyond that."
            )
        if (declared := _declared(value)) is not None and not _fits(shape, declared):
            raise _wrong_shape(value, shape)
        file.seek(0)
        return _convert(npy.read_array(file, allow_pickle=False), name, value)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    version = npy.read_magic(file)
    if version not in _HEADERS:
        raise ValueError(f"an array has format {version}")
    try:
        shape, _, dtype = _HEADERS[version](file)
    except (TypeError, SyntaxError, tokenize.TokenError):  # NumPy parses it as a Python literal.
        raise ValueError("an array has a malformed header") from None
    if any(size < 0 for size in shape):
        raise ValueError("an array has a negative size")
    return shape, dtype


def _bytes(shape: tuple[int, ...], dtype: np.dtype[Any], value: ir.Value) -> int:
    """As the file has it or as the input does, whichever is more. An empty row is not free."""
    is_number = value.dtype not in (None, ir.DataType.STRING, ir.DataType.UNDEFINED)
    wanted = value.dtype.numpy().itemsize if value.dtype and is_number else 8
    return max(math.prod(shape), *shape[:1], 0) * max(dtype.itemsize, wanted)


def _declared(value: ir.Value) -> list[ReportedDim] | None:
    if value.shape is None:
        return None
    return [dim if isinstance(dim, int) and dim >= 0 else None for dim in value.shape]


def _fits(shape: tuple[int, ...], declared: Sequence[ReportedDim]) -> bool:
    """But for axis 0."""
    return len(shape) == len(declared) and all(
        dim in (None, size) for dim, size in zip(declared[1:], shape[1:], strict=True)
    )


def _misfits(sample: Mapping[str, Array], model: ir.Model) -> dict[ir.Value, tuple[int, int]]:
    """The inputs whose fixed axis 0 is not the sample's, with the size of each."""
    return {
        value: (dims[0], len(sample[name_of(value)]))
        for value in model.graph.inputs
        if name_of(value) in sample and (dims := _declared(value)) and isinstance(dims[0], int)
        if dims[0] != len(sample[name_of(value)])
    }


def _check_rows(sample: Mapping[str, Array], model: ir.Model) -> None:
    """A fixed axis 0 takes any number of rows if it is a batch: 1, or that of an output too."""
    misfits = _misfits(sample, model)
    leading = {(_declared(value) or [None])[0] for value in model.graph.outputs}
    has_matrix = any(sample[name_of(value)].ndim > 1 for value in misfits)
    for value, (batch, rows) in misfits.items():
        is_batch = batch == 1 or (has_matrix and not leading.isdisjoint([batch, None]))
        if not (batch and rows and is_batch) or (batch, rows) != next(iter(misfits.values())):
            raise _wrong_shape(value, sample[name_of(value)].shape)
        if rows > _MOST_RUNS * batch:
            raise BadOptions(
                f"A sample may fill the model's fixed batch {_MOST_RUNS:,} times, but "
                f"{quote(value.name)} has {rows:,} rows."
            )


def _wrong_shape(value: ir.Value, shape: tuple[int, ...]) -> BadOptions:
    return BadOptions(
        f"Input {quote(value.name)} has shape {format_shape(value.shape or ())}, but the sample's "
        f"has {format_shape(shape)}."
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
            converted = np.asarray(array, wanted.numpy(), order="C")
            if converted is array:
                return array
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
    for name, array in sample.items():
        for dim, size in zip(inputs[name].shape or (), array.shape, strict=False):
            # Some exporters write "?" or "-1" for every unknown size.
            if isinstance(dim, int) or not (dim.value or "").isidentifier():
                continue
            other, expected = first.setdefault(str(dim), (name, size))
            if size != expected:
                raise BadOptions(
                    f"The dim {quote(dim)} is {expected} in the sample's {quote(other)}, but "
                    f"{size} in its {quote(name)}."
                )
