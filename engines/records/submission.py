"""What a user hands in."""

from pathlib import Path

from engines.errors import BadOptions
from engines.records.adapters import Companion
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.report import Record
from engines.text import quote

MOST_SAMPLES = 2000
MOST_SAMPLE_LINES = 10_000  # In one file.
MOST_SAMPLE_BYTES = 2**30  # Of all their arrays together.


class Submission(Record):
    files: ModelFiles
    options: Options = Options()
    samples: list[Path] = []  # Real inputs: .npz or .npy, and with an adapter images or lines.
    companions: dict[Companion, Path] = {}

    @property
    def other_files(self) -> list[Path]:
        """All but the model's own."""
        return [*self.samples, *self.companions.values()]

    def check_complete(self) -> None:
        options, adapters = self.options, self.companions.keys() & {"tokenizer", "preprocessor"}
        if options.precision == "int8" and not self.samples:
            kinds = "images or lines of text" if adapters else ".npz or .npy files"
            raise BadOptions(
                f"precision=int8 calibrates on samples, and there are none. Give 64 or so typical "
                f"inputs as {kinds}: with --sample FOLDER, or as parts named sample."
            )
        if len(adapters) > 1:
            raise BadOptions("A model takes either a tokenizer or a preprocessor, but got both.")
        if (options.pooling or options.normalize) and not adapters:
            raise BadOptions("pooling and normalize need a tokenizer or a preprocessor.")
        if (options.pooling or options.normalize) and "labels" in self.companions:
            raise BadOptions(
                "pooling and normalize make an embedding, which has no use for labels."
            )


def too_many_samples(file_name: str) -> str:
    return (
        f"There may be {MOST_SAMPLES:,} samples, but {quote(file_name)} is one more. One file can "
        f"hold any number of rows."
    )
