"""A model that has arrived, but is not yet in the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from engines.records.files import GraphLimits, ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from service.errors import QueueFull
from service.settings import Settings
from service.store.catalog import Source


class Reception:
    """The terms on which models come in, by any route."""

    def __init__(self, settings: Settings) -> None:
        self.graph_limits = GraphLimits(settings.max_nodes, settings.max_nesting)
        self._most, self._taken = settings.max_uploads, 0

    @contextmanager
    def place(self) -> Iterator[None]:
        """Nobody waits for one: the client can keep its file at less cost than the server."""
        if self._taken >= self._most:
            raise QueueFull(
                f"The server is at its limit of {self._most} uploads and checks at once "
                f"(--max-uploads); try again shortly."
            )
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1


@dataclass(frozen=True)
class ReceivedFile:
    path: Path
    sha256: str


@dataclass(frozen=True)
class Upload:
    model: ReceivedFile
    data: dict[str, ReceivedFile]
    samples: list[ReceivedFile] | None
    options: Options
    limits: GraphLimits | None = None

    @property
    def received(self) -> list[ReceivedFile]:
        return [self.model, *self.data.values(), *(self.samples or [])]

    @property
    def submission(self) -> Submission:
        data = {name: file.path for name, file in self.data.items()}
        files = ModelFiles(self.model.path, data, self.limits)
        samples = [file.path for file in self.samples or []]
        return Submission(files=files, options=self.options, samples=samples)

    @property
    def source(self) -> Source:
        digests = [file.sha256 for file in self.samples or []]
        return Source(
            model=self.model.sha256,
            data={name: file.sha256 for name, file in self.data.items()},
            sample=digests[0] if len(digests) == 1 else digests or None,
            options=self.options.given(),
        )
