"""Obtains a version's outcome, from the store or by making it. It loads nothing."""

import asyncio
from pathlib import Path

from engines.backends.host import Host
from engines.errors import BadOptions, MachineFault, UnreadableModel
from engines.records.files import sha256_of
from engines.records.submission import Submission
from engines.sandbox.steps import Compare, Compared
from service.lifecycle.building import BuildRun, OnChange, loadables
from service.lifecycle.children import Children
from service.lifecycle.upgrades import maker_of, served_before
from service.lifecycle.version import Version
from service.metrics.builds import BuildMetrics
from service.settings import Settings
from service.store.artifacts import Outcome, description_id, mount_claim
from service.store.storage import Storage
from service.store.store import Store

_MOST_READS = 4  # Slow downloads must not take every thread from the rest of the server.


class Builder:
    def __init__(
        self,
        store: Store,
        host: Host,
        settings: Settings,
        children: Children,
        metrics: BuildMetrics,
    ) -> None:
        self.maker = maker_of(host)
        self._store, self._host, self._settings = store, host, settings
        self._children, self._metrics = children, metrics
        self._reads = asyncio.Semaphore(_MOST_READS)

    async def obtain(self, version: Version, on_change: OnChange, *, check_files: bool) -> Outcome:
        """The outcome of a rejected version has an `error`."""
        try:
            recalled = await self._recall(version, check_files=check_files)
            outcome = recalled or await self._make(version, on_change)
        except (BadOptions, UnreadableModel) as error:
            outcome = version.outcome.model_copy(update={"error": str(error), "stages": []})
        for each in outcome.plans:
            self._metrics.count(each.engine.state, each.engine.seconds, cached=each.engine.cached)
        return outcome

    async def forget(self, version: Version) -> None:
        """Drop the outcome and its plans, so that `obtain` makes them again."""
        artifacts = self._store.artifacts
        for each in version.outcome.built:
            await asyncio.to_thread(artifacts.drop_plan, each.engine.id)
        await asyncio.to_thread(artifacts.drop_outcome, version.source_key, self.maker.key)

    async def known_outcome(self, version: Version) -> Outcome | None:
        """What this kind of host has made of a version, whether or not its files are intact."""
        async with self._reads:
            read = self._store.artifacts.outcome
            return await asyncio.to_thread(read, version.source_key, self.maker.key)

    def served_outcome(self, version: Version) -> Outcome | None:
        """The outcome of any host, in any release, that found the version fit to serve."""
        outcomes = self._store.artifacts.outcomes(version.source_key).values()
        return next((outcome for outcome in outcomes if not outcome.error), None)

    def earlier_outcome(self, version: Version) -> Outcome | None:
        """The outcome with which this kind of machine served the version before an upgrade."""
        return served_before(self._store.artifacts.outcomes(version.source_key), self.maker.machine)

    async def compare(self, new: Version, live: Version) -> Compared:
        """Run two versions that are built for this host on the same inputs."""
        ours, our_spare = loadables(new.outcome, self._host, self._store)
        theirs, their_spare = loadables(live.outcome, self._host, self._store)
        step = Compare(
            submission=await self._submission(new),
            new=ours,
            live=theirs,
            new_spare=our_spare,
            live_spare=their_spare,
            live_tokenizer=await asyncio.to_thread(tokenizer_of, live, self._store.storage),
        )
        return await self._children.run(step, "comparisons")

    def protect_files(self, mounted: Version) -> None:
        """No record names a mounted version, so what is made for it would be collected."""
        storage, digest = self._store.storage, mounted.stored.source.model
        scratch = mounted.holdings.enter_context(storage.scratch())
        description = description_id(digest, self._settings.graph_limits)
        for name in mounted.source_key, description, mount_claim(mounted.name):
            storage.claim(name, scratch)

    async def _recall(self, version: Version, *, check_files: bool = True) -> Outcome | None:
        outcome = await self.known_outcome(version)
        if outcome is None or outcome.stopped_by not in (None, self._settings.machine.limits):
            return None
        if check_files:
            async with self._reads:
                intact = map(self._store.storage.is_intact, outcome.blobs)
                if not await asyncio.to_thread(all, intact):
                    return None
        plans = [each.noting(cached=True) for each in outcome.plans]
        return outcome.model_copy(update={"plans": plans})

    async def _make(self, version: Version, on_change: OnChange) -> Outcome:
        """One process makes it, and the others wait for the lock and find it in the store."""
        version.is_being_made = True
        async with self._store.storage.hold(f"outcome {version.source_key} {self.maker.key}"):
            return await self._recall(version) or await self._produce(version, on_change)

    async def _produce(self, version: Version, on_change: OnChange) -> Outcome:
        submission = await self._submission(version)
        self._host.check_buildable(submission.options.target)
        async with self._children.child("builds") as child:
            outcome = await BuildRun(submission, self._host, self._store, child, on_change).run()
            outcome = outcome.model_copy(update={"machine": self.maker.machine})
            # The child's folder protects the outcome's files from collection until it is saved.
            save = self._store.artifacts.save_outcome
            await asyncio.to_thread(save, version.source_key, self.maker.key, outcome)
        return outcome

    async def _submission(self, version: Version) -> Submission:
        async with self._reads:
            return await asyncio.to_thread(self._checked_files, version)

    def _checked_files(self, version: Version) -> Submission:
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
            companions={name: storage.blob(digest) for name, digest in source.companions.items()},
        )


def tokenizer_of(version: Version, storage: Storage) -> Path | None:
    """It may have to be downloaded."""
    if not (digest := version.stored.source.companions.get("tokenizer")):
        return None
    if version.mounted:
        path = version.mounted.companions["tokenizer"].path
        if not (path.is_file() and sha256_of(path) == digest):
            raise MachineFault("The model's tokenizer has changed since it was read; load it.")
        return path
    if not storage.is_intact(digest):
        raise MachineFault("The model's tokenizer in the store is damaged; upload it again.")
    return storage.blob(digest)
