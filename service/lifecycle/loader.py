"""Brings versions up and takes them down, as their model's intent asks."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from engines.errors import BadOptions, DeviceLost, ModelRefused, StalePlan, UnreadableModel
from engines.records.progress import Progress
from engines.sandbox.parent import ChildBug
from service import logs
from service.errors import StoreDown, describe
from service.lifecycle.builder import Builder
from service.lifecycle.building import OnChange
from service.lifecycle.directory import Directory
from service.lifecycle.ensembles import Ensembles
from service.lifecycle.promotion.gate import Gate
from service.lifecycle.records import State
from service.lifecycle.residents import Residents
from service.lifecycle.upgrades import with_earlier_engine, without_engine
from service.lifecycle.version import Version
from service.serving.endpoint import Endpoint
from service.store.artifacts import Outcome
from service.store.catalog import Crash, Intent

_MOST_CRASHES = 2
_MOST_LOADED_AT_START = 16  # More would hold up readiness. Their first requests load the rest.
_SHUTTING_DOWN = "The server is shutting down."


class Loader:
    """Moves each version through its states: built, judged, loaded, and out of memory again."""

    def __init__(
        self,
        models: Directory,
        builder: Builder,
        gate: Gate,
        residents: Residents,
        ensembles: Ensembles,
        on_device_lost: Callable[[DeviceLost], None],
    ) -> None:
        self._models, self._builder, self._gate, self._residents = models, builder, gate, residents
        self._on_device_lost, self._ensembles = on_device_lost, ensembles
        ensembles.on_wired = self._set_endpoint
        self._coming_up: dict[Version, asyncio.Task[None]] = {}
        self._winding_down: dict[asyncio.Task[Any], str] = {}
        self._is_stopping = False
        self._loads_at_start: int | None = 0  # None once the server has started.

    def obey(self, version: Version, intent: Intent, *, retry: bool) -> None:
        """Start or stop a version if need be. With `retry`, one that has failed starts again."""
        identity = version.number, version.source_key
        version.crashes = [c for c in intent.crashes if (c.version, c.source) == identity]
        is_new = version.state == "queued" and version not in self._coming_up
        if len(_own_crashes(version)) >= _MOST_CRASHES:
            if version.state != "quarantined":
                self._stop(version, "quarantined", _why_quarantined(version))
        elif intent.unloaded:
            if version.state not in ("unloaded", "rejected"):
                self._stop(version, "unloaded", None)
        elif (
            is_new
            or version.state in ("unloaded", "quarantined")
            or version.awaits_store
            or (retry and version.state == "failed")
        ):
            self.start(version)
        if is_new and version not in self._coming_up and not version.config.ensemble:
            self._wind_down(version, asyncio.create_task(self._describe(version)))

    def start(self, version: Version, *, load: bool = False) -> None:
        """A version that is loaded already serves on until its new engine is warm."""
        if self._is_stopping:
            self._interrupt(version, _SHUTTING_DOWN)
            return
        if version.config.ensemble:
            self._ensembles.start(version)
            return
        version.restart()
        self._coming_up[version] = asyncio.create_task(self._bring_up(version, load))

    def remake(self, version: Version) -> None:
        """Bring a ready version up again, which makes anew whatever is damaged or stale."""
        if version.state == "ready" and version in self._models.listed(version.name):
            self.start(version, load=True)

    def end_start(self) -> None:
        self._loads_at_start = None

    def drop(self, version: Version) -> None:
        self._ensembles.stop(version)
        self._interrupt(version, "The version was deleted.")
        self._set_endpoint(version, None)
        self._wind_down(version, asyncio.create_task(asyncio.to_thread(version.holdings.close)))

    def stop_building(self) -> None:
        """Release whoever waits for a version. The next start takes the work up again."""
        self._is_stopping = True
        for version in list(self._coming_up):
            self._interrupt(version, _SHUTTING_DOWN)

    async def wound_down(self, name: str | None = None) -> None:
        """Wait until what was stopped, of one model or of all, has given back what it held."""
        if tasks := [task for task, owner in self._winding_down.items() if name in (None, owner)]:
            await asyncio.wait(tasks)

    async def _bring_up(self, version: Version, load: bool) -> None:
        task, load = asyncio.current_task(), load or self._is_worth_loading(version)

        def is_current() -> bool:
            return self._coming_up.get(version) is task

        def report(state: State, outcome: Outcome, progress: Progress | None) -> None:
            if is_current():  # A child's last message can arrive after the cancellation.
                version.update(state, outcome, progress)

        try:
            try:
                outcome, endpoint = await self._build_and_load(version, report, load)
            except StalePlan:
                await self._builder.forget(version)
                outcome, endpoint = await self._build_and_load(version, report, load)
        except Exception as error:
            if is_current():
                self._fail(version, error)
        else:
            version.update("ready" if endpoint else "rejected", outcome)
            self._set_endpoint(version, endpoint)
        finally:
            if is_current():
                del self._coming_up[version]

    def _is_worth_loading(self, version: Version) -> bool:
        """Whether requests are about to go to it. Any other is loaded by its first request."""
        model = self._models.find(version.name)
        if version.awaits_decision or not (model and version in model.versions.values()):
            return True
        if self._loads_at_start is None:
            return version.number >= model.intended.number
        self._loads_at_start += version is model.intended
        return version is model.intended and self._loads_at_start <= _MOST_LOADED_AT_START

    async def _build_and_load(
        self, version: Version, report: OnChange, load: bool
    ) -> tuple[Outcome, Endpoint | None]:
        """A rejected version gets no endpoint."""
        outcome = await self._builder.obtain(version, report, check_files=load)
        if outcome.error:
            return await self._serve_as_before(version, outcome)
        version.outcome = outcome
        self._residents.check_fit(version, outcome)
        if version.awaits_decision:
            version.is_being_made = True
            report("verifying", outcome, None)
            await self._gate.decide(version)
        report(version.state, outcome, None)
        endpoint = self._residents.endpoint(version, outcome, files_are_intact=load)
        if load:
            await endpoint.load_if_room(evict=self._loads_at_start is None)
        return outcome, endpoint

    async def _serve_as_before(
        self, version: Version, rejection: Outcome
    ) -> tuple[Outcome, Endpoint | None]:
        """A version that served here before an upgrade serves on, with its earlier engine."""
        earlier = self._builder.earlier_outcome(version)
        if not (earlier and version.may_be_live):
            return rejection, None
        where = {"model": version.name, "version": version.number, "error": rejection.error}
        outcome = with_earlier_engine(rejection, earlier)
        try:
            await self._residents.check_earlier(outcome)
            self._residents.check_fit(version, outcome)
            endpoint = self._residents.endpoint(version, outcome, files_are_intact=True)
            await endpoint.load_if_room(evict=True)
        except (StalePlan, ModelRefused) as error:
            logs.event("version no longer serves", logging.ERROR, **where)
            version.has_lapsed = True
            return without_engine(rejection, str(error)), None
        logs.event("version serves on as before", logging.WARNING, **where)
        return outcome, endpoint

    async def _describe(self, version: Version) -> None:
        """Fill in the record of a version that this process has not loaded."""
        with suppress(StoreDown):
            known = await self._builder.known_outcome(version)
            known = known or self._builder.earlier_outcome(version)
            if known and version.state in ("unloaded", "quarantined"):
                error, version.outcome = version.outcome.error, known
                version.end(version.state, error)

    def _fail(self, version: Version, error: Exception) -> None:
        if isinstance(error, (BadOptions, UnreadableModel)):
            version.end("rejected", str(error))
        else:
            # Its traceback would keep the frames of the load alive, and their memory.
            version.end("failed", _explain(error, version), error.with_traceback(None))
        if not isinstance(error, StoreDown):
            self._set_endpoint(version, None)
        if isinstance(error, DeviceLost):
            self._on_device_lost(error)

    def _stop(self, version: Version, state: State, why: str | None) -> None:
        self._cancel(version)
        version.end(state, why)
        self._set_endpoint(version, None)

    def _interrupt(self, version: Version, why: str) -> None:
        if not version.is_settled:
            self._cancel(version)
            version.end("failed", why)

    def _cancel(self, version: Version) -> None:
        self._ensembles.stop(version)
        if (task := self._coming_up.pop(version, None)) and task.cancel():
            self._wind_down(version, task)

    def _set_endpoint(self, version: Version, endpoint: Endpoint | None) -> None:
        replaced, version.endpoint = version.endpoint, endpoint
        self._models.choose_default(version.name)
        if replaced:
            self._wind_down(version, asyncio.create_task(replaced.close()))

    def _wind_down(self, version: Version, task: asyncio.Task[Any]) -> None:
        self._winding_down[task] = version.name
        task.add_done_callback(self._winding_down.pop)


def _own_crashes(version: Version) -> list[Crash]:
    """A caller must not be able to get a version quarantined."""
    return [crash for crash in version.crashes if not crash.by_request]


def _why_quarantined(version: Version) -> str:
    crashes = [f"{c.cause} at {c.time:%Y-%m-%d %H:%M:%S} UTC" for c in _own_crashes(version)]
    return (
        f"It took a server down {len(crashes)} times: {'; '.join(crashes)}. Upload a mended "
        f"version, or release this one with POST /v2/repository/models/{version.name}/load."
    )


def _explain(error: Exception, version: Version) -> str:
    where = {"model": version.name, "version": version.number}
    if isinstance(error, ChildBug):
        logs.event("step failed", logging.ERROR, **where, traceback=error.traceback)
    if described := describe(error):
        return described[1]
    logs.bug("step failed", error, **where)
    return f"Loading the model ran into a bug in tensorgate ({type(error).__name__}); see its log."
