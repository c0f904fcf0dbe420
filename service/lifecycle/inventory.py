"""The models that this process has, kept in step with the store and the model repository."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timezone

from engines.errors import DeviceLost
from engines.text import quote, quote_all
from service import logs
from service.errors import BadRequest, NotFound, Unavailable
from service.lifecycle.jobs import Jobs
from service.lifecycle.loader import Loader
from service.lifecycle.model import Model, Mounted
from service.lifecycle.promotion.gate import Gate
from service.lifecycle.snapshot import Shelf, StoreReader
from service.lifecycle.version import Version
from service.serving.endpoint import Endpoint
from service.store.catalog import Intent, StoredVersion
from service.store.storage import StoreDown
from service.store.store import Store

_PATIENCE_SECONDS = 120


class Inventory:
    """Looking something up never waits, whatever becomes of the store."""

    def __init__(
        self, store: Store, jobs: Jobs, on_device_lost: Callable[[DeviceLost], None]
    ) -> None:
        self.store, self.jobs = store, jobs
        # Set by a model repository: it reads one model again, and mounts what it finds.
        self.reread: Callable[[str], Awaitable[None]] | None = None
        self.refusals: dict[str, str] = {}  # Set by it too: why a model's last reading failed.
        self._gate = Gate(store, jobs, self._succession, self.read_store)
        self._loader = Loader(jobs, self._gate.decide, self._choose_default, on_device_lost)
        self._reader = StoreReader(store, jobs.maker, jobs.watchdog.witness, self._take_up)
        self._models: dict[str, Model] = {}
        self._mounted: dict[str, list[Version]] = {}
        self._mounting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._own_loads: dict[str, int] = {}  # For which this process has read the model again.
        self._rereads: dict[asyncio.Task[None], str] = {}

    def names(self) -> list[str]:
        return sorted(self._models)

    def is_mounted(self, name: str) -> bool:
        return name in self._mounted

    def model(self, name: str) -> Model:
        if model := self._models.get(name):
            return model
        if name in self.refusals:
            raise NotFound(self._why_refused(name))
        raise NotFound(f"Unknown model {quote(name)}; the models are: {quote_all(self.names())}.")

    def all_versions(self) -> list[Version]:
        return [version for name in self.names() for version in self.versions(name)]

    def versions(self, name: str) -> list[Version]:
        """Oldest first."""
        return list(self.model(name).versions.values())

    def version(self, name: str, number: str) -> Version:
        versions = self.model(name).versions
        if version := versions.get(number):
            return version
        known = ", ".join(versions)
        raise NotFound(f"Model {quote(name)} has no version {quote(number)}; it has {known}.")

    def default_version(self, name: str) -> int | None:
        model = self._models.get(name)
        return int(model.default.version) if model and model.default else None

    def runner(self, name: str, number: str) -> Endpoint:
        """What answers for a version, or for the default one if `number` is empty."""
        if not number and (model := self._models.get(name)) and (runner := model.default):
            return runner
        if name in self.refusals and name not in self._models:
            raise Unavailable(self._why_refused(name))
        version = self.version(name, number) if number else self.model(name).intended
        if version.runner and (number or version.may_be_live):
            return version.runner
        if version.runner:
            raise Unavailable(version.why_not_live)
        raise Unavailable(f"Version {version.number} of {quote(name)} is {version.standing}")

    async def read_store(self, name: str | None = None) -> None:
        """Take up every change so far, to one model or to all. Raises StoreDown."""
        await self._reader.read(name)

    async def sync(self, name: str | None = None) -> None:
        """The same, but while the store is down everything stays as it is."""
        with suppress(StoreDown):
            await self.read_store(name)

    async def catch_up(self, name: str, numbers: Iterable[int]) -> None:
        """Take up another worker's change to a model, and wait for these versions of it."""
        await self.sync(name)
        if rereads := [task for task, owner in self._rereads.items() if owner == name]:
            await asyncio.wait(rereads)
        for number in numbers:
            with suppress(NotFound):
                await self.version(name, str(number)).settled()
        if name in self._models and self._models[name].intent.unloaded:
            await self._loader.wound_down(name)

    async def mount(self, name: str, found: Sequence[Mounted]) -> None:
        """Replace a model's read-only versions. If it is serving, only with ones that are warm."""
        async with self._mounting[name]:
            earlier = self._mounted.get(name, [])
            versions = [_as_version(name, each, earlier) for each in found]
            await self._prepare(name, [version for version in versions if version not in earlier])
            if versions and not earlier and self._shelf(name).records:
                logs.event("model repository hides a stored model", logging.WARNING, model=name)
            self._mounted[name] = versions
            if not versions:
                del self._mounted[name]
            self._reconcile(name)

    async def tried_defaults(self, patience: float = _PATIENCE_SECONDS) -> None:
        """Wait until the store has been read, and each version that is there now has been tried.

        A build can take an hour, so waiting for one takes two of three reasons: nothing serves its
        model, some host has served the version before, or `patience` seconds have not yet passed.
        """
        await self._reader.has_read.wait()
        versions, clock = self.all_versions(), asyncio.get_running_loop().time
        deadline = clock() + patience

        def is_awaited(version: Version) -> bool:
            if not version.is_pending or version not in self._listed(version.name):
                return False
            if version.read_only or not version.is_being_made:
                return True
            reasons = [
                self.default_version(version.name) is None,
                self.jobs.has_served(version),
                clock() < deadline,
            ]
            return sum(reasons) >= 2

        while versions := list(filter(is_awaited, versions)):
            await asyncio.sleep(0.01)

    def stop_building(self) -> None:
        """Let go of whoever waits for a version. The next start takes the work up again."""
        self._loader.stop_building()

    async def close(self) -> None:
        self.stop_building()
        self.jobs.watchdog.stop_runs()
        for task in self._rereads:
            task.cancel()
        for version in self.all_versions():
            self._loader.drop(version)
        await self._loader.wound_down()
        self.jobs.watchdog.close()

    def _why_refused(self, name: str) -> str:
        return f"The model {quote(name)} was refused. {self.refusals[name]}"

    def _shelf(self, name: str) -> Shelf:
        return self._reader.snapshot.get(name) or Shelf()

    def _listed(self, name: str) -> list[Version]:
        return self.versions(name) if name in self._models else []

    def _succession(self, name: str) -> list[Version]:
        """Without a deleted version that lingers here."""
        found = self._models[name].succession if name in self._models else []
        return [version for version in found if version.number in self._shelf(name).records]

    def _take_up(self, asked_to_load: set[str]) -> None:
        stored = {name for name, shelf in self._reader.snapshot.items() if shelf.records}
        for name in sorted(stored | self._models.keys()):
            self._reconcile(name)
        for name in asked_to_load:
            if self.reread and self._own_loads.get(name) != self._shelf(name).intent.loads:
                task = asyncio.create_task(_logged(self.reread(name), name))
                self._rereads[task] = name
                task.add_done_callback(self._rereads.pop)

    def _reconcile(self, name: str) -> None:
        shelf, earlier = self._shelf(name), self._listed(name)
        stored = {version.number: version for version in earlier if not version.read_only}
        versions = self._mounted.get(name) or [
            stored.get(record.version) or Version(record)
            for record in filter(None, shelf.records.values())
        ]
        for version in versions:
            if not version.read_only:
                version.decision = shelf.decisions.get(version.number)
                is_pinned = version.number == shelf.intent.pinned  # Perhaps by an earlier release.
                version.is_promoted = is_pinned or version.number in shelf.promoted
        model = self._models.setdefault(name, Model())
        if outgoing := self._outgoing(model, versions, shelf.intent):
            versions = [*versions, outgoing]
        retry, model.intent = shelf.intent.loads != model.intent.loads, shelf.intent
        model.versions = {str(v.number): v for v in sorted(versions, key=lambda v: v.number)}
        if not versions:
            del self._models[name]
        for version in set(earlier).difference(versions):
            self._loader.drop(version)
        # The default first, as builds take turns.
        for version in sorted(
            versions, key=lambda v: (v is not model.pinned, bool(v.held), -v.number)
        ):
            self._loader.obey(version, model.intent, retry=retry)
        model.choose_default()

    def _outgoing(self, model: Model, left: list[Version], intent: Intent) -> Version | None:
        """The default version, if it is deleted and its successor is warm only elsewhere so far."""
        default = model.versions.get(model.default.version) if model.default else None
        if default is None or default in left or any(v.read_only for v in [default, *left]):
            return None
        left = [version for version in left if not version.held]
        newest_loaded = max((v.number for v in left if v.runner), default=0)
        successors = [v for v in left if v.number == intent.pinned] or [
            v for v in left if v.number > newest_loaded
        ]
        is_needed = any(v.is_pending and self.jobs.has_served(v) for v in successors)
        return default if is_needed else None

    def _choose_default(self, name: str) -> None:
        if model := self._models.get(name):
            model.choose_default()

    async def _prepare(self, name: str, versions: list[Version]) -> None:
        """Make mounted versions fit to be listed: all of them, or none."""
        try:
            for version in versions:
                await asyncio.to_thread(self.jobs.keep_what_is_made, version)
            if self.default_version(name) is not None:
                await self._rehearse(versions)
        except BaseException:
            for version in versions:
                self._loader.drop(version)
            raise

    async def _rehearse(self, versions: list[Version]) -> None:
        for version in versions:
            self._loader.start(version)
        for version in versions:
            await version.settled()
            if not version.runner:
                raise (BadRequest if version.state == "rejected" else Unavailable)(
                    f"{quote(version.name)} serves on as before, because its new version "
                    f"{version.number} is {version.standing}"
                )


def _as_version(name: str, found: Mounted, earlier: list[Version]) -> Version:
    wanted = found.number, found.upload, found.config
    for version in earlier:
        if (version.number, version.mounted, version.stored.config) == wanted:
            return version
    stored = StoredVersion(
        name=name,
        version=found.number,
        created=datetime.now(timezone.utc),
        source=found.upload.source,
        config=found.config,
    )
    return Version(stored, found.upload)


async def _logged(reread: Awaitable[None], name: str) -> None:
    try:
        await reread
    except Exception as error:
        logs.event("model not read again", logging.WARNING, model=name, error=str(error))
