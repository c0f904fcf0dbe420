"""What a build gives. Importing this does not load TensorRT."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field

from engines.backends.base import Traits
from engines.errors import ModelRefused
from engines.records.report import Finding, Placement
from engines.text import quote

# TensorRT picks kernels for speed, so it gets the margin of TF32 products.
TRAITS = Traits("tensorrt", "gpu", bound_to_ranges=True, warms_itself=True, least_precision="TF32")

# Called with a phase's name, its steps that are done and its steps in all.
OnProgress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Built:
    """A plan. `placement` is `confirmed` if it was read back; `findings` hold no errors."""

    plan: bytes
    timing_cache: bytes | None
    placement: Placement
    findings: list[Finding] = field(default_factory=list)


class BuildRefused(ModelRefused):
    """TensorRT or the placement policy refuses the model. There is at least one finding."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__(findings)  # Keeps it picklable.
        self.findings = findings

    def __str__(self) -> str:
        first, others = self.findings[0], len(self.findings) - 1
        where = f"Node {quote(first.node)}: " if first.node else ""
        return f"{where}{first.message}{f' There are {others} more blockers.' if others else ''}"


def file_name(plan_input: str, file_inputs: Container[str]) -> str:
    """The ONNX name of a plan's input. The parser puts "__" before one that is an output too."""
    return plan_input if plan_input in file_inputs else plan_input.removeprefix("__")
