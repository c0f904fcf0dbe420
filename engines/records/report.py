"""The report and the verification record. Both are public: fields may be added, never changed."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from engines.text import quote

Severity = Literal["error", "warning", "note"]
Verdict = Literal["supported", "unsupported", "invalid"]
Policy = Literal["gpu", "dla-prefer", "dla-only"]
# An integer, an expression over symbols in Python's syntax, or None where nothing is known.
ReportedDim = int | str | None
# Under `fallback=auto`, this much of a refused model's work must stay on the GPU or the DLA.
LEAST_GPU_SHARE = 0.9


class Record(BaseModel):
    """Immutable data that travels as JSON."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def dump(self) -> bytes:
        return self.model_dump_json().encode()


def unless_none() -> Any:
    """Declare an optional field that is left out of the JSON while it is None."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Finding(Record):
    """One thing that a user should know about a model, and what to do about it."""

    severity: Severity
    code: str
    node: str | None = None
    op: str | None = None
    message: str
    fix: str | None = None

    @property
    def located(self) -> str:
        """The message with its node, for where the two cannot stand side by side."""
        node = " ".join(filter(None, [self.op, self.node and quote(self.node)]))
        return f"{node}: {self.message}" if node else self.message


class Rewrite(Record):
    """One change that was made to the graph before it was built."""

    code: str
    node: str | None = None
    message: str


class TensorFact(Record):
    """What is known of a tensor. `shape` is null when even the rank is unknown."""

    datatype: str | None
    shape: list[ReportedDim] | None


class Port(Record):
    """An input or an output of a model. A request may leave out an `optional` input."""

    name: str
    datatype: str | None
    shape: list[ReportedDim] | None
    optional: bool | None = unless_none()
    labels: list[str] | None = (
        unless_none()
    )  # The classes, for an output that the file has as maps.


class GraphNode(Record):
    """A node of the uploaded file's main graph, under the name that findings and placement use."""

    name: str
    op: str
    inputs: list[str] = Field(description="What it or its subgraphs read, but for initializers.")
    outputs: list[str]
    weights: dict[str, TensorFact] | None = unless_none()  # The initializers that it reads.
    inner: list[str] | None = unless_none()  # The nodes of its subgraphs, at any depth.
    modules: list[str] | None = unless_none()  # Where PyTorch's exporter says that it came from.


class Range(Record):
    """The smallest, usual and largest case, axis by axis or element by element."""

    min: list[int]
    opt: list[int]
    max: list[int]


class InputRange(Range):
    """The shapes of one input, and its `values` where those decide other shapes."""

    values: Range | None = unless_none()


Profile = dict[str, InputRange]


class NodePlacement(Record):
    """Where a node runs. `none` is for work that is folded away or done by the backend."""

    device: Literal["gpu", "dla", "cpu", "none"]
    reason: str
    int8: bool | None = unless_none()  # True for those that count towards `int8_work_share`.


class Placement(Record):
    """Where each node runs: a prediction, until a build on the device has `confirmed` it."""

    policy: Policy
    confirmed: bool = False
    dla_subgraphs: int = 0
    dla_work_share: float = 0.0
    int8_work_share: float = 0.0
    nodes: dict[str, NodePlacement] = {}

    def joined(self, stages: Sequence[tuple[float, "Placement"]]) -> "Placement":
        """Corrected by the placement of each plan, which comes with its share of the work."""
        on_dla = sum(share * each.dla_work_share for share, each in stages)
        return Placement(
            policy=self.policy,
            confirmed=bool(stages) and all(each.confirmed for _, each in stages),
            dla_subgraphs=sum(each.dla_subgraphs for _, each in stages),
            dla_work_share=round(on_dla, 6),
            int8_work_share=self.int8_work_share,
            nodes=self.nodes | {n: place for _, each in stages for n, place in each.nodes.items()},
        )


class StageSummary(Record):
    """A part of a model that one backend runs. The DLA stays inside a stage on the GPU."""

    backend: str
    device: Literal["gpu", "cpu"]
    work_share: float
    reason: str | None = Field(description="Why it is not on the target, or not on the GPU.")


class Stage(StageSummary):
    """A stage with its nodes, as the uploaded file's main graph names them."""

    nodes: list[str]


class Refusal(Record):
    """What a real builder has refused, and the uploaded nodes to keep from it."""

    findings: list[Finding]
    nodes: list[str]


class Batching(Record):
    """Whether rows are proved independent. Requests share a run once that is `confirmed` too."""

    safe: bool
    reason: str
    confirmed: bool = False


class Report(Record):
    """What a target makes of a model."""

    target: str
    verdict: Verdict
    inputs: list[Port]
    outputs: list[Port]
    tensors: dict[str, TensorFact]
    symbols: dict[str, str] = Field(description="Each alias, and the file's own name for that dim.")
    findings: list[Finding]
    rewrites: list[Rewrite]
    profiles: list[Profile]
    placement: Placement
    batching: Batching
    stages: list[Stage] = Field([], description="In order. Empty where nothing can run the model.")
    graph: list[GraphNode] = Field([], description="Each node comes after those that it reads.")

    @property
    def blockers(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def adding(self, findings: list[Finding], placement: Placement | None = None) -> "Report":
        """The report once a real build has had its say."""
        changes = {
            "verdict": "unsupported" if has_errors(findings) else self.verdict,
            "findings": by_severity([*self.findings, *findings]),
            "placement": placement or self.placement,
        }
        return self.model_copy(update=changes)


def has_errors(findings: list[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def by_severity(findings: list[Finding]) -> list[Finding]:
    """Errors first, each finding once, and otherwise in the order given."""
    return sorted(dict.fromkeys(findings), key=lambda f: get_args(Severity).index(f.severity))
