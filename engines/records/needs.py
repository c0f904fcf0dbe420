"""What a model asks of a request's sizes, and what it takes of a server's memory.

A formula is a dim as the report writes it: a Python expression over the inputs' symbols.
"""

from typing import Literal

from engines.records.report import Record


class Relation(Record):
    """With `%`, it says that `right` divides `left`."""

    left: str
    operator: Literal["==", ">=", "%"]
    right: str


class Condition(Record):
    """`node` runs only where one of the `alternatives` holds. `reason` is a clause saying why."""

    alternatives: list[Relation]
    node: str
    reason: str


class Needs(Record):
    conditions: list[Condition] = []
    # Products of formulas. Each of `peaks` has the bytes for one unit of each product at some
    # moment of a run, and the run needs as much as the largest of those sums.
    products: list[list[str]] = []
    peaks: list[list[int]] = []
    # A symbol for each element of the inputs whose values decide shapes. The formulas that have
    # such a symbol are true only while all of those values are positive.
    values: dict[str, list[str]] = {}
    outputs: dict[str, list[str]] = {}  # The dims of the outputs that those values decide.
    # Whether the inputs' shapes alone bound the time and the memory of a run.
    is_bounded: bool = False


class Footprint(Record):
    """The bytes that an open engine keeps between runs."""

    cpu: int = 0
    gpu: int = 0
