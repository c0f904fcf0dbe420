"""Reads the inputs that a user gives for verification and calibration."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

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
_PART_BYTES, _FEW_BYTES = 1 << 22, 1 << 24
_HEADERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError
)  # fmt: skip


@dataclass(frozen=True)
class Samples:
    """Reads one file at a time, afresh in each pass, with an array for each input of the model.

    A file is an `.npz`, or an `.npy` for a lone input. It may have any number of rows. An array of
    another type is converted if no more than a float's last digits change. Arrays for inputs that
    the model holds as constants are left out.

    Attributes:
        optional: The inputs that a sample may leave out.
        in_parts: Whether rows are independent, so that a large file may come as several samples.
        adapted: Reads any other kind of file, for a model that takes images or text.

    Raises:
        BadOptions: A file is neither, or does not fit the model, or all of them are too large.
    """

    paths: Sequence[Path]
    model: ir.Model
    optional: Container[str] = ()
    in_parts: bool = False
    adapted: Callable[[Path], Iterable[dict[str, Array]]] | None = None

    def __bool__(self) -> bool:
        return bool(self.paths)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return (sample for _, sample in self.named())

    def named(self) -> Iterator[tuple[str, dict[str, Array]]]:
        """Each with the name of its file."""
        reader = _Reader(self.model, self.optional, self.in_parts)
        for path in self.paths:
            try:
                if self.adapted and not holds_arrays(path):
                    yield from ((path.name, reader.count(x)) for x in self.adapted(path))
                else:
                    yield from ((path.name, sample) for sample in reader.read(path))
            except BadOptions as error:
                raise BadOptions(f"Sample {quote(path.name)}: {error}") from None

    def few(self) -> list[dict[str, Array]]:
        """The first ones, and those with the extremes of each size and of each input's values."""
        kept, left = {}, _FEW_BYTES
        records: dict[object, tuple[float, int, dict[str, Array]]] = {}
        for index, sample in enumerate(self):
            if left > 0:
                kept[index] = sample
                left -= sum(array.nbytes for array in sample.values())
            for key, figure in _figures(sample):
                if key not in records or figure > records[key][0]:
                    records[key] = figure, index, sample
        kept |= {index: sample for _, index, sample in records.values()}
        return [kept[index] for index in sorted(kept)]


def holds_arrays(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith((npy.MAGIC_PREFIX, b"PK\x03\x04", b"PK\x05\x06"))


def _figures(sample: Mapping[str, Array]) -> Iterator[tuple[object, float]]:
    for name, array in sample.items():
        figures = [*array.shape, *(-size for size in array.shape)]
        if array.size and array.dtype.kind in "iuf":
            figures += [float(array.max()), -float(array.min())]
        yield from (((name, place), figure) for place, figure in enumerate(figures))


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


class _Stored(NamedTuple):
    """An array whose header has been read."""

    file: IO[bytes]
    shape: tuple[int, ...]
    is_by_columns: bool
    dtype: np.dtype[Any]

    def whole(self) -> Array:
        self.file.seek(0)
        return npy.read_array(self.file, allow_pickle=False)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def next_rows(self, count: int) -> Array:
        data = self.file.read(count * self.row_bytes)
        return np.frombuffer(data, self.dtype).reshape(count, *self.shape[1:])


class _Reader:
    def __init__(self, model: ir.Model, optional: Container[str], in_parts: bool) -> None:
        self._model, self._left, self._in_parts = model, MOST_SAMPLE_BYTES, in_parts
        self._inputs = {name_of(value): value for value in model.graph.inputs}
        self._required = [name for name in self._inputs if name not in optional]

    def read(self, path: Path) -> Iterator[dict[str, Array]]:
        try:
            with ExitStack() as opened:
                files = self._files(opened.enter_context(path.open("rb")), opened)
                stored = {name: self._judged(file, name) for name, file in files.items()}
                for part in self._parts(stored):
                    sample = {name: _convert(x, name, self._inputs[name]) for name, x in part}
                    _check_shared_dims(sample, self._inputs)
                    _check_rows(sample, self._model)
                    yield sample
        except _DAMAGE as error:
            cause = getattr(error, "strerror", None) or str(error)[:200]
            raise BadOptions(
                f"A sample must be an .npz or .npy file as NumPy writes it, but this one cannot be "
                f"read: {quote(cause)}. Images need a preprocessor, and text needs a tokenizer."
            ) from None

    def count(self, sample: dict[str, Array]) -> dict[str, Array]:
        """For one that an adapter has made."""
        self._left -= sum(array.nbytes for array in sample.values())
        if self._left < 0:
            raise BadOptions(
                f"As tensors, the samples may hold {MOST_SAMPLE_BYTES:,} bytes together, but this "
                f"one takes them beyond that."
            )
        for name, value in self._inputs.items():
            if name in sample:
                _check_shape(value, sample[name].shape)
        return sample

    def _files(self, file: IO[bytes], opened: ExitStack) -> dict[str, IO[bytes]]:
        """Each input's array."""
        is_lone = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
        file.seek(0)
        if is_lone and len(self._required) != 1:
            raise BadOptions(
                f"An .npy file holds one array, but the model has the inputs "
                f"{quote_all(self._required)}. Save them by name with numpy.savez."
            )
        if is_lone:
            return dict.fromkeys(self._required, file)
        archive = opened.enter_context(zipfile.ZipFile(file))
        members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
        given = set(members) - set(self._model.graph.initializers)
        if not set(self._required) <= given <= set(self._inputs):
            raise BadOptions(
                f"The sample must hold the inputs {quote_all(self._required)}, but it holds "
                f"{quote_all(members)}."
            )
        return {
            n: opened.enter_context(archive.open(members[n])) for n in self._inputs if n in given
        }

    def _judged(self, file: IO[bytes], name: str) -> _Stored:
        """The header is judged before anything is allocated or unpacked."""
        value, stored = self._inputs[name], _header(file)
        if stored.dtype.hasobject:
            raise BadOptions(
                f"The sample's {quote(name)} is an array of objects, which would have to be "
                f"unpickled. Save text as numpy.array([...], dtype=str)."
            )
        self._left -= _bytes(stored.shape, stored.dtype, value)
        if self._left < 0:
            raise BadOptions(
                f"The samples may hold {MOST_SAMPLE_BYTES:,} bytes together, but {quote(name)} of "
                f"shape {format_shape(stored.shape)} takes them beyond that."
            )
        _check_shape(value, stored.shape)
        return stored

    def _parts(self, stored: Mapping[str, _Stored]) -> Iterator[list[tuple[str, Array]]]:
        counts = {each.shape[:1] for each in stored.values()}
        can_cut = (
            self._in_parts
            and len(counts) == 1
            and all(
                each.shape
                and each.row_bytes
                and not each.is_by_columns
                and (_declared(self._inputs[name]) or [None])[0] in (None, 1)
                for name, each in stored.items()
            )
        )
        (rows,) = counts.pop() if can_cut else (0,)
        step = max(1, _PART_BYTES // (sum(each.row_bytes for each in stored.values()) or 1))
        if rows <= step:
            yield [(name, each.whole()) for name, each in stored.items()]
            return
        for start in range(0, rows, step):
            yield [(name, x.next_rows(min(step, rows - start))) for name, x in stored.items()]


def _header(file: IO[bytes]) -> _Stored:
    version = npy.read_magic(file)
    if version not in _HEADERS:
        raise ValueError(f"an array has format {version}")
    try:
        stored = _Stored(file, *_HEADERS[version](file))
    except (TypeError, SyntaxError, tokenize.TokenError):  # NumPy parses it as a Python literal.
        raise ValueError("an array has a malformed header") from None
    if any(size < 0 for size in stored.shape):
        raise ValueError("an array has a negative size")
    return stored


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


def _check_shape(value: ir.Value, shape: tuple[int, ...]) -> None:
    if (declared := _declared(value)) is not None and not _fits(shape, declared):
        raise _wrong_shape(value, shape)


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
