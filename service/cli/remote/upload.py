"""A model and all that goes with it as a multipart body, read from disk as it is sent."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import httpx

from engines.graph.reading import read_with_data
from engines.records.files import ModelFiles, posix_path
from engines.records.submission import Submission
from engines.text import printable, quote
from service.cli.exits import Failure


class UploadBody:
    def __init__(self, submission: Submission) -> None:
        parts: Any = [("model", ("model.onnx", _File(submission.files.model)))]
        parts += [("data", found) for found in _data_of(submission.files).items()]
        parts += [("sample", (printable(path.name), _File(path))) for path in submission.samples]
        parts += [(name, (name, _File(path))) for name, path in submission.companions.items()]
        options = {"options": json.dumps(submission.options.given())}
        self._form = httpx.Request("PUT", "", data=options, files=parts)
        self.headers = dict(self._form.headers)
        self.size = int(self.headers["content-length"])

    def chunks(self, on_sent: Callable[[int, int], None]) -> Iterator[bytes]:
        assert isinstance(self._form.stream, httpx.SyncByteStream)
        sent = 0
        for chunk in self._form.stream:
            yield chunk
            sent += len(chunk)
            on_sent(sent, self.size)


class _File:
    """Open only while it is read, as there may be more samples than descriptors."""

    def __init__(self, path: Path, end: int | None = None) -> None:
        self._path, self._size, self._position = path, path.stat().st_size, 0
        self._end = self._size if end is None else end

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._end if whence == os.SEEK_END else 0)
        return self._position

    def read(self, size: int) -> bytes:
        try:
            with self._path.open("rb") as file:
                file.seek(self._position)
                chunk = file.read(min(size, self._end - self._position))
                if os.fstat(file.fileno()).st_size != self._size:
                    raise Failure(f"{quote(self._path)} changed while it was being sent.")
        except OSError as error:  # The HTTP library would take it for the network's.
            raise Failure(f"Cannot read {quote(self._path)}: {error.strerror}.") from None
        self._position += len(chunk)
        return chunk


def _data_of(files: ModelFiles) -> dict[str, _File]:
    """Each external file, by its name in the model. None can lie outside the model's folder."""
    _, data = read_with_data(files)
    # The server cannot see the models that share a file, and would take it for another model's.
    return {
        str(posix_path(name)): _File(file.path, file.end if file.is_barely_used else None)
        for name, file in data.items()
    }
