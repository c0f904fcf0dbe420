"""What has been derived from models: outcomes, plans and timing caches.

All of it can be made again, so a record that is damaged counts as absent.
"""

import time
from typing import TypeVar

from pydantic import ValidationError

from engines.backends.loading import PlanSetup
from engines.graph.files import GraphLimits, SavedGraph
from engines.jobs.steps import BuildResult, Verified
from engines.jobs.worker import Limits
from engines.report import Finding, Record, Verdict
from engines.signature import Signature
from service.models.records import EngineRecord
from service.models.store.catalog import key_of
from service.models.store.mirror import Mirror
from service.models.store.storage import Storage
from service.version import VERSION

_Record = TypeVar("_Record", bound=Record)
_FRESH_SECONDS = 10


class Plan(Record):
    """`plans/ID.json`. A refusal is kept too, with no blob."""

    blob: str | None
    bytes: int
    result: BuildResult


class Outcome(Record):
    """`outcomes/SOURCE/HOST.json`: what one kind of host made of one upload."""

    error: str | None = None  # Why it is rejected.
    verdict: Verdict | None = None
    blockers: list[Finding] = []
    report: str | None = None
    signature: Signature | None = None
    backend: str | None = None
    graph: SavedGraph | None = None  # What ONNX Runtime serves.
    engine: EngineRecord | None = None
    plan: Plan | None = None
    setup: PlanSetup = PlanSetup()
    verified: Verified | None = None
    # Set if a step ran into these limits, so that other limits get another try.
    stopped_by: Limits | None = None

    @property
    def blobs(self) -> set[str]:
        graph = [self.graph.model, self.graph.weights] if self.graph else []
        return set(filter(None, [self.report, self.plan.blob if self.plan else None, *graph]))


class Artifacts:
    def __init__(self, storage: Storage) -> None:
        self._storage, self._mirror = storage, Mirror(storage, "outcomes")
        self._outcomes: dict[str, list[Outcome]] = {}
        self._parsed: dict[bytes, Outcome | None] = {}
        self._stale_at = 0.0

    def outcome(self, source: str, host: str) -> Outcome | None:
        self._stale_at = 0.0  # A version is coming up, so other hosts may have news of it too.
        return _parse(Outcome, self._storage.read(f"outcomes/{source}/{host}.json"))

    def outcomes(self, source: str) -> list[Outcome]:
        """What every kind of host made of a source, as of the last refresh. It never waits."""
        return self._outcomes.get(source, [])

    def refresh(self, *, now: bool = False) -> None:
        """Cheap to call often, as most calls ask nothing of the store."""
        if now or time.monotonic() >= self._stale_at:
            self._stale_at = time.monotonic() + _FRESH_SECONDS
            self._outcomes = self.all_outcomes()

    def all_outcomes(self) -> dict[str, list[Outcome]]:
        """As they are now, by the key of their source."""
        found: dict[str, list[Outcome]] = {}
        records, earlier = self._mirror.refresh(), self._parsed
        self._parsed = parsed = {
            content: earlier.get(content) or _parse(Outcome, content)
            for content in records.values()
        }
        for key, content in sorted(records.items()):
            if outcome := parsed[content]:
                found.setdefault(key.split("/")[1], []).append(outcome)
        return found

    def save_outcome(self, source: str, host: str, outcome: Outcome) -> None:
        self._storage.replace(f"outcomes/{source}/{host}.json", outcome.dump())

    def drop_outcome(self, source: str, host: str) -> None:
        self._storage.remove(f"outcomes/{source}/{host}.json")

    def plan(self, plan_id: str) -> Plan | None:
        return _parse(Plan, self._storage.read(f"plans/{plan_id}.json"))

    def save_plan(self, plan_id: str, plan: Plan) -> None:
        self._storage.replace(f"plans/{plan_id}.json", plan.dump())

    def drop_plan(self, plan_id: str) -> None:
        self._storage.remove(f"plans/{plan_id}.json")

    def timings(self, binding: str) -> bytes | None:
        return self._storage.read(f"timings/{binding}")

    def save_timings(self, binding: str, content: bytes) -> None:
        self._storage.replace(f"timings/{binding}", content)


def description_id(digest: str, limits: GraphLimits) -> str:
    """`descriptions/ID.json` has the inputs and outputs of a file in a model repository."""
    return key_of(digest, VERSION, repr(limits))


def _parse(kind: type[_Record], content: bytes | None) -> _Record | None:
    try:
        return kind.model_validate_json(content or b"")
    except ValidationError:
        return None
