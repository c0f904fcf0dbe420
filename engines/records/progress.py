"""How far a long step has come."""

from collections.abc import Callable

from engines.records.report import Record


class Progress(Record):
    phase: str
    done: int
    total: int


OnProgress = Callable[[Progress], None]
