"""The little Markdown that the pages need."""

from collections.abc import Iterable, Sequence


def page(title: str, source: str, *blocks: str) -> str:
    notice = f"<!-- `make docs` writes this page from {source}. -->"
    return "\n\n".join([f"# {title}", notice, *(block.strip() for block in blocks)]) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [_row(header), "|---" * len(header) + "|", *map(_row, rows)]
    return "\n".join(lines)


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
