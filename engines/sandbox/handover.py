"""What `Prepare` leaves in its process for `Verify`, which else reads and infers it all again."""

from dataclasses import dataclass
from pathlib import Path

from engines.records.submission import Submission
from engines.rewrites.standard import Standard


@dataclass(frozen=True)
class Uploaded:
    """The graph after intake, in standard operators. Its weights stay on disk."""

    standard: Standard
    saved_as: str | None = None  # The file in the steps' folder that holds the same graph.


_left: dict[Path, tuple[Submission, Uploaded]] = {}


def leave(folder: Path, submission: Submission, uploaded: Uploaded) -> None:
    _left.clear()
    _left[folder] = submission, uploaded


def take(folder: Path, submission: Submission) -> Uploaded | None:
    """None in a process that has taken the place of one that died."""
    prepared, uploaded = _left.pop(folder, (None, None))
    return uploaded if prepared == submission else None
