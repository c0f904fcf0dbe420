"""The changes that users make to models."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from engines.records.options import Options
from engines.text import quote
from service import logs
from service.errors import Conflict, NotFound, Unavailable
from service.lifecycle.children import Children
from service.lifecycle.directory import Directory
from service.lifecycle.loader import Loader
from service.lifecycle.promotion.gate import Gate
from service.lifecycle.reconciler import Reconciler
from service.lifecycle.snapshot import StoreReader
from service.lifecycle.upload import Upload
from service.lifecycle.version import Version
from service.model_config import ModelConfig
from service.store.catalog import Intent, Source
from service.store.store import Store


class Registry:
    """Each change is written to the store, and then taken up like one that another process made."""

    def __init__(
        self,
        store: Store,
        stored: StoreReader,
        models: Directory,
        reconciler: Reconciler,
        loader: Loader,
        gate: Gate,
        children: Children,
        on_change: Callable[[str, list[int]], Awaitable[None]],
    ) -> None:
        self._store, self._stored, self._models = store, stored, models
        self._reconciler, self._loader, self._gate = reconciler, loader, gate
        self._children, self._on_change = children, on_change

    async def add(
        self,
        name: str,
        upload: Upload,
        config: ModelConfig | None = None,
        number: int | None = None,
    ) -> Version:
        """Store an upload durably, and start on it. A repeat of the newest version adds none.

        One with a `config` comes by Triton's load, and is never held.
        """
        self.check_writable(name)
        if not (config and config.ensemble):
            await self._children.admit(upload)
        storage = self._store.storage
        # An earlier upload of the same may have left an outcome that is about to be collected.
        await asyncio.to_thread(storage.claim, upload.source.key, upload.model.path.parent)
        for file in upload.received:
            await asyncio.to_thread(storage.add_blob, file.path, file.sha256)
        return await self._add(name, upload.source, config, number)

    async def reconfigure(
        self, name: str, config: ModelConfig, options: Options | None = None
    ) -> Version:
        """Add a version that has the files of the default one, and by default its options."""
        self.check_writable(name)
        model = self._models.model(name)
        version = model.versions[model.default.version] if model.default else model.intended
        if model.doubt or not version.may_be_live:
            raise Conflict(
                f"A configuration alone applies to the files of the live version, but "
                f"{quote(name)} has none. Promote one, or send the files too."
            )
        source = version.stored.source
        if options is not None:
            self._children.check_buildable(options)
            source = source.model_copy(update={"options": options.given()})
        with self._store.storage.scratch() as scratch:
            await asyncio.to_thread(self._borrow_files, version, source, scratch)
            return await self._add(name, source, config, None)

    async def settle(self, version: Version) -> None:
        """Wait for a version, in every worker."""
        await version.settled()
        await self._tell_workers(version.name, [version])

    async def pin(self, name: str, number: int | None) -> None:
        """Make a version the default, and end its hold. With None, the newest is the default."""
        await self._stored.read(name)
        self._models.model(name)
        version = None if number is None else self._models.version(name, str(number))
        if version and not version.read_only and number not in self._stored.model(name).records:
            raise _deleted(version)
        if version and version.state not in ("ready", "unloaded"):
            raise Conflict(
                f"Only a ready version can be the default, but version {number} of {quote(name)} "
                f"is {version.standing}"
            )
        if version and not version.may_be_live:
            await asyncio.to_thread(self._store.catalog.promote, name, version.number)
        await self._amend(name, lambda _: {"pinned": number, "is_damaged": False})
        logs.event("default chosen", model=name, pinned=number)
        await self._tell_workers(name, [version] if version else [])

    async def unload(self, name: str) -> None:
        """Return once the requests in flight have finished, and the memory is free."""
        await self._stored.read(name)
        self._models.model(name)
        await self._amend(name, lambda _: {"unloaded": True})
        await asyncio.gather(self._loader.wound_down(name), self._tell_workers(name))

    async def load(self, name: str) -> list[Version]:
        """Undo an unload or a quarantine, retry what has failed, and wait for every version."""
        await self._reconciler.reread(name)
        await self._stored.read(name)
        self._models.model(name)
        await self._ask_to_load(name, crashes=[])
        versions = self._models.versions(name)
        for version in versions:
            await version.settled()
        await self._tell_workers(name, versions)
        return versions

    async def delete(self, name: str, number: str | None = None) -> None:
        """One version, or all that are stored: also another replica's newest, and damaged ones."""
        if not self._models.is_mounted(name):
            await self._stored.read(name)
        stored = sorted(self._stored.model(name).records)
        if number in [str(each) for each in stored] and not self._models.is_mounted(name):
            stored = [int(str(number))]
        elif number is not None:
            stored = [self._models.version(name, number).number]
        elif not stored:
            self._models.model(name)
        self.check_writable(name)
        for each in stored:
            await asyncio.to_thread(self._store.catalog.delete, name, each)
            logs.event("version deleted", model=name, version=each)
        await self._stored.read(name)
        if (left := self._stored.model(name)).intent.is_damaged and not left.records:
            await self._amend(name, lambda _: {"is_damaged": False})
        await self._tell_workers(name)

    async def intact_file(self, version: Version, digest: str) -> Path:
        """A plan or a report. One that is damaged is made again, while the version serves on."""
        if await asyncio.to_thread(self._store.storage.is_intact, digest):
            return self._store.storage.blob(digest)
        if version.state in ("unloaded", "quarantined"):
            raise Unavailable("The stored file is damaged; loading the model makes it again.")
        if version.is_settled and version in self._models.all_versions():
            self._loader.start(version, load=True)
        raise Unavailable("The stored file is damaged, and is being made again.")

    def check_writable(self, name: str) -> None:
        if self._models.is_mounted(name):
            raise Conflict(
                f"Model {quote(name)} comes from --model-repository, which is read-only. Change "
                f"its files there and load it again, or unload it, or use another name."
            )

    def _borrow_files(self, lender: Version, source: Source, scratch: Path) -> None:
        """Protect the files first: if the lender still exists after that, they are all there."""
        for name in source.key, *source.blobs:
            self._store.storage.claim(name, scratch)
        if lender.number not in self._store.catalog.entries(lender.name).live:
            raise _deleted(lender)

    async def _add(
        self, name: str, source: Source, config: ModelConfig | None, number: int | None
    ) -> Version:
        add = partial(self._store.catalog.add, outdated=self._outdated(name))
        stored = await asyncio.to_thread(add, name, source, config, number)
        await self._stored.read(name)
        version = self._models.version(name, str(stored.version))
        if self._models.model(name).intent.unloaded or version.state == "failed":
            await self._ask_to_load(name)
        await self._tell_workers(name)
        return version

    def _outdated(self, name: str) -> set[int]:
        """The versions that are held for the sake of one that is no longer live."""
        live = self._gate.live(name)
        return {
            version.number
            for version in self._models.listed(name)
            if version.is_held_unasked
            and version.decision
            and (live is None or version.decision.against != live.number)
        }

    async def _ask_to_load(self, name: str, **more: Any) -> None:
        def change(intent: Intent) -> dict[str, Any]:
            self._reconciler.note_own_load(name, intent.loads + 1)
            return {"unloaded": False, "loads": intent.loads + 1, **more}

        await self._amend(name, change)

    async def _amend(self, name: str, change: Callable[[Intent], dict[str, Any]]) -> None:
        await asyncio.to_thread(self._store.catalog.amend, name, change)
        await self._stored.read(name)

    async def _tell_workers(self, name: str, awaited: Sequence[Version] = ()) -> None:
        await self._on_change(name, [version.number for version in awaited])


def _deleted(version: Version) -> NotFound:
    return NotFound(f"Version {version.number} of {quote(version.name)} has been deleted.")
