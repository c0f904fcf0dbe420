"""Brings versions up and takes them down, as their model's intent asks."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from engines.errors import BadOptions, DeviceLost, UnreadableModel
from engines.sandbox.steps import Progress
from engines.sandbox.worker import ChildBug
from service import logs
from service.errors import describe
from service.lifecycle.jobs import Decide, Jobs
from service.lifecycle.memory import give_back_memory
from service.lifecycle.records import State
from service.lifecycle.version import Version
from service.serving.endpoint import Endpoint
from service.store.artifacts import Outcome
from service.store.catalog import Intent
from service.store.storage import StoreDown

_MOST_CRASHES = 2
_SHUTTING_DOWN = "The server is shutting down."


class Loader:
    """`on_runner` hears at once of each change that bears on a model's default version."""

    def __init__(
        self,
        jobs: Jobs,
        decide: Decide,
        on_runner: Callable[[str], None],
        on_device_lost: Callable[[DeviceLost], None],
    ) -> None:
        self._jobs, self._on_runner, self._on_device_lost = jobs, on_runner, on_device_lost
        self._decide = decide
        self._coming_up: set[Version] = set()
        self._winding_down: dict[asyncio.Task[Any], str] = {}
        self._is_stopping = False

    def obey(self, version: Version, intent: Intent, *, retry: bool) -> None:
        """Start or stop a version if need be. With `retry`, one that has failed starts again."""
        identity = version.number, version.source_key
        version.crashes = [c for c in intent.crashes if (c.version, c.source) == identity]
        is_new = version.state == "queued" and not version.task
        if len(version.crashes) >= _MOST_CRASHES:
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
        if is_new and not version.task:
            self._wind_down(version, asyncio.create_task(self._describe(version)))

    def start(self, version: Version) -> None:
        """If it has a runner, that serves on until the new one is warm."""
        if self._is_stopping:
            self._interrupt(version, _SHUTTING_DOWN)
            return
        version.restart()
        version.task = asyncio.create_task(self._bring_up(version))
        self._coming_up.add(version)

    def drop(self, version: Version) -> None:
        self._interrupt(version, "The version was deleted.")
        self._set_runner(version, None)
        self._wind_down(version, asyncio.create_task(asyncio.to_thread(version.holdings.close)))

    def stop_building(self) -> None:
        self._is_stopping = True
        for version in list(self._coming_up):
            self._interrupt(version, _SHUTTING_DOWN)

    async def wound_down(self, name: str | None = None) -> None:
        """Wait until what was stopped, of one model or of all, has given back what it held."""
        if tasks := [task for task, owner in self._winding_down.items() if name in (None, owner)]:
            await asyncio.wait(tasks)

    async def _bring_up(self, version: Version) -> None:
        task = asyncio.current_task()

        def report(state: State, outcome: Outcome, progress: Progress | None) -> None:
            if version.task is task:  # A child's last word can arrive after the cancellation.
                version.update(state, outcome, progress)

        try:
            outcome, runner = await self._jobs.bring_up(version, report, self._decide)
        except Exception as error:
            if version.task is task:
                self._fail(version, error)
        else:
            version.update("ready" if runner else "rejected", outcome)
            self._set_runner(version, runner)
        finally:
            if version.task is task:
                self._coming_up.discard(version)

    async def _describe(self, version: Version) -> None:
        """Fill in the record of a version that this process has not loaded."""
        with suppress(StoreDown):
            if (known := await self._jobs.known_outcome(version)) and not version.task:
                error, version.outcome = version.outcome.error, known
                version.end(version.state, error)

    def _fail(self, version: Version, error: Exception) -> None:
        if isinstance(error, (BadOptions, UnreadableModel)):
            version.end("rejected", str(error))
        else:
            # Its traceback would keep the frames of the load alive, and their memory.
            version.end("failed", _explain(error, version), error.with_traceback(None))
        if not isinstance(error, StoreDown):
            self._set_runner(version, None)
        if isinstance(error, DeviceLost):
            self._on_device_lost(error)

    def _stop(self, version: Version, state: State, why: str | None) -> None:
        self._cancel(version)
        version.end(state, why)
        self._set_runner(version, None)

    def _interrupt(self, version: Version, why: str) -> None:
        if not version.is_settled:
            self._cancel(version)
            version.end("failed", why)

    def _cancel(self, version: Version) -> None:
        task, version.task = version.task, None
        self._coming_up.discard(version)
        if task and task.cancel():
            self._wind_down(version, task)

    def _set_runner(self, version: Version, runner: Endpoint | None) -> None:
        replaced, version.runner = version.runner, runner
        self._on_runner(version.name)
        if replaced:
            self._wind_down(version, asyncio.create_task(_close(replaced)))

    def _wind_down(self, version: Version, task: asyncio.Task[Any]) -> None:
        self._winding_down[task] = version.name
        task.add_done_callback(self._winding_down.pop)


async def _close(runner: Endpoint) -> None:
    try:
        await runner.close()
    except Exception as error:
        logs.bug("unloading failed", error, model=runner.name, version=runner.version)
    await asyncio.to_thread(give_back_memory)


def _why_quarantined(version: Version) -> str:
    crashes = "; ".join(f"{c.cause} at {c.time:%Y-%m-%d %H:%M:%S} UTC" for c in version.crashes)
    return (
        f"It took a server down {len(version.crashes)} times: {crashes}. Upload a mended version, "
        f"or release this one with POST /v2/repository/models/{version.name}/load."
    )


def _explain(error: Exception, version: Version) -> str:
    where = {"model": version.name, "version": version.number}
    if isinstance(error, ChildBug):
        logs.event("step failed", logging.ERROR, **where, traceback=error.traceback)
    if described := describe(error):
        return described[1]
    logs.bug("step failed", error, **where)
    return f"Loading the model ran into a bug in tensorgate ({type(error).__name__}); see its log."
