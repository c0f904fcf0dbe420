"""Keeps the directory in step with the store and the model repository."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from service import logs
from service.errors import NotFound, StoreDown
from service.lifecycle.builder import Builder
from service.lifecycle.directory import Directory
from service.lifecycle.loader import Loader
from service.lifecycle.model import Model
from service.lifecycle.snapshot import StoreReader
from service.lifecycle.version import Version
from service.store.catalog import Intent

Reread = Callable[[str], Awaitable[None]]


class Reconciler:
    """`reread` reads one model of the model repository again, and mounts what it finds."""

    def __init__(
        self,
        models: Directory,
        stored: StoreReader,
        loader: Loader,
        builder: Builder,
        reread: Reread,
    ) -> None:
        self._models, self._stored, self._loader, self._builder = models, stored, loader, builder
        self.reread = reread
        self._mounted: dict[str, list[Version]] = {}
        self._own_loads: dict[str, int] = {}
        self._rereads: dict[asyncio.Task[None], str] = {}
        stored.subscribe(self._take_up)

    async def sync(self, name: str | None = None) -> None:
        """Take up every change so far, to one model or to all, unless the store is down."""
        with suppress(StoreDown):
            await self._stored.read(name)

    async def catch_up(self, name: str, numbers: Iterable[int]) -> None:
        """Take up another worker's change to a model, and wait for these versions of it."""
        await self.sync(name)
        if rereads := [task for task, owner in self._rereads.items() if owner == name]:
            await asyncio.wait(rereads)
        for number in numbers:
            with suppress(NotFound):
                await self._models.version(name, str(number)).settled()
        if (model := self._models.find(name)) and model.intent.unloaded:
            await self._loader.wound_down(name)

    def set_mounted(self, name: str, versions: list[Version]) -> None:
        """Mounted versions hide the stored ones of that name."""
        self._mounted[name] = versions
        self._reconcile(name)

    def note_own_load(self, name: str, count: int) -> None:
        """This process has asked for that load itself, so it need not read the model again."""
        self._own_loads[name] = count

    def close(self) -> None:
        for task in self._rereads:
            task.cancel()

    def _take_up(self, asked_to_load: set[str]) -> None:
        for name in sorted(
            {*self._stored.names(), *self._models.names(), *self._models.unreadable()}
        ):
            self._reconcile(name)
        for name in asked_to_load:
            if self._own_loads.get(name) != self._stored.model(name).intent.loads:
                task = asyncio.create_task(_logged(self.reread(name), name))
                self._rereads[task] = name
                task.add_done_callback(self._rereads.pop)

    def _reconcile(self, name: str) -> None:
        entry, earlier = self._stored.model(name), self._models.listed(name)
        known = {version.number: version for version in earlier if not version.read_only}
        model = self._models.find(name) or Model()
        versions = self._mounted.get(name) or [
            known.get(record.version) or Version(record, model.traffic[str(record.version)])
            for record in filter(None, entry.records.values())
        ]
        for version in versions:
            if not version.read_only:
                version.decision = entry.decisions.get(version.number)
                # Release 0.2.0 recorded no promotion when it pinned a version.
                is_pinned = version.number == entry.intent.pinned
                version.is_promoted = is_pinned or version.number in entry.promoted
            version.has_served = version.has_served or bool(
                version.read_only or version.decision or self._builder.served_outcome(version)
            )
            model.traffic[str(version.number)] = version.traffic
        model.damaged = {} if self._mounted.get(name) else entry.damaged
        if outgoing := self._outgoing(model, versions, entry.intent):
            versions = [*versions, outgoing]
        retry, model.intent = entry.intent.loads != model.intent.loads, entry.intent
        model.versions = {str(v.number): v for v in sorted(versions, key=lambda v: v.number)}
        self._models.set_model(name, model)
        for version in set(earlier).difference(versions):
            self._loader.drop(version)
        # Builds take turns, so the default version goes first.
        for version in sorted(
            versions, key=lambda v: (v is not model.pinned, bool(v.held), -v.number)
        ):
            self._loader.obey(version, model.intent, retry=retry)
        self._models.choose_default(name)

    def _outgoing(self, model: Model, left: list[Version], intent: Intent) -> Version | None:
        """A deleted default version, which serves on until its successor has loaded here too."""
        default = model.versions.get(model.default.version) if model.default else None
        if default is None or default in left or any(v.read_only for v in [default, *left]):
            return None
        left = [version for version in left if not version.held]
        newest_loaded = max((v.number for v in left if v.endpoint), default=0)
        successors = [v for v in left if v.number == intent.pinned] or [
            v for v in left if v.number > newest_loaded
        ]
        is_needed = any(v.is_pending and self._builder.served_outcome(v) for v in successors)
        return default if is_needed else None


async def _logged(reread: Awaitable[None], name: str) -> None:
    try:
        await reread
    except Exception as error:
        logs.event("model not read again", logging.WARNING, model=name, error=str(error))
