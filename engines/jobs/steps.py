"""What a child is asked to do, and what it answers. The module of the same name does each step."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from engines.backends.loading import Loadable
from engines.backends.tensorrt.machine import Machine
from engines.backends.tensorrt.plans import BuildRequest
from engines.graph.files import ModelFiles, SavedGraph
from engines.host import Host
from engines.reference.record import NodeTrace, Verification
from engines.report import Batching, Finding, Placement, Port, Record, Report
from engines.signature import Signature
from engines.submission import Submission

_Result = TypeVar("_Result", bound=Record)


class Progress(Record):
    phase: str
    done: int
    total: int


OnProgress = Callable[[Progress], None]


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
    target: str


class Buildable(Record):
    graph: SavedGraph
    request: BuildRequest
    edges: dict[str, tuple[int, ...]] = {}


class Prepared(Record):
    """A report, and the graphs that the host has a use for. An invalid model has none."""

    report: Report
    signature: Signature | None = None
    for_cpu: SavedGraph | None = None
    # In the precision that was asked for. A plan is built from it, less what the host does itself.
    for_target: SavedGraph | None = None
    for_builder: Buildable | None = None
    converted: bool = False  # Whether `for_target` has another precision than the file.
    batchable: list[str] = []  # The inputs whose rows are proved independent.


class Prepare(Step[Prepared]):
    activity, returns = "Checking the model", Prepared

    submission: Submission
    host: Host
    folder: Path
    serve: bool  # False if only a plan is wanted.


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


class Verified(Record):
    verification: Verification
    # The FP16 or BF16 graph on the rounding evaluator, where no GPU is there to run its plan.
    rounding: Verification | None = None
    trace: list[NodeTrace] = []
    batching: Batching | None = None  # What became of a proof that rows are independent.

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
    trace: bool = False
