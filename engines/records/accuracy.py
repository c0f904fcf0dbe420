"""The accuracy record. It is public: fields may be added, never changed."""

import math
from typing import Literal

from engines.records.report import Record, unless_none

TOP_1 = "top" + "-1"  # As one string, docs/generator takes it for the code of a finding.


class OutputAccuracy(Record):
    """One output. `agreement` is by `measure`, and the other figures are there for floats."""

    measure: str
    agreement: float
    closeness: float | None = unless_none()
    max_abs_error: float | None = unless_none()  # Among the finite values.


class Accuracy(Record):
    """One comparison. `agreement` is from 0 to 1, and that of the output that agrees least.

    Agreement on generated `inputs` says little about real ones.
    """

    against: Literal["float", "live"]
    rows: int
    measure: str
    agreement: float
    outputs: dict[str, OutputAccuracy] = {}
    inputs: Literal["sample", "generated"] = "sample"
    backend: str | None = unless_none()  # What ran this version.

    @property
    def worst_output(self) -> str | None:
        return min(self.outputs, key=lambda name: self.outputs[name].agreement, default=None)


def percent(share: float) -> str:
    """Rounded down, so that only full agreement reads as 100%."""
    return f"{math.floor(round(share * 10_000, 8)) / 100:g}%"
