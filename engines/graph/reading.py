"""Reads a model file safely. No library sees a model before its external data is checked here."""

import math
import mmap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from engines.errors import UnreadableModel
from engines.graph.data_files import DataFile
from engines.graph.extent import check_extent
from engines.graph.look_alikes import HEAD_BYTES, look_alike, placeholder
from engines.graph.wire import Span, Truncated, nests_deeper, without_weights
from engines.records.files import GraphLimits, ModelFiles, posix_path
from engines.text import quote

# Protobuf reads 100 levels of messages. A subgraph takes three, and a tensor's type up to ten.
_SURELY_READABLE_NESTING = 29
_FETCH_AGAIN = "Download or export it again. With curl, send it by --data-binary, as -d alters it."
_BITS_BELOW_A_BYTE = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4}
_BITS_BELOW_A_BYTE |= {"FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
# In the typed fields. Types below a byte are packed there in ways of their own.
_VALUES_PER_ELEMENT = {
    code: 2 if name.startswith("COMPLEX") else 1
    for name, code in onnx.TensorProto.DataType.items()
    if code and name not in _BITS_BELOW_A_BYTE
}
_HOLDS_NO_TENSOR = {"ValueInfoProto", "TypeProto", "StringStringEntryProto", "OperatorSetIdProto"}


def read_proto(files: ModelFiles) -> onnx.ModelProto:
    """Parse a model, leaving its large weights on disk.

    In the result, every external location is the absolute path of a checked file.

    Raises:
        UnreadableModel: The file is not ONNX, is past a limit, or has data where it may not.
    """
    return read_with_data(files)[0]


def read_with_data(files: ModelFiles) -> tuple[onnx.ModelProto, dict[str, DataFile]]:
    """The same, with each external file by the location that the model gives for it."""
    proto, spans = _parse(files.model, files.limits)
    if files.limits:
        check_extent(proto, files.limits)
    tensors = list(all_tensors(proto))
    external = _external(tensors)
    paths = files.resolve({entries["location"] for _, entries in external})
    data = {path: DataFile(path, location) for location, path in paths.items()}
    for tensor, entries in external:
        path = paths[entries["location"]]
        _point_at(tensor, path, declared := _declared_span(tensor, entries, path))
        data[path].spans.add(declared)
    for file in data.values() if files.limits else ():
        if file.is_barely_used and not _is_shared(file, files):
            raise file.is_another_models()
    for tensor, span in zip(proto.graph.initializer, spans, strict=True):
        if span and tensor.data_location != onnx.TensorProto.EXTERNAL:
            _point_at(tensor, files.model.resolve(), span)
    for tensor in tensors:
        if tensor.data_location != onnx.TensorProto.EXTERNAL and tensor.data_type:
            _check_inline(tensor)
    return proto, {location: data[path] for location, path in paths.items()}


def files_read(files: ModelFiles) -> set[Path]:
    """The model's file, and each that holds its data."""
    return {files.model.resolve(), *(file.path for file in read_with_data(files)[1].values())}


def _external(tensors: Iterable[onnx.TensorProto]) -> list[tuple[onnx.TensorProto, dict[str, str]]]:
    return [
        (tensor, {"location": ""} | {e.key: _text(e.value) for e in tensor.external_data})
        for tensor in tensors
        if tensor.data_location == onnx.TensorProto.EXTERNAL
    ]


def _is_shared(file: DataFile, files: ModelFiles) -> bool:
    """Whether another model in the same folder keeps its weights behind those of this one."""
    folder = files.model.parent.glob("*.[oO][nN][nN][xX]") if files.data is None else ()
    for other in filter(Path.is_file, folder):
        with suppress(UnreadableModel):
            spans = {
                _declared_span(tensor, entries, file.path)
                for tensor, entries in _external(all_tensors(_parse(other, files.limits)[0]))
                if posix_path(entries["location"]) == posix_path(file.location)
            }
            if file.goes_on_with(spans):
                return True
    return False


def _parse(path: Path, limits: GraphLimits | None) -> tuple[onnx.ModelProto, list[Span | None]]:
    try:
        if not (head := _head(path)):
            raise UnreadableModel("Expected an ONNX model, but got 0 bytes.")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            structure, spans = without_weights(data, limits)
        proto = onnx.ModelProto.FromString(structure)
    except OSError as error:
        raise UnreadableModel(f"Cannot read {quote(path)}: {error.strerror}.") from None
    except Truncated as error:
        raise _unreadable(head, f"The ONNX file is cut off: {error}. {_FETCH_AGAIN}") from None
    except (ValueError, DecodeError) as error:
        if isinstance(error, DecodeError):
            _check_readable_nesting(structure, limits)
        raise _unreadable(head, f"The file is damaged, or is not ONNX. {_FETCH_AGAIN}") from None
    if not proto.HasField("graph") or proto.ir_version <= 0:
        raise _unreadable(
            head,
            "Expected an ONNX model, but got protobuf with no ONNX graph: a file that is cut off, "
            "a lone tensor, or another format, such as TensorFlow's saved_model.pb or Core ML.",
        )
    return proto, spans


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _unreadable(head: bytes, if_like_onnx: str) -> UnreadableModel:
    if description := look_alike(head):
        return UnreadableModel(f"Expected an ONNX model, but got {description}.")
    if head.startswith(b"\x08"):  # A model starts with its IR version, field 1.
        return UnreadableModel(if_like_onnx)
    return UnreadableModel(f"Expected an ONNX model, but got bytes that start with {head[:24]!r}.")


def _check_readable_nesting(structure: bytes, limits: GraphLimits | None) -> None:
    if limits and nests_deeper(structure, limits.nesting):
        raise limits.too_deep() from None
    if nests_deeper(structure, _SURELY_READABLE_NESTING):
        raise UnreadableModel(
            f"The model nests subgraphs over {_SURELY_READABLE_NESTING} levels deep, and protobuf "
            f"cannot read it, whatever --max-nesting allows."
        ) from None


def all_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    """Visit every tensor. Going by descriptors misses no place, present or future, to keep one."""
    if isinstance(message, onnx.TensorProto):
        _text(message.name)
        yield message
        return
    for field, value in message.ListFields():
        items = value if field.is_repeated else [value]
        if field.type == field.TYPE_STRING and field.name != "doc_string":
            for item in items:
                _text(item)
        elif field.message_type and field.message_type.name not in _HOLDS_NO_TENSOR:
            for item in items:
                yield from all_tensors(item)


def _text(value: str | bytes) -> str:
    # Protobuf hands over a string that is not UTF-8 as bytes.
    if isinstance(value, bytes):
        raise UnreadableModel(f"Names in a model must be UTF-8, but one is {value[:40]!r}.")
    return value


def _declared_span(tensor: onnx.TensorProto, entries: dict[str, str], path: Path) -> Span:
    name, size = quote(tensor.name), path.stat().st_size
    try:
        span = Span(int(entries.get("offset", 0)), int(entries.get("length", 0)) or _size(tensor))
    except ValueError:
        raise UnreadableModel(f"The offset and length of {name} must be integers.") from None
    if span.offset < 0 or span.length < 0 or span.offset + span.length > size:
        cause = placeholder(_head(path)) or "cut off, or from another export"
        raise UnreadableModel(
            f"Tensor {name} takes bytes {span.offset:,} to {span.offset + span.length:,} of "
            f"{quote(entries['location'])}, but that file has {size:,}. It is {cause}."
        )
    return span


def _size(tensor: onnx.TensorProto) -> int:
    try:
        kind = onnx.TensorProto.DataType.Name(tensor.data_type)
        item = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
    except (KeyError, ValueError):
        kind = "UNDEFINED"
    if kind in ("UNDEFINED", "STRING") or min(tensor.dims, default=0) < 0:
        raise UnreadableModel(f"Tensor {quote(tensor.name)} has no valid type and shape.")
    return (math.prod(tensor.dims) * _BITS_BELOW_A_BYTE.get(kind, 8 * item.itemsize) + 7) // 8


def _check_inline(tensor: onnx.TensorProto) -> None:
    if tensor.HasField("raw_data"):
        _check_length(tensor, _size(tensor), len(tensor.raw_data), "bytes")
    elif tensor.data_type in _VALUES_PER_ELEMENT:
        field = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
        needed = math.prod(tensor.dims) * _VALUES_PER_ELEMENT[tensor.data_type]
        _check_length(tensor, needed, len(field), "values")


def _check_length(tensor: onnx.TensorProto, needed: int, found: int, unit: str) -> None:
    if found != needed:
        raise UnreadableModel(
            f"Tensor {quote(tensor.name)} of shape {list(tensor.dims)} needs {needed:,} {unit}, "
            f"but has {found:,}."
        )


def _point_at(tensor: onnx.TensorProto, path: Path, span: Span) -> None:
    _check_length(tensor, _size(tensor), span.length, "bytes")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in ("location", path), ("offset", span.offset), ("length", span.length):
        tensor.external_data.add(key=key, value=str(value))
