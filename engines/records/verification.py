"""The verification record. It is public: fields may be added, never changed."""

from typing import Literal

from pydantic import Field

from engines.records.report import Record, unless_none
from engines.text import format_shape, printable

ServedGraph = Literal["quantized", "float"]


class OutputError(Record):
    """How far a tensor is from the reference, at worst. A figure is null where it is not finite."""

    max_abs_error: float | None
    max_rel_error: float | None
    cosine: float | None = None
    passed: bool = True


class Tolerances(Record):
    """What was allowed. With `atol_scaled`, `atol` is a share of the tensor's root mean square.

    A share of `outliers` among the elements may be up to five times as far off.
    """

    precision: str
    rtol: float
    atol: float
    atol_scaled: bool
    outliers: float = 0
    min_cosine: float | None = unless_none()  # Only in records from earlier releases.


class NodeTrace(Record):
    """One result of a node in the main graph. The range is that of the reference's finite values.

    `error` has built up since the inputs. It is null where the backend does not show the tensor.
    """

    node: str
    op: str
    tensor: str
    datatype: str | None
    shape: list[int]
    low: float | None
    high: float | None
    error: OutputError | None

    def __str__(self) -> str:
        parts = [printable(self.node), self.op, f"{self.datatype or '?'}{format_shape(self.shape)}"]
        if self.low is not None:
            parts.append(f"from {self.low:.4g} to {self.high:.4g}")
        if self.error:
            figure = self.error.max_abs_error
            parts.append("error unbounded" if figure is None else f"error {figure:.2g}")
            parts += [] if self.error.passed else ["OUT OF TOLERANCE"]
        return "  ".join(parts)


class ComparedCase(Record):
    """One set of inputs that both sides ran."""

    name: str
    shapes: dict[str, list[int]]


class Omission(Record):
    """Something that was not compared, and why."""

    what: str
    reason: str


class Verification(Record):
    """A backend compared with the reference. `passed` is null where no output could be compared.

    `inner` holds the tensors that were compared in place of outputs beyond the reference's reach.
    `witnessed` counts the lowered nodes that were compared with ONNX Runtime's own kernels.
    """

    passed: bool | None
    backend: str
    outputs: dict[str, OutputError] = Field(default_factory=dict)
    first_divergence: str | None = None
    reason: str | None = unless_none()
    inner: dict[str, OutputError] = Field(default_factory=dict)
    not_compared: list[Omission] = Field(default_factory=list)
    inputs: Literal["sample", "generated"] | None = unless_none()
    seed: int | None = unless_none()
    cases: list[ComparedCase] = Field(default_factory=list)
    tolerances: Tolerances | None = unless_none()
    witnessed: int | None = unless_none()
