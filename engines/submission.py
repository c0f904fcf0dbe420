"""What a user hands in."""

from pathlib import Path

from engines.graph.files import ModelFiles
from engines.options import Options
from engines.report import Record


class Submission(Record):
    files: ModelFiles
    options: Options = Options()
    samples: list[Path] = []  # Real inputs, each file as .npz or .npy.
