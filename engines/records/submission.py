"""What a user hands in."""

from pathlib import Path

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


def too_many_samples(file_name: str) -> str:
    return (
        f"There may be {MOST_SAMPLES:,} samples, but {quote(file_name)} is one more. One file can "
        f"hold any number of rows."
    )
