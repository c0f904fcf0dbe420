"""Finds the files that `--sample` names."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

import click

from engines.errors import BadOptions
from engines.records.submission import MOST_SAMPLE_BYTES, MOST_SAMPLES, too_many_samples
from engines.text import quote, quote_all
from service.cli.output import one_line

_ENDINGS = ".npz", ".npy"
IMAGE_ENDINGS = ".jpg", ".jpeg", ".png", ".webp"
_ADAPTED_ENDINGS = {"preprocessor": IMAGE_ENDINGS, "tokenizer": (".txt",)}
_HEADER_BYTES = 1 << 16  # Of each file, which the limit on its arrays does not count.


def sample_files(given: Sequence[Path], companions: Iterable[str] = ()) -> list[Path]:
    """Each file once, in the order given. Too much is refused here, before any of it is sent."""
    files: dict[Path, None] = {}
    left = MOST_SAMPLE_BYTES
    endings = sum((_ADAPTED_ENDINGS.get(name, ()) for name in companions), start=()) + _ENDINGS
    for path in (each.absolute() for each in given):
        for file in _in_folder(path, endings) if path.is_dir() else [path]:
            if file in files:
                continue
            if not file.is_file():
                raise BadOptions(f"The sample {quote(file)} is not a file.")
            if len(files) == MOST_SAMPLES:
                raise BadOptions(too_many_samples(file.name))
            left -= max(0, file.stat().st_size - _HEADER_BYTES)
            if left < 0:
                raise BadOptions(
                    f"The samples may hold {MOST_SAMPLE_BYTES:,} bytes together, but "
                    f"{quote(file.name)} takes them beyond that."
                )
            files[file] = None
    return list(files)


def _in_folder(folder: Path, endings: tuple[str, ...]) -> Iterator[Path]:
    """By name, with those of the folders inside it. Hidden files and folders are left out."""
    is_empty, strays = True, []
    for parent, folders, names in os.walk(folder, onerror=_unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(name for name in names if not name.startswith(".")):
            if name.lower().endswith(endings):
                is_empty = False
                yield Path(parent, name)
            else:
                strays.append(str(Path(parent, name).relative_to(folder)))
    kinds = ", ".join(endings[:-1])
    if is_empty:
        only = f", only {quote_all(strays, most=3)}" if strays else ""
        raise BadOptions(
            f"The folder {quote(folder)} holds no sample: no {kinds} or {endings[-1]} file{only}."
        )
    if strays:
        kinds += f" and {endings[-1]}"
        message = f"Left out of the samples, which are {kinds} files: {quote_all(strays)}."
        click.echo(one_line(message), err=True)


def _unreadable(error: OSError) -> NoReturn:
    raise BadOptions(f"Cannot read {quote(error.filename)}: {error.strerror}.")
