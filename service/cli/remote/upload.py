"""A model and all that goes with it as a multipart body, read from disk as it is sent."""

import json
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path

from urllib3.fields import RequestField

from engines.graph.reading import read_with_data
from engines.records.files import ModelFiles, posix_path
from engines.records.submission import Submission
from engines.text import printable, quote
from service.cli.exits import Failure

_CHUNK_BYTES = 1 << 20


class Upload:
    def __init__(self, submission: Submission) -> None:
        self._boundary = secrets.token_hex(16)
        files = [("model", "model.onnx", submission.files.model)]
        files += [("data", *found) for found in _data_of(submission.files).items()]
        files += [("sample", printable(path.name), path) for path in submission.samples]

        options = json.dumps(submission.options.given()).encode()
        self._pieces: list[bytes | _File] = [self._head("options", None), options, b"\r\n"]
        for part, name, path in files:
            self._pieces += [self._head(part, name), _File(path), b"\r\n"]
        self._pieces.append(f"--{self._boundary}--\r\n".encode())
        self.size = sum(map(len, self._pieces))

    @property
    def headers(self) -> dict[str, str]:
        kind = f"multipart/form-data; boundary={self._boundary}"
        return {"Content-Type": kind, "Content-Length": str(self.size)}

    def chunks(self, on_sent: Callable[[int, int], None]) -> Iterator[bytes]:
        sent = 0
        for piece in self._pieces:
            for chunk in [piece] if isinstance(piece, bytes) else piece.chunks():
                yield chunk
                sent += len(chunk)
                on_sent(sent, self.size)

    def _head(self, part: str, file_name: str | None) -> bytes:
        head = RequestField(part, b"", file_name)
        head.make_multipart()
        return f"--{self._boundary}\r\n{head.render_headers()}".encode()


class _File:
    def __init__(self, path: Path) -> None:
        self._path, self._size = path, path.stat().st_size

    def __len__(self) -> int:
        return self._size

    def chunks(self) -> Iterator[bytes]:
        left = self._size
        try:
            with self._path.open("rb") as file:
                while chunk := file.read(min(left, _CHUNK_BYTES)):
                    left -= len(chunk)
                    yield chunk
                if left or file.read(1):
                    raise Failure(f"{quote(self._path)} changed while it was being sent.")
        except OSError as error:  # The HTTP library would take it for the network's.
            raise Failure(f"Cannot read {quote(self._path)}: {error.strerror}.") from None


def _data_of(files: ModelFiles) -> dict[str, Path]:
    """Each external file, by its name in the model. None can lie outside the model's folder."""
    _, data = read_with_data(files)
    return {str(posix_path(name)): path for name, path in data.items()}
