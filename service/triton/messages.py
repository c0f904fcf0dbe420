"""The bodies of index and load requests. Clients label them with any Content-Type, or none."""

import codecs
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from engines.text import quote
from service.errors import BadRequest, TooLarge
from service.triton.layout import stays_inside

_MOST_FILES = 4096
_FILE = "file:"
_Message = TypeVar("_Message")


class _Index(msgspec.Struct):
    ready: bool = False


class _Parameters(msgspec.Struct):
    # Raw, so that each file is decoded only when it is written.
    parameters: dict[str, msgspec.Raw] | None = None


@dataclass
class Load:
    config: str | None = None
    files: dict[str, msgspec.Raw] = field(default_factory=dict)  # In base64, by checked paths.

    def write_files(self, folder: Path) -> None:
        for name, encoded in self.files.items():
            content = _decode(encoded, bytes, f"The content of {quote(_FILE + name)}")
            try:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("xb") as file:
                    file.write(content)
            except (FileExistsError, NotADirectoryError, IsADirectoryError):
                raise BadRequest(f"The path {quote(name)} clashes with another file's.") from None


def wants_only_ready(body: bytes | bytearray) -> bool:
    return _decode(_json_of(body), _Index, "The request").ready


def parse_load(body: bytes | bytearray) -> Load:
    load = Load()
    parameters = _decode(_json_of(body), _Parameters, "The request").parameters or {}
    for key, value in parameters.items():
        if key == "config":
            # Triton wants JSON inside a string. The object itself is as clear.
            is_object = bytes(memoryview(value)[:1]) == b"{"
            text = bytes(value).decode(errors="replace") if is_object else None
            load.config = text or _decode(value, str, "The parameter config") or None
        elif key.startswith(_FILE):
            load.files[_checked_path(key.removeprefix(_FILE))] = value
        else:
            raise BadRequest(f"Expected the parameters config and file:PATH, but got {quote(key)}.")
    if len(load.files) > _MOST_FILES:
        raise TooLarge(f"A load may have at most {_MOST_FILES:,} files.")
    return load


def _checked_path(name: str) -> str:
    if not stays_inside(name):
        raise BadRequest(
            f"Expected a path inside the model's folder, such as file:1/model.onnx, but got "
            f"{quote(_FILE + name)}."
        )
    return name


def _json_of(body: bytes | bytearray) -> memoryview | str:
    """Only a body with a byte-order mark is decoded, as that copies what may be gigabytes."""
    if body.startswith(codecs.BOM_UTF8):
        return body.decode("utf-8-sig", "surrogateescape") or "{}"  # msgspec refuses a bad byte.
    return memoryview(body) if body and not body.isspace() else "{}"


def _decode(text: memoryview | str | msgspec.Raw, kind: type[_Message], what: str) -> _Message:
    try:
        return msgspec.json.decode(text, type=kind)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise BadRequest(f"{what} is malformed: {error}.") from None
