"""Streams a model from a request's body to disk, raw or multipart."""

import asyncio
import hashlib
import json
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.datastructures import QueryParams
from starlette.requests import Request

from engines.records.adapters import Companion
from engines.records.files import is_plain_location
from engines.records.options import IN_JSON, REPEATABLE, Options
from engines.records.submission import MOST_SAMPLES, too_many_samples
from engines.sandbox.forking import ensure_fork_server
from engines.text import quote
from service.errors import BadRequest, TooLarge
from service.frontends.http.bodies import check_uncompressed, too_large
from service.frontends.http.context import Server
from service.lifecycle.upload import ReceivedFile, Upload

_MOST_PARTS = 4096
_SLOW_TO_RECEIVE = 4 << 20
_MOST_OPTION_BYTES = _MOST_HEADER_BYTES = 1 << 20


@asynccontextmanager
async def received(server: Server, request: Request) -> AsyncIterator[Upload]:
    """The files last as long as the block, which counts against --max-uploads."""
    with server.uploads.slot(), server.lifecycle.store.storage.scratch() as folder:
        if int(request.headers.get("content-length", 0)) > _SLOW_TO_RECEIVE:
            ensure_fork_server(folder, Path(os.devnull))
        upload = await _receive(request, folder, server.settings.max_upload_bytes)
        yield replace(upload, limits=server.settings.graph_limits)


async def _receive(request: Request, folder: Path, most_bytes: int) -> Upload:
    options = _query_options(request.query_params)
    check_uncompressed(request.headers.get("content-encoding", ""))
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large("upload", most_bytes)
    kind, parameters = parse_options_header(request.headers.get("content-type"))
    parts = _Parts(folder)
    try:
        if kind.lower() == b"multipart/form-data":
            if not parameters.get(b"boundary"):
                raise BadRequest("A multipart body needs a boundary in its Content-Type.")
            await _stream(request, _multipart_parser(parameters[b"boundary"], parts), most_bytes)
            if not parts.complete:
                raise BadRequest("The multipart body is cut off before its closing boundary.")
        else:
            parts.begin("model", None)
            await _stream(request, parts.write, most_bytes)
            parts.end()
    except FormParserError as error:
        raise BadRequest(f"The multipart body is malformed: {error}.") from None
    finally:
        parts.abandon()

    if "model" not in parts.single:
        raise BadRequest("A multipart upload needs a part named model, but has none.")
    if part := parts.single.get("options"):
        options = _merged(options, _json_options(part.path))
    samples = list(parts.samples.values())
    companions = {name: parts.single[name] for name in get_args(Companion) if name in parts.single}
    model = parts.single["model"]
    return Upload(model, parts.data, samples, Options.parse(options), companions=companions)


async def _stream(request: Request, write: Callable[[bytes], object], most_bytes: int) -> None:
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > most_bytes:
            raise too_large("upload", most_bytes)
        await asyncio.to_thread(write, chunk)


class _Sink:
    def __init__(self, path: Path) -> None:
        self.path, self.file, self.digest = path, path.open("wb"), hashlib.sha256()


@dataclass
class _Parts:
    """Writes each part to a place that is ours, hashing it on the way."""

    folder: Path
    single: dict[str, ReceivedFile] = field(default_factory=dict)
    data: dict[str, ReceivedFile] = field(default_factory=dict)
    samples: dict[str, ReceivedFile] = field(default_factory=dict)
    complete: bool = False
    _open: tuple[_Sink, dict[str, ReceivedFile], str] | None = None

    def begin(self, part: str, file_name: str | None) -> None:
        if part == "data":
            if not file_name or not is_plain_location(file_name):
                raise BadRequest(
                    f"A data part needs the relative file name by which the model refers to it, "
                    f"but got {quote(file_name or '')}."
                )
            table, key = self.data, file_name
        elif part == "sample":
            if len(self.samples) == MOST_SAMPLES:
                raise TooLarge(too_many_samples(file_name or part))
            table, key = self.samples, f"sample-{len(self.samples) + 1}"
        elif part in ("model", "options", *get_args(Companion)):
            table, key = self.single, part
        else:
            raise BadRequest(
                f"Expected the parts model, data, options, sample, tokenizer, preprocessor and "
                f"labels, but got {quote(part)}."
            )
        if key in table:
            raise BadRequest(f"The upload has {quote(key)} twice.")
        if (count := len(self.single) + len(self.data) + len(self.samples)) >= _MOST_PARTS:
            raise TooLarge(f"An upload may have at most {_MOST_PARTS:,} parts.")
        path = self.folder / f"part-{count}"
        if part == "sample":  # An error calls a sample by the name of its file.
            path.mkdir()
            path /= _plain_name(file_name or "") or key
        self._open = _Sink(path), table, key

    def write(self, chunk: bytes) -> None:
        assert self._open
        self._open[0].file.write(chunk)
        self._open[0].digest.update(chunk)

    def end(self) -> None:
        assert self._open
        (sink, table, key), self._open = self._open, None
        sink.file.close()
        table[key] = ReceivedFile(sink.path, sink.digest.hexdigest())

    def abandon(self) -> None:
        if self._open:
            self._open[0].file.close()


def _plain_name(file_name: str) -> str:
    """The end of a name, with nothing in it that a file system acts on."""
    last = re.split(r"[/\\]", file_name)[-1]
    return re.sub(r"[^\w .()+,=-]", "_", last, flags=re.ASCII)[-100:].strip(". ")


def _multipart_parser(boundary: bytes, parts: _Parts) -> Callable[[bytes], object]:
    headers = bytearray()

    def on_header_bytes(data: bytes, start: int, end: int) -> None:
        headers.extend(data[start:end])
        if len(headers) > _MOST_HEADER_BYTES:
            raise TooLarge(f"A part's headers may take at most {_MOST_HEADER_BYTES:,} bytes.")

    def on_headers_finished() -> None:
        lines = [line for line in headers.splitlines() if line.lower().startswith(disposition)]
        headers.clear()
        _, fields = parse_options_header(bytes(lines[0][len(disposition) :]) if lines else b"")
        name, file_name = (fields.get(key, b"").decode(errors="replace") for key in keys)
        parts.begin(name, file_name)

    def on_end() -> None:
        parts.complete = True

    disposition, keys = b"content-disposition", (b"name", b"filename")
    return MultipartParser(
        boundary,
        {
            "on_header_field": on_header_bytes,
            "on_header_value": on_header_bytes,
            "on_header_end": lambda: headers.extend(b"\n"),
            "on_headers_finished": on_headers_finished,
            "on_part_data": lambda data, start, end: parts.write(data[start:end]),
            "on_part_end": parts.end,
            "on_end": on_end,
        },
    ).write


def _query_options(query: QueryParams) -> dict[str, Any]:
    """Read the options in the query, and refuse bad ones before the body is sent."""
    options: dict[str, Any] = {}
    for name in query:
        values = query.getlist(name)
        if name not in REPEATABLE and len(values) > 1:
            raise BadRequest(f"The option {quote(name)} is given {len(values)} times.")
        options[name] = values if name in REPEATABLE else values[0]
    options.pop("wait", None)
    for name in IN_JSON & options.keys():
        options[name] = _parse_json(options[name].encode(), f"The option {name}")
    # dla_core is valid only with a placement, which may still come in the options part.
    Options.parse({name: value for name, value in options.items() if name != "dla_core"})
    return options


def _json_options(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_OPTION_BYTES:
        raise TooLarge(f"The options part may take at most {_MOST_OPTION_BYTES:,} bytes.")
    options = _parse_json(path.read_bytes(), "The options part")
    if not isinstance(options, dict):
        raise BadRequest(f"The options part must be a JSON object, but is {quote(options)}.")
    return options


def _parse_json(text: bytes, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"{what} must be JSON, but is not: {error}.") from None


def _merged(query: dict[str, Any], part: dict[str, Any]) -> dict[str, Any]:
    one, other = Options.parse(query | part), Options.parse(part | query)
    if clashes := [name for name in query if getattr(one, name) != getattr(other, name)]:
        raise BadRequest(f"The query and the options part disagree on {quote(clashes[0])}.")
    return query | part
