"""One version, as this process sees it."""

import asyncio
from contextlib import ExitStack

from engines.records.progress import Progress
from engines.text import quote
from service import logs
from service.errors import BadRequest, StoreDown
from service.lifecycle.crash_log import label_of
from service.lifecycle.records import WORKING, State
from service.lifecycle.upload import Upload
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
from service.serving.endpoint import Endpoint
from service.store.artifacts import Outcome
from service.store.catalog import Crash, Decision, StoredVersion


class Version:
    def __init__(
        self, stored: StoredVersion, traffic: Traffic, mounted: Upload | None = None
    ) -> None:
        self.stored, self.name, self.number = stored, stored.name, stored.version
        self.config = stored.config or ModelConfig()
        asked = stored.source.options.get("promote", "auto")
        self.promote: str = "force" if stored.config else asked  # Triton's loads take over.
        self.source_key = stored.source.key
        self.label = label_of(self.name, self.number, self.source_key)
        self.mounted, self.read_only = mounted, mounted is not None
        self.state: State = "queued"
        self.outcome = Outcome()
        self.progress: Progress | None = None
        self.endpoint: Endpoint | None = None
        self.traffic = traffic  # Its model keeps the counts when it is gone.
        self.crashes: list[Crash] = []
        self.decision: Decision | None = None
        self.is_promoted = False  # By a user, which overrules the decision.
        self.has_served = False  # Or was found fit to, by any process.
        self.fault: Exception | None = None  # Why it has failed.
        self.is_being_made = False  # Not merely loaded: this can take an hour.
        self.has_lapsed = False  # It served before an upgrade, and cannot any more.
        self.holdings = ExitStack()  # Closed when the version is gone.
        self._changed = asyncio.Event()

    @property
    def is_settled(self) -> bool:
        return self.state not in WORKING

    @property
    def awaits_store(self) -> bool:
        return self.state == "failed" and isinstance(self.fault, StoreDown)

    @property
    def is_pending(self) -> bool:
        """Whether it may yet become ready by itself."""
        return not self.is_settled or self.awaits_store

    @property
    def held(self) -> str | None:
        return None if self.state == "rejected" else self._hold

    @property
    def _hold(self) -> str | None:
        return self.decision.held if self.decision and not self.is_promoted else None

    @property
    def is_held_unasked(self) -> bool:
        return bool(self.held) and self.promote != "manual"

    @property
    def awaits_decision(self) -> bool:
        return self.stored.gated and not (self.decision or self.is_promoted)

    @property
    def may_be_live(self) -> bool:
        """Whether it may answer requests that name no version. Once true, it stays true."""
        return not (self.awaits_decision or self._hold)

    @property
    def standing(self) -> str:
        """The state and its cause, to end a sentence with."""
        return f"{self.state}: {self.outcome.error}" if self.outcome.error else f"{self.state}."

    @property
    def is_at_fault(self) -> bool:
        """Whether what was sent is wrong, and not the machine or the moment."""
        return self.state != "failed" or isinstance(self.fault, BadRequest)

    @property
    def why_not_live(self) -> str:
        """For a request that names no version, when this held one is all there is."""
        return (
            f"The model {quote(self.name)} has no live version. Version {self.number} is held, and "
            f"answers only requests that name it, until it is promoted. {self.held}"
        )

    def update(self, state: State, outcome: Outcome, progress: Progress | None = None) -> None:
        if state != self.state:
            backend = outcome.traits and outcome.traits.backend
            facts = {"verdict": outcome.verdict, "backend": backend, "error": outcome.error}
            facts["held"] = self.held if state == "ready" else None
            known = {key: value for key, value in facts.items() if value}
            logs.event(f"version {state}", model=self.name, version=self.number, **known)
        self.state, self.outcome, self.progress = state, outcome, progress
        self._changed.set()
        self._changed = asyncio.Event()

    def restart(self) -> None:
        self.fault, self.is_being_made, self.has_lapsed = None, False, False
        self.update("queued", Outcome())

    def end(self, state: State, error: str | None, fault: Exception | None = None) -> None:
        self.fault = fault
        self.update(state, self.outcome.model_copy(update={"error": error, "stages": []}))

    def next_change(self) -> asyncio.Event:
        return self._changed

    async def settled(self) -> None:
        while not self.is_settled:
            await self._changed.wait()
