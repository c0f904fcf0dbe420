"""What a child is asked to do, and what it answers. The module of the same name does each step."""

from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from engines.backends.build_request import BuildRequest
from engines.backends.host import Host
from engines.backends.loading import Loadable
from engines.backends.machine import Machine
from engines.backends.stages import Buildable, StoredStage
from engines.records.accuracy import Accuracy
from engines.records.files import ModelFiles
from engines.records.needs import Footprint
from engines.records.report import (
    Batching,
    Finding,
    Placement,
    Port,
    Record,
    Refusal,
    Report,
    unless_none,
)
from engines.records.signature import Signature
from engines.records.submission import Submission
from engines.records.targets import Target
from engines.records.verification import NodeTrace, Omission, ServedGraph, Verification

_Result = TypeVar("_Result", bound=Record)


class Step(Record, Generic[_Result]):
    activity: ClassVar[str]  # The subject of a sentence about this step.
    returns: ClassVar[type[Record]]


class Admitted(Record):
    """The file is ONNX, all its data is there, and the options and the sample fit it."""


class Admit(Step[Admitted]):
    activity, returns = "Reading the model", Admitted

    submission: Submission


class Described(Record):
    """A model's inputs and outputs, and the locations of its external data."""

    inputs: list[Port]
    outputs: list[Port]
    data: list[str]


class Describe(Step[Described]):
    activity, returns = "Reading the model", Described

    files: ModelFiles


class Check(Step[Report]):
    activity, returns = "Checking the model", Report

    submission: Submission
    target: Target


class WantedPlan(Record):
    buildable: Buildable
    stage: int | None  # Its place among the target's stages, or None for the whole graph.
    work_share: float


class Prepared(Record):
    """A report, and the graphs that the host has a use for. An invalid model has none."""

    report: Report
    signature: Signature | None = None
    plans: list[WantedPlan] = []
    stages: list[StoredStage] = []  # What is to serve here. Without any, the model is refused.
    gpu_share: float | None = None  # Of the work, if stages were refused for too little of it.
    spare: StoredStage | None = None  # For requests beyond the default ranges of plans.
    served: str | None = None  # The file that has all stages as one graph.
    left_out: dict[str, str] | None = None  # Why nodes are off the target, if it was cut.
    converted: str | None = None  # That in the precision asked for, if another one serves.
    batchable: list[str] = []  # The inputs whose rows are proved independent.
    quantized: str | None = None  # The graph that defines the answers, if rounding was added.
    rival: StoredStage | None = None  # The graph without that, which serves if it is faster here.


class Prepare(Step[Prepared]):
    activity, returns = "Checking the model", Prepared

    submission: Submission
    host: Host
    folder: Path
    serve: bool  # False if only a plan of the whole graph is wanted.
    refusals: list[Refusal] = []


class Excerpted(Record):
    """There is nothing to build if the excerpt is empty, or if the check already refuses it."""

    buildable: Buildable | None = None
    nodes: list[tuple[str, str]] = []  # Their uploaded names and operators, in order.
    total: int  # How many nodes the graph has to choose from.


class Excerpt(Step[Excerpted]):
    """Saves the nodes from `start` to before `stop` as a graph, to see if a builder takes it."""

    activity, returns = "Cutting the model", Excerpted

    source: Buildable
    backend: str
    target: Target
    folder: Path
    start: int = 0
    stop: int = 0
    only_last: bool = False  # Leaves out the nodes that the last one does not depend on.


class BuildResult(Record):
    """The builder refused the model if there is no `placement`."""

    seconds: float
    findings: list[Finding]
    placement: Placement | None = None


class Build(Step[BuildResult]):
    """Writes `plan`, and updates `timing_cache`, which need not exist."""

    activity, returns = "Building the plan", BuildResult

    model: Path
    request: BuildRequest
    machine: Machine
    plan: Path
    timing_cache: Path


class Measurement(Record):
    """A narrowed or quantized model beside its float form."""

    accuracy: list[Accuracy] = []
    not_measured: list[Omission] = []
    shortfall: str | None = None  # Why `min_agreement` is not met.


class Verified(Record):
    verification: Verification
    # The FP16 or BF16 graph on the rounding evaluator, where no GPU is there to run its plan.
    rounding: Verification | None = None
    trace: list[NodeTrace] = []
    spare_failure: str | None = unless_none()  # Why the engine for other shapes is of no use.
    batching: Batching | None = None  # What became of a proof that rows are independent.
    pads_to: int = 0  # The length up to which padding a text has changed nothing.
    measurement: Measurement | None = unless_none()  # The outcome takes it over.
    footprint: Footprint = Footprint()
    served_graph: ServedGraph | None = unless_none()  # Where rounding was added.
    choice: str | None = unless_none()  # Why that one, where there was a rival.

    @property
    def failure(self) -> Verification | None:
        return next(
            (v for v in (self.verification, self.rounding) if v and v.passed is False), None
        )


class Verify(Step[Verified]):
    """Loads the engine that will serve, and compares it with the reference."""

    activity, returns = "Running the model", Verified

    submission: Submission
    prepared: Prepared
    folder: Path
    loadable: Loadable
    spare: Loadable | None = None
    rival: Loadable | None = None
    trace: bool = False


class Compared(Record):
    """Each text is whole sentences. Other weights alone show only in `accuracy`."""

    accuracy: Accuracy | None = None  # Its `inputs` says whether samples were used.
    nonfinite: str | None = None  # The new version gives NaN or infinity, and the live one not.
    unrunnable: str | None = None  # It refuses what its contract admits and the live one answers.
    reshaped: str | None = None  # An output comes with another rank than the live one's.
    not_compared: str | None = None  # Why there is no `accuracy`, or rows of samples are not in it.


class Compare(Step[Compared]):
    """Runs both versions on the new one's samples, on generated inputs, and on edge cases."""

    activity, returns = "Comparing the model with the live version", Compared

    submission: Submission  # The new version's.
    new: Loadable
    live: Loadable
    # For inputs beyond the default ranges of plans, which are otherwise left out.
    new_spare: Loadable | None = None
    live_spare: Loadable | None = None
    live_tokenizer: Path | None = None
