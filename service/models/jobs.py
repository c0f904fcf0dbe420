"""Everything that needs a child process, and how many may run at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from engines.backends.base import Engine
from engines.backends.loading import open_engine
from engines.errors import MachineFault, StalePlan
from engines.host import Host
from engines.jobs.steps import Admit, Check
from engines.jobs.worker import Worker
from engines.report import Report
from engines.submission import Submission
from service.metrics.builds import BuildMetrics
from service.models.config import ModelConfig
from service.models.production import Production, loadable
from service.models.store.artifacts import Outcome
from service.models.store.catalog import Source, key_of
from service.models.store.store import Store
from service.models.upload import Upload
from service.models.version import Version
from service.scheduling.runner import Runner
from service.settings import Settings

_MOST_CHECKS = _MOST_LOADS = 4


class Jobs:
    def __init__(self, store: Store, host: Host, settings: Settings, metrics: BuildMetrics) -> None:
        self.host, self._store, self._settings, self._metrics = host, store, settings, metrics
        self._limits = settings.machine.limits
        self._host_key = key_of(host.identity())
        # Apart, so that a check of a second never waits behind a build of minutes.
        self._checks = asyncio.Semaphore(_MOST_CHECKS)
        self._builds = asyncio.Semaphore(settings.max_builds)
        self._loads = asyncio.Semaphore(_MOST_LOADS)

    async def admit(self, upload: Upload) -> None:
        self.host.check_buildable(upload.options.target)
        async with self._worker(self._checks) as worker:
            await worker.run(Admit(submission=upload.submission))

    async def check(self, upload: Upload) -> Report:
        target = self.host.target(upload.options.target).name
        async with self._worker(self._checks) as worker:
            return await worker.run(Check(submission=upload.submission, target=target))

    async def bring_up(self, version: Version) -> tuple[Outcome, Runner | None]:
        """Make whatever is missing, and load it. A rejected version has no runner."""
        try:
            return await self._bring_up(version)
        except StalePlan:
            artifacts, engine = self._store.artifacts, version.outcome.engine
            assert engine
            artifacts.drop_plan(engine.id)
            artifacts.drop_outcome(version.stored.source.key, self._host_key)
            return await self._bring_up(version)

    async def _bring_up(self, version: Version) -> tuple[Outcome, Runner | None]:
        source = version.stored.source
        async with self._store.folder.hold(f"outcome {source.key} {self._host_key}"):
            outcome = await asyncio.to_thread(self._recall, source) or await self._produce(version)
        if outcome.engine:
            self._metrics.count(outcome.engine)
        if outcome.error:
            return outcome, None
        version.update(version.state, outcome)
        async with self._loads:
            engine = await _open(outcome, self.host, self._store)
        assert outcome.signature
        try:
            return outcome, Runner(
                version.name,
                version.number,
                engine,
                outcome.signature,
                ModelConfig(),
                self._settings.limits,
            )
        except BaseException:
            engine.close()
            raise

    def _recall(self, source: Source) -> Outcome | None:
        outcome = self._store.artifacts.outcome(source.key, self._host_key)
        if outcome is None or outcome.stopped_by not in (None, self._limits):
            return None
        if not all(map(self._store.folder.is_intact, outcome.blobs)):
            return None
        engine = outcome.engine and outcome.engine.model_copy(update={"cached": True})
        return outcome.model_copy(update={"engine": engine})

    async def _produce(self, version: Version) -> Outcome:
        source, folder = version.stored.source, self._store.folder
        if not await asyncio.to_thread(lambda: all(map(folder.is_intact, source.blobs))):
            raise MachineFault("The model's files in the store are damaged; upload them again.")
        submission = Submission(
            files=source.files(folder),
            options=source.parsed_options(),
            sample=folder.blob(source.sample) if source.sample else None,
        )
        self.host.check_buildable(submission.options.target)
        async with self._worker(self._builds) as worker:
            production = Production(submission, self.host, self._store, worker, version.update)
            outcome = await production.run()
            # Still inside the block, whose folder pins the outcome's files until now.
            save = self._store.artifacts.save_outcome
            await asyncio.to_thread(save, source.key, self._host_key, outcome)
        return outcome

    @asynccontextmanager
    async def _worker(self, slots: asyncio.Semaphore) -> AsyncIterator[Worker]:
        async with slots:
            with self._store.folder.scratch() as folder:
                async with Worker(folder, self._limits) as worker:
                    yield worker


async def _open(outcome: Outcome, host: Host, store: Store) -> Engine:
    """A load cannot be interrupted, so one that is cancelled is closed when it has finished."""
    loading = asyncio.ensure_future(asyncio.to_thread(open_engine, loadable(outcome, host, store)))
    try:
        return await asyncio.shield(loading)
    except asyncio.CancelledError:
        await asyncio.wait([loading])
        if not loading.exception():
            await asyncio.to_thread(loading.result().close)
        raise
