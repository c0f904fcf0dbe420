"""A model that has arrived, but is not yet in the store."""

from dataclasses import dataclass, field
from pathlib import Path

from engines.records.adapters import Companion
from engines.records.files import GraphLimits, ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from service.store.catalog import Source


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
    companions: dict[Companion, ReceivedFile] = field(default_factory=dict)

    @property
    def received(self) -> list[ReceivedFile]:
        return [self.model, *self.data.values(), *(self.samples or []), *self.companions.values()]

    @property
    def submission(self) -> Submission:
        data = {name: file.path for name, file in self.data.items()}
        files = ModelFiles(self.model.path, data, self.limits)
        samples = [file.path for file in self.samples or []]
        companions = {name: file.path for name, file in self.companions.items()}
        return Submission(files=files, options=self.options, samples=samples, companions=companions)

    @property
    def source(self) -> Source:
        digests = [file.sha256 for file in self.samples or []]
        return Source(
            model=self.model.sha256,
            data={name: file.sha256 for name, file in self.data.items()},
            sample=digests[0] if len(digests) == 1 else digests or None,
            options=self.options.given(),
            companions={name: file.sha256 for name, file in self.companions.items()},
        )
