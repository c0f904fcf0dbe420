"""Everything that needs a child process, and how many may run at once."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from engines.backends import backend
from engines.backends.base import Engine
from engines.backends.host import Host
from engines.backends.loading import Loadable, open_engine
from engines.backends.spare import OnDemand
from engines.errors import BadOptions, MachineFault, ModelRefused, StalePlan, UnreadableModel
from engines.records.files import sha256_of
from engines.records.report import Record, Report
from engines.records.submission import Submission
from engines.sandbox.steps import Admit, Check, Compare, Compared, Step
from engines.sandbox.worker import Worker
from service import logs
from service.lifecycle.memory import give_back_memory, use_one_heap
from service.lifecycle.production import OnChange, Production, loadable
from service.lifecycle.upgrades import (
    check_loadable,
    maker_of,
    served_before,
    with_earlier_engine,
    without_engine,
)
from service.lifecycle.upload import Reception, Upload
from service.lifecycle.version import Version
from service.lifecycle.warming import warm_up
from service.lifecycle.watchdog import Watchdog, WatchedEngine
from service.lifecycle.witness import Witness, label_of
from service.metrics.builds import BuildMetrics
from service.serving.endpoint import Endpoint
from service.settings import Settings
from service.store.artifacts import Outcome, description_id
from service.store.store import Store

_MOST_CHECKS = _MOST_LOADS = 4
_Result = TypeVar("_Result", bound=Record)
Decide = Callable[[Version], Awaitable[None]]


class Jobs:
    def __init__(self, store: Store, host: Host, settings: Settings, metrics: BuildMetrics) -> None:
        self.host, self._store, self._settings, self._metrics = host, store, settings, metrics
        self._limits = settings.machine.limits
        self.maker = maker_of(host)
        self._host_key = self.maker.key
        # Apart, so that a check of a second never waits behind a build of minutes.
        self._checks = asyncio.Semaphore(_MOST_CHECKS)
        self._builds = asyncio.Semaphore(settings.max_builds)
        self._comparisons = asyncio.Semaphore(settings.max_builds)
        self._loads = asyncio.Semaphore(_MOST_LOADS)
        self.reception = Reception(settings)
        use_one_heap()
        witness = Witness(store.storage.root / "witnesses")
        self.watchdog = Watchdog(witness, settings.limits.run_seconds)

    async def run(self, step: Step[_Result]) -> _Result:
        """Run a step that is as quick as a check."""
        async with self._worker(self._checks) as worker:
            return await worker.run(step)

    async def admit(self, upload: Upload) -> None:
        self.host.check_buildable(upload.options.target)
        await self.run(Admit(submission=upload.submission))

    async def check(self, upload: Upload) -> Report:
        target = self.host.target(upload.options.target)
        return await self.run(Check(submission=upload.submission, target=target))

    async def compare(self, new: Version, live: Version) -> Compared:
        """Run two versions that are built for this host on the same inputs."""
        (ours, our_spare), (theirs, their_spare) = map(self._loadables, (new.outcome, live.outcome))
        async with self._loads:
            submission = await asyncio.to_thread(self._submission, new)
        step = Compare(
            submission=submission,
            new=ours,
            live=theirs,
            new_spare=our_spare,
            live_spare=their_spare,
        )
        async with self._worker(self._comparisons) as worker:
            return await worker.run(step)

    async def known_outcome(self, version: Version) -> Outcome | None:
        """What this kind of host has made of a version, whether or not its files are intact."""
        async with self._loads:
            read = self._store.artifacts.outcome
            return await asyncio.to_thread(read, version.source_key, self._host_key)

    def has_served(self, version: Version) -> bool:
        return self.served_outcome(version) is not None

    def served_outcome(self, version: Version) -> Outcome | None:
        """That of some host, in some release, that found the version fit to serve."""
        outcomes = self._store.artifacts.outcomes(version.source_key).values()
        return next((outcome for outcome in outcomes if not outcome.error), None)

    def keep_what_is_made(self, mounted: Version) -> None:
        """No record names a mounted version, so only pins save what it needs from collection."""
        storage, digest = self._store.storage, mounted.stored.source.model
        scratch = mounted.holdings.enter_context(storage.scratch())
        for name in mounted.source_key, description_id(digest, self.reception.graph_limits):
            storage.pin(name, scratch)

    async def bring_up(
        self, version: Version, on_change: OnChange, decide: Decide
    ) -> tuple[Outcome, Endpoint | None]:
        """Make whatever is missing, load it and warm it up. A rejected version has no endpoint."""
        try:
            return await self._bring_up(version, on_change, decide)
        except StalePlan:
            artifacts = self._store.artifacts
            for each in version.outcome.built:
                await asyncio.to_thread(artifacts.drop_plan, each.engine.id)
            await asyncio.to_thread(artifacts.drop_outcome, version.source_key, self._host_key)
            return await self._bring_up(version, on_change, decide)

    async def _bring_up(
        self, version: Version, on_change: OnChange, decide: Decide
    ) -> tuple[Outcome, Endpoint | None]:
        try:
            outcome = await self._recall(version) or await self._make(version, on_change)
        except (BadOptions, UnreadableModel) as error:
            outcome = version.outcome.model_copy(update={"error": str(error), "stages": []})
        for each in outcome.plans:
            self._metrics.count(each.engine.state, each.engine.seconds, cached=each.engine.cached)
        if outcome.error:
            return await self._as_before(version, outcome)
        if version.awaits_decision:
            version.is_being_made = True
            on_change("verifying", outcome, None)
            await decide(version)
        on_change(version.state, outcome, None)
        return outcome, await self._endpoint(version, outcome)

    async def _make(self, version: Version, on_change: OnChange) -> Outcome:
        version.is_being_made = True
        async with self._store.storage.hold(f"outcome {version.source_key} {self._host_key}"):
            return await self._recall(version) or await self._produce(version, on_change)

    async def _as_before(
        self, version: Version, rejection: Outcome
    ) -> tuple[Outcome, Endpoint | None]:
        """A version that has served on this kind of machine serves on, with that engine."""
        earlier = served_before(
            self._store.artifacts.outcomes(version.source_key), self.maker.machine
        )
        if not (earlier and version.may_be_live):
            return rejection, None
        where = {"model": version.name, "version": version.number, "error": rejection.error}
        try:
            await asyncio.to_thread(check_loadable, earlier, self._store, self.host)
            outcome = with_earlier_engine(rejection, earlier)
            endpoint = await self._endpoint(version, outcome)
        except (StalePlan, ModelRefused) as error:
            logs.event("version no longer serves", logging.ERROR, **where)
            version.has_lapsed = True
            return without_engine(rejection, str(error)), None
        logs.event("version serves on as before", logging.WARNING, **where)
        return outcome, endpoint

    async def _endpoint(self, version: Version, outcome: Outcome) -> Endpoint:
        async with self._loads:
            engine = await self._open(version, outcome)
        assert outcome.signature
        try:
            endpoint = Endpoint(
                version.name,
                version.number,
                engine,
                outcome.signature,
                version.config,
                self._settings.limits,
                version.traffic,
                self._spare(version, outcome),
            )
        except BaseException:
            engine.close()
            raise
        return endpoint

    async def _recall(self, version: Version) -> Outcome | None:
        def recall() -> Outcome | None:
            outcome = self._store.artifacts.outcome(version.source_key, self._host_key)
            if outcome is None or outcome.stopped_by not in (None, self._limits):
                return None
            if not all(map(self._store.storage.is_intact, outcome.blobs)):
                return None
            plans = [each.noting(cached=True) for each in outcome.plans]
            return outcome.model_copy(update={"plans": plans})

        # Slow downloads must not take every thread from the rest of the server.
        async with self._loads:
            return await asyncio.to_thread(recall)

    async def _produce(self, version: Version, on_change: OnChange) -> Outcome:
        async with self._loads:
            submission = await asyncio.to_thread(self._submission, version)
        self.host.check_buildable(submission.options.target)
        async with self._worker(self._builds) as worker:
            outcome = await Production(submission, self.host, self._store, worker, on_change).run()
            outcome = outcome.model_copy(update={"machine": self.maker.machine})
            # Still inside the block, whose folder pins the outcome's files until now.
            save = self._store.artifacts.save_outcome
            await asyncio.to_thread(save, version.source_key, self._host_key, outcome)
        return outcome

    def _submission(self, version: Version) -> Submission:
        if upload := version.mounted:
            if not all(f.path.is_file() and sha256_of(f.path) == f.sha256 for f in upload.received):
                raise MachineFault("The model's files have changed since they were read; load it.")
            return upload.submission
        source, storage = version.stored.source, self._store.storage
        if not all(map(storage.is_intact, source.blobs)):
            raise MachineFault("The model's files in the store are damaged; upload them again.")
        return Submission(
            files=source.files(storage),
            options=source.parsed_options(),
            samples=[storage.blob(digest) for digest in source.samples],
        )

    async def _open(self, version: Version, outcome: Outcome) -> Engine:
        """A load cannot be interrupted, so one that is cancelled is closed when it has finished."""
        loading = asyncio.ensure_future(asyncio.to_thread(self._load, version, outcome))
        try:
            return await asyncio.shield(loading)
        except asyncio.CancelledError:
            await asyncio.wait([loading])
            if not loading.exception():
                await asyncio.to_thread(loading.result().close)
                await asyncio.to_thread(give_back_memory)
            raise

    def _load(self, version: Version, outcome: Outcome) -> Engine:
        label = label_of(version.name, version.number, version.source_key)
        target, _ = self._loadables(outcome)
        # Made-up inputs must not be the first that a model meets, nor what quarantines it.
        is_proven = version.stored.source.options.get("verify") != "off" and not version.crashes
        with self.watchdog.loading(label):
            engine = open_engine(target)
            if is_proven:
                warm_up(engine, target.signature)
        give_back_memory()  # Loading takes far more than a model keeps.
        return self._watched(engine, version)

    def _spare(self, version: Version, outcome: Outcome) -> Engine | None:
        if (spare := self._loadables(outcome)[1]) is None:
            return None
        traits = backend(spare.stages[0].backend).traits
        return self._watched(OnDemand(lambda: open_engine(spare), traits), version)

    def _watched(self, engine: Engine, version: Version) -> Engine:
        label = label_of(version.name, version.number, version.source_key)
        where = {"model": version.name, "version": version.number}
        return WatchedEngine(engine, self.watchdog, label, where)

    def _loadables(self, outcome: Outcome) -> tuple[Loadable, Loadable | None]:
        """What serves, and its spare."""
        where = outcome, self.host, self._store
        spare = loadable([outcome.spare], *where) if outcome.spare else None
        return loadable(outcome.stages, *where), spare

    @asynccontextmanager
    async def _worker(self, slots: asyncio.Semaphore) -> AsyncIterator[Worker]:
        async with slots:
            with self._store.storage.scratch() as folder:
                async with Worker(folder, self._limits) as worker:
                    yield worker
