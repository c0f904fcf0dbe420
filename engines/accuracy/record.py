"""The accuracy record. It is public: fields may be added, never changed."""

from typing import Any, Literal

from engines.report import Record


class Accuracy(Record):
    """One comparison. `agreement` is from 0 to 1, and that of the output that agrees least."""

    against: Literal["float", "live"]
    rows: int
    measure: str
    agreement: float
    outputs: dict[str, dict[str, Any]] = {}
