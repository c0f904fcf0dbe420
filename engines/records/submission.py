"""What a user hands in."""

from pathlib import Path

from engines.errors import BadOptions
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.report import Record
from engines.text import quote

MOST_SAMPLES = 2000
MOST_SAMPLE_BYTES = 2**30  # Of all their arrays together.


class Submission(Record):
    files: ModelFiles
    options: Options = Options()
    samples: list[Path] = []  # Real inputs, each file as .npz or .npy.

    def check_complete(self) -> None:
        if self.options.precision == "int8" and not self.samples:
            raise BadOptions(
                "precision=int8 calibrates on samples, and there are none. Give 64 or so typical "
                "inputs as .npz or .npy files: with --sample FOLDER, or as parts named sample."
            )


def too_many_samples(file_name: str) -> str:
    return (
        f"There may be {MOST_SAMPLES:,} samples, but {quote(file_name)} is one more. One file can "
        f"hold any number of rows."
    )
