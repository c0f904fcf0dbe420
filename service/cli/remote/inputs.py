"""Inputs from the command line, in the datatypes that the model takes."""

import io
import json
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from engines.datatypes import NUMPY_TYPES, Array
from engines.text import quote, quote_all
from service.cli.exits import Failure
from service.cli.remote.messages import Tensor, Value
from service.protocol.json_tensors import from_json

_NUMPY_MARKS = b"\x93NUMPY", b"PK"
_DAMAGE = (
    ValueError, EOFError, TypeError, SyntaxError, RuntimeError, OverflowError, MemoryError,
    tokenize.TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def read_inputs(arguments: Sequence[str], ports: list[Tensor]) -> list[Value] | bytes:
    """The values, or the body of a request that is given whole."""
    by_name, values = {port.name: port for port in ports}, {}
    for argument in arguments:
        name, source = _split(argument, by_name)
        content = _load(source)
        if name is None and _is_request(content):
            if len(arguments) > 1:
                raise Failure(f"{quote(source)} is a whole request, so nothing can be added to it.")
            return json.dumps(content).encode()
        for key, given in _named(name, source, content, list(by_name)):
            if key not in by_name:
                raise _unknown(key, by_name)
            if key in values:
                raise Failure(f"The input {quote(key)} is given twice.")
            values[key] = _value(by_name[key], given)
    return list(values.values())


def _unknown(name: str, ports: dict[str, Tensor]) -> Failure:
    return Failure(f"The model has no input {quote(name)}; its inputs are {quote_all(ports)}.")


def _split(argument: str, ports: dict[str, Tensor]) -> tuple[str | None, str]:
    """Both an input's name and a file's may have an equals sign in them."""
    for name in sorted(ports, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, argument[len(name) + 1 :]
    if "=" in argument and not _is_literal(argument) and not Path(argument).exists():
        raise _unknown(argument.partition("=")[0], ports)
    return None, argument


def _is_literal(source: str) -> bool:
    try:
        json.loads(source)
    except (ValueError, RecursionError):
        return source.lstrip().startswith(("[", "{"))
    return True


def _load(source: str) -> Any:
    """An array, a dict of them, or JSON. The content decides, not the file's name."""
    if source == "-":
        data = sys.stdin.buffer.read()
    elif _is_literal(source):
        data = source.encode(errors="surrogateescape")
    else:
        data = Path(source).read_bytes()
    try:
        if not data.startswith(_NUMPY_MARKS):
            return json.loads(data)
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else {key: loaded[key] for key in loaded}
    except _DAMAGE as error:
        raise Failure(
            f"Expected .npy, .npz or JSON, but {quote(source)} cannot be read as any: "
            f"{str(error)[:200]}."
        ) from None


def _is_request(content: Any) -> bool:
    inputs = content.get("inputs") if isinstance(content, dict) else None
    return isinstance(inputs, list) and any(isinstance(each, dict) for each in inputs)


def _named(
    name: str | None, source: str, content: Any, names: list[str]
) -> Iterator[tuple[str, Any]]:
    if isinstance(content, dict) and list(content) == ["arr_0"] and "arr_0" not in names:
        content = content["arr_0"]  # What numpy.savez calls an array that has no name.
    if isinstance(content, dict):
        if name is not None:
            raise Failure(f"{quote(source)} names its own arrays, so give it with no INPUT=.")
        yield from content.items()
    elif name is not None or len(names) == 1:
        yield (names[0] if name is None else name), content
    else:
        raise Failure(
            f"Say which input {quote(source)} is for, as INPUT=SOURCE; the inputs are "
            f"{quote_all(names)}."
        )


def _value(port: Tensor, given: Any) -> Value:
    if isinstance(given, np.ndarray):
        return Value(port.name, port.datatype, _converted(port, given))
    shape, first = [], given
    while isinstance(first, list):
        shape.append(len(first))
        first = first[0] if first else None
    slot = port.model_copy(update={"shape": shape}).slot()
    return Value(port.name, port.datatype, from_json(slot, given if shape else [given]))


def _converted(port: Tensor, array: Array) -> Array:
    """Another type will do if no more than a float's last digits change."""
    dtype = NUMPY_TYPES[port.datatype]
    if port.datatype == "BYTES" and array.dtype.kind in "US":
        try:
            return np.asarray(np.char.decode(array) if array.dtype.kind == "S" else array, object)
        except UnicodeDecodeError:
            raise Failure(f"The strings of {quote(port.name)} must be UTF-8.") from None
    if port.datatype == "BF16" and array.dtype == np.dtype("V2"):
        return array.view(dtype)  # NumPy saves a type that it lacks as raw bytes.
    if port.datatype != "BYTES" and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            result = array.astype(dtype, copy=False)
        is_exact = dtype.kind in "biu"
        if np.all(result == array if is_exact else np.isfinite(result) == np.isfinite(array)):
            return result
    raise Failure(
        f"Input {quote(port.name)} is {port.datatype}, but got {array.dtype.name} values that "
        f"this type cannot hold."
    )
