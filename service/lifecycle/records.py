"""The public records of models, versions and plans. Fields may be added, never changed."""

from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict, Field, field_validator

from engines.records.accuracy import Accuracy
from engines.records.progress import Progress
from engines.records.report import Finding, Record, StageSummary, Verdict, unless_none
from engines.records.verification import Omission, ServedGraph, Verification
from service.store.artifacts import EngineRecord

State = Literal[
    "queued",
    "checking",
    "building",
    "verifying",
    "ready",
    "unloaded",
    "rejected",
    "failed",
    "quarantined",
]
WORKING = "queued", "checking", "building", "verifying"  # In any other state a version has settled.


class StepRecord(Record):
    model: str
    version: int | None = Field(description="Null follows the model's default version.")


class VersionRecord(Record):
    """`state`, `verdict`, `stages` and `verification` describe the server that answers."""

    name: str
    version: int
    state: State
    sha256: str
    created: datetime
    options: dict[str, Any]
    verdict: Verdict | None
    blockers: list[Finding]
    backend: str | None = Field(description="`tensorrt` if any stage is, or `ensemble`.")
    device: Literal["gpu", "cpu"] | None = Field(None, description="`gpu` if any stage is there.")
    stages: list[StageSummary] = Field([], description="What serves it. The report has the nodes.")
    adapter: Literal["text", "image"] | None = Field(
        None, description="What it takes, if not tensors."
    )
    steps: list[StepRecord] | None = unless_none()  # Of an ensemble.
    resident: bool = Field(False, description="If not, a ready version's next request loads it.")
    engines: list[EngineRecord]
    verification: Verification | None
    accuracy: list[Accuracy] = []
    not_measured: list[Omission] = Field([], description="What `accuracy` lacks, and why.")
    served_graph: ServedGraph | None = Field(
        None, description="Which serves, if rounding was added to the model."
    )
    held: str | None = Field(None, description="Why it has not taken over from the live version.")
    warning: str | None = unless_none()
    rounding: Verification | None = unless_none()
    progress: Progress | None = unless_none()
    error: str | None = unless_none()


class ModelRecord(Record):
    name: str
    default_version: int | None = Field(description="What answers a request that names none.")
    pinned_version: int | None = Field(
        description="Null while the default is the newest ready one that is not held."
    )
    unloaded: bool
    read_only: bool = Field(description="Whether it comes from `--model-repository`.")
    versions: list[VersionRecord]
    error: str | None = unless_none()  # Why damage to the store keeps any version from being live.
    refused: str | None = unless_none()  # Why the last load from the model repository failed.


class ModelChange(Record):
    model_config = ConfigDict(extra="forbid")

    default_version: int | None = Field(description="Null follows the newest that is not held.")

    @field_validator("default_version", mode="before")
    @classmethod
    def _refuse_booleans(cls, value: object) -> object:
        if isinstance(value, bool):
            raise ValueError("A boolean is not a version.")
        return value


class ModelList(Record):
    models: list[ModelRecord]
    refused: dict[str, str] | None = unless_none()  # Why each model could not be read.
