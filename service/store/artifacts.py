"""What has been derived from models: outcomes, plans and timing caches.

All of it can be made again, so a record that is damaged counts as absent.
"""

import time
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import Field, ValidationError, model_validator

from engines import fingerprint
from engines.backends import backend
from engines.backends.base import Traits
from engines.backends.staged import joint_traits
from engines.backends.stages import StoredStage
from engines.records.accuracy import Accuracy
from engines.records.files import GraphLimits
from engines.records.report import Finding, Record, Verdict
from engines.records.signature import Signature
from engines.records.verification import Omission, Verification
from engines.sandbox.parent import Limits
from engines.sandbox.steps import BuildResult, Verified
from service.store.catalog import key_of
from service.store.mirror import Mirror
from service.store.storage import Storage

_Record = TypeVar("_Record", bound=Record)
_FRESH_SECONDS = 10


class EngineRecord(Record):
    """One TensorRT plan."""

    id: str
    target: str
    device: str | None = Field(description="The kind of GPU that it was built or run on.")
    state: Literal["built", "refused"]
    bytes: int
    seconds: float
    cached: bool = Field(description="Whether this process found it instead of building it.")
    verification: Verification | None = Field(None, description="Null until a GPU has run it.")
    stage: int | None = Field(
        None, description="Which stage it is, from 0. Null for a whole model."
    )


class Plan(Record):
    """`plans/ID.json`. A refusal is kept too, with no blob."""

    blob: str | None
    bytes: int
    result: BuildResult
    made_by: str | None = None  # A fingerprint of the code.
    timings: str | None = None  # The timing cache that its build added to.


class Obtained(Record):
    """A plan, and what a version's record says of it."""

    engine: EngineRecord
    plan: Plan

    def noting(self, **fields: Any) -> "Obtained":
        return Obtained(engine=self.engine.model_copy(update=fields), plan=self.plan)


class MachineKind(Record):
    """What stays the same about a host when tensorgate or a library is upgraded."""

    backend: str  # The one that it prefers.
    target: str | None  # Of the plans that it builds.
    device: str | None

    def may_have_made(self, outcome: "Outcome") -> bool:
        if outcome.machine:
            return outcome.machine == self
        # Release 0.2.0 named the machine only in a plan.
        engines = [each.engine for each in outcome.plans]
        return all((each.target, each.device) == (self.target, self.device) for each in engines)


class Maker(NamedTuple):
    """Who makes outcomes. `key` is the HOST in their names, and changes with each upgrade."""

    key: str
    machine: MachineKind

    def replaces(self, key: str, outcome: "Outcome") -> bool:
        """Whether an outcome is from this kind of machine, and from other code."""
        return key != self.key and self.machine.may_have_made(outcome)


class Outcome(Record):
    """`outcomes/SOURCE/HOST.json`: what one kind of host made of one upload."""

    machine: MachineKind | None = None
    error: str | None = None  # Why it is rejected.
    warning: str | None = None  # Why it would be, had it not served before an upgrade.
    verdict: Verdict | None = None
    blockers: list[Finding] = []
    report: str | None = None
    signature: Signature | None = None
    stages: list[StoredStage] = []  # What serves, in order.
    spare: StoredStage | None = None  # For requests beyond the default ranges of plans.
    # Those that were refused on the way, and those that were built, even if nothing here runs them.
    plans: list[Obtained] = []
    dla_work_share: float | None = None  # Under a DLA policy.
    verified: Verified | None = None
    accuracy: list[Accuracy] = []  # Against the float form.
    not_measured: list[Omission] = []  # What `accuracy` lacks, and why. The record has it too.
    # Set if a step ran into these limits, so that other limits get another try.
    stopped_by: Limits | None = None

    @property
    def traits(self) -> Traits | None:
        """Those of the engine that serves."""
        each = [backend(stage.backend).traits for stage in self.stages]
        return joint_traits(each) if each else None

    @property
    def built(self) -> list[Obtained]:
        return [each for each in self.plans if each.plan.blob]

    @property
    def all_stages(self) -> list[StoredStage]:
        return [*self.stages, self.spare] if self.spare else self.stages

    @property
    def blobs(self) -> set[str]:
        files = [digest for stage in self.all_stages for digest in stage.blobs]
        return set(filter(None, [self.report, *(each.plan.blob for each in self.plans), *files]))

    @model_validator(mode="before")
    @classmethod
    def _from_one_engine(cls, stored: Any) -> Any:
        """Release 0.2.0 stored one plan and one graph, of which one served."""
        if not isinstance(stored, dict) or "stages" in stored:
            return stored
        plan, graph = stored.get("plan"), stored.get("graph")
        plans = [{"engine": stored["engine"], "plan": plan}] if plan else []
        signature, stages = stored.get("signature") or {}, []
        ports = {side: signature.get(side, []) for side in ("inputs", "outputs", "profiles")}
        if plan and stored.get("backend") == "tensorrt":
            stages = [_sole_stage("tensorrt", "gpu", plan["blob"], setup=stored["setup"], **ports)]
        elif graph:
            weights = graph["weights"]
            stages = [_sole_stage("onnxruntime", "cpu", graph["model"], weights=weights, **ports)]
        return {"plans": plans, "stages": stages} | stored


def _sole_stage(backend: str, device: str, file: str, **more: object) -> dict[str, object]:
    summary = {"backend": backend, "device": device, "work_share": 1, "reason": None}
    return {"backend": backend, "summary": summary, "file": file, **more}


class Artifacts:
    def __init__(self, storage: Storage) -> None:
        self._storage, self._mirror = storage, Mirror(storage, "outcomes")
        self._outcomes: dict[str, dict[str, Outcome]] = {}
        self._parsed: dict[bytes, Outcome | None] = {}
        self._stale_at = 0.0

    def outcome(self, source: str, host: str) -> Outcome | None:
        self._stale_at = 0.0  # A version is coming up, so other hosts may have news of it too.
        return self._read(Outcome, outcome_key(source, host))

    def outcomes(self, source: str) -> dict[str, Outcome]:
        """What each host made of a source, by its key, as of the last refresh. It never waits."""
        return self._outcomes.get(source, {})

    def refresh(self, *, now: bool = False) -> None:
        """Cheap to call often, as most calls ask nothing of the store."""
        if now or time.monotonic() >= self._stale_at:
            self._stale_at = time.monotonic() + _FRESH_SECONDS
            self._outcomes = self.all_outcomes()

    def all_outcomes(self) -> dict[str, dict[str, Outcome]]:
        """As they are now, by the keys of their source and their host."""
        found: dict[str, dict[str, Outcome]] = {}
        records, earlier = self._mirror.refresh(), self._parsed
        self._parsed = parsed = {
            content: earlier.get(content) or _parse(Outcome, content)
            for content in records.values()
        }
        for key, content in sorted(records.items()):
            if outcome := parsed[content]:
                path = PurePosixPath(key)
                found.setdefault(path.parent.name, {})[path.stem] = outcome
        return found

    def save_outcome(self, source: str, host: str, outcome: Outcome) -> None:
        self._storage.replace(outcome_key(source, host), outcome.dump())

    def drop_outcome(self, source: str, host: str) -> None:
        self._storage.remove(outcome_key(source, host))

    def plan(self, plan_id: str) -> Plan | None:
        return self._read(Plan, f"plans/{plan_id}.json")

    def save_plan(self, plan_id: str, plan: Plan) -> None:
        self._storage.replace(f"plans/{plan_id}.json", plan.dump())

    def drop_plan(self, plan_id: str) -> None:
        self._storage.remove(f"plans/{plan_id}.json")

    def timings(self, binding: str) -> bytes | None:
        return self._storage.read(f"timings/{binding}")

    def save_timings(self, binding: str, content: bytes) -> None:
        self._storage.replace(f"timings/{binding}", content)

    def _read(self, kind: type[_Record], key: str) -> _Record | None:
        with suppress(OSError):
            return _parse(kind, self._storage.read(key))
        return None


def outcome_key(source: str, host: str) -> str:
    return f"outcomes/{source}/{host}.json"


def mount_claim(name: str) -> str:
    """What a process claims while it serves a model of that name from its model repository."""
    return key_of("mounted", name)


def description_id(digest: str, limits: GraphLimits) -> str:
    """`descriptions/ID.json` has the inputs and outputs of a file in a model repository."""
    return key_of(digest, fingerprint.of_steps(), repr(limits))


def _parse(kind: type[_Record], content: bytes | None) -> _Record | None:
    try:
        return kind.model_validate_json(content or b"")
    except ValidationError:
        return None
