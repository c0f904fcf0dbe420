"""Text for a terminal, JSON for a program, and files. What a user named passes `printable`."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from engines.errors import BadOptions
from engines.text import printable, quote


class Styled(str):
    """Text that is already safe, and whose only control characters are our colours."""


def styled(text: str, colour: str | None = None, *, dim: bool = False) -> Styled:
    return Styled(click.style(one_line(text), colour, dim=dim or None))


def one_line(text: str) -> str:
    return text if isinstance(text, Styled) else printable(text).replace("\n", "\\n")


def paragraph(text: str, indent: int) -> str:
    width = max(min(shutil.get_terminal_size().columns or 80, 100), indent + 20)
    lines = []
    for line in printable(text).splitlines():
        margin = " " * (indent + len(line) - len(line.lstrip()))
        lines += textwrap.wrap(
            line.strip(),
            width,
            initial_indent=margin,
            subsequent_indent=margin,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines)


def table(rows: Sequence[Sequence[str]], indent: int = 2) -> list[str]:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return [(" " * indent + "  ".join(map(_padded, row, widths))).rstrip() for row in cells]


def facts(rows: Iterable[tuple[str, str]]) -> list[str]:
    """Labels, each with a text that wraps beside it. A label without a text is left out."""
    rows = [row for row in rows if row[1]]
    width = max((len(label) for label, _ in rows), default=0) + 2
    return [
        f"  {styled(label.ljust(width), dim=True)}{paragraph(text, width + 2).lstrip()}"
        for label, text in rows
    ]


def section(title: str, entries: Sequence[str], colour: str | None = None) -> str:
    return "\n".join([click.style(title, colour, bold=True), *entries]) if entries else ""


def stacked(*blocks: str) -> str:
    return "\n\n".join(filter(None, blocks))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    unit, name = next(
        (pair for pair in ((1e9, "GB"), (1e6, "MB")) if count >= pair[0]), (1e3, "kB")
    )
    return f"{count / unit:,.1f} {name}"


def print_json(value: object) -> None:
    """In ASCII, so that no name can act on a terminal."""
    click.echo(json.dumps(value, indent=2, default=lambda record: record.model_dump(mode="json")))


def check_destination(path: Path, what: str, sources: Iterable[Path | None] = ()) -> None:
    """Refuse a file that cannot or must not be written, before the work that makes it."""
    if not path.absolute().parent.is_dir():
        raise BadOptions(f"There is no folder {quote(path.parent)} to write the {what} in.")
    if path.exists() and any(source and path.samefile(source) for source in sources):
        raise BadOptions(f"The {what} would overwrite the model or its data; give another name.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """An earlier file of that name stays whole until the new one is."""
    if path.exists() and not path.is_file():  # Such as /dev/null.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _width(cell: str) -> int:
    return len(click.unstyle(cell))


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _width(cell))
