"""Counts as plain JSON, so that those of several processes can be added up."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, TypedDict, TypeVar

from service.metrics.traffic import Histogram

Totals = dict[str, Any]
Level = tuple[str, list[str], float]  # A gauge's name, its labels and its value.
_Counts = TypeVar("_Counts")


class Snapshot(TypedDict):
    """The counters and gauges of one process or several. Only the counters outlive a process."""

    totals: Totals
    levels: list[Level]


def add_up(parts: Iterable[Totals]) -> Totals:
    return reduce(_add, parts, {})


def _add(left: Totals, right: Totals) -> Totals:
    total = left | right
    for key in left.keys() & right.keys():
        a, b = left[key], right[key]
        if isinstance(a, dict):
            total[key] = _add(a, b)
        elif isinstance(a, list):
            total[key] = [x + y for x, y in zip(a, b, strict=True)]
        else:
            total[key] = max(a, b) if key == "last_success" else a + b
    return total


def dump(counts: object) -> Totals:
    """Copy an object whose attributes are numbers, histograms and dictionaries of numbers."""
    totals: Totals = {}
    for name, value in vars(counts).items():
        if isinstance(value, Histogram):
            totals[name] = {"counts": list(value.counts), "sum": value.sum}
        elif isinstance(value, dict):
            totals[name] = {str(key): number for key, number in value.items()}
        else:
            totals[name] = value
    return totals


def restore(blank: _Counts, totals: Totals) -> _Counts:
    for name, total in totals.items():
        value = getattr(blank, name)
        if isinstance(value, Histogram):
            value.counts, value.sum = total["counts"], total["sum"]
        elif isinstance(value, dict):
            value.update({int(k) if k.isdigit() else k: n for k, n in total.items()})
        else:
            setattr(blank, name, total)
    return blank
