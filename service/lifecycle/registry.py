"""The models that this process has, and the changes that users make to them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from engines.errors import DeviceLost
from engines.records.options import Options
from engines.text import quote
from service import logs
from service.errors import Conflict, NotFound, Unavailable
from service.lifecycle.inventory import Inventory
from service.lifecycle.jobs import Jobs
from service.lifecycle.upload import Upload
from service.lifecycle.version import Version
from service.model_config import ModelConfig
from service.store.catalog import Intent, Source
from service.store.store import Store


class Registry(Inventory):
    """Each change is written to the store, and then taken up like one that another process made."""

    def __init__(
        self, store: Store, jobs: Jobs, on_device_lost: Callable[[DeviceLost], None]
    ) -> None:
        super().__init__(store, jobs, on_device_lost)
        # Awaited after each change, for other workers to `catch_up` with the same arguments.
        self.on_change: Callable[[str, list[int]], Awaitable[None]] | None = None

    async def add(
        self,
        name: str,
        upload: Upload,
        config: ModelConfig | None = None,
        number: int | None = None,
    ) -> Version:
        """Store an upload durably, and start on it. The newest version's twin is that version.

        One with a `config` comes by Triton's load, and is never held.
        """
        self.check_writable(name)
        await self.jobs.admit(upload)
        storage = self.store.storage
        # An earlier upload of the same may have left an outcome that is about to be collected.
        await asyncio.to_thread(storage.pin, upload.source.key, upload.model.path.parent)
        for file in upload.received:
            await asyncio.to_thread(storage.add_blob, file.path, file.sha256)
        return await self._add(name, upload.source, config, number)

    async def reconfigure(
        self, name: str, config: ModelConfig, options: Options | None = None
    ) -> Version:
        """Add a version that has the files of the default one, and by default its options."""
        self.check_writable(name)
        model = self.model(name)
        version = model.versions[model.default.version] if model.default else model.intended
        if not version.may_be_live:
            raise Conflict(
                f"A configuration alone applies to the files of the live version, but "
                f"{quote(name)} has none. Promote one, or send the files too."
            )
        source = version.stored.source
        if options is not None:
            self.jobs.host.check_buildable(options.target)
            source = source.model_copy(update={"options": options.given()})
        with self.store.storage.scratch() as scratch:
            await asyncio.to_thread(self._borrow_files, version, source, scratch)
            return await self._add(name, source, config, None)

    async def settle(self, version: Version) -> None:
        """Wait for a version, in every worker."""
        await version.settled()
        await self._tell_workers(version.name, [version])

    async def pin(self, name: str, number: int | None) -> None:
        """Make a version the default, and end its hold. With None, the newest is the default."""
        await self.read_store(name)
        self.model(name)
        version = None if number is None else self.version(name, str(number))
        if version and not version.read_only and number not in self._shelf(name).records:
            raise _deleted(version)
        if version and version.state not in ("ready", "unloaded"):
            raise Conflict(
                f"Only a ready version can be the default, but version {number} of {quote(name)} "
                f"is {version.standing}"
            )
        if version and not version.may_be_live:
            await asyncio.to_thread(self.store.catalog.promote, name, version.number)
        await self._amend(name, lambda _: {"pinned": number})
        logs.event("default chosen", model=name, pinned=number)
        await self._tell_workers(name, [version] if version else [])

    async def unload(self, name: str) -> None:
        """Return once the requests in flight have finished, and the memory is free."""
        await self.read_store(name)
        self.model(name)
        await self._amend(name, lambda _: {"unloaded": True})
        await asyncio.gather(self._loader.wound_down(name), self._tell_workers(name))

    async def load(self, name: str) -> list[Version]:
        """Undo an unload or a quarantine, retry what has failed, and wait for every version."""
        if self.reread:
            await self.reread(name)
        await self.read_store(name)
        self.model(name)
        await self._ask_to_load(name, crashes=[])
        versions = self.versions(name)
        for version in versions:
            await version.settled()
        await self._tell_workers(name, versions)
        return versions

    async def delete(self, name: str, number: str | None = None) -> None:
        """One version, or all that are stored: also another replica's newest, and damaged ones."""
        if not self.is_mounted(name):
            await self.read_store(name)
        stored = sorted(self._shelf(name).records)
        if number is not None:
            stored = [self.version(name, number).number]
        elif not stored:
            self.model(name)
        self.check_writable(name)
        for each in stored:
            await asyncio.to_thread(self.store.catalog.delete, name, each)
            logs.event("version deleted", model=name, version=each)
        await self.read_store(name)
        await self._tell_workers(name)

    async def intact_file(self, version: Version, digest: str) -> Path:
        """A plan or a report. One that is damaged is made again, while the version serves on."""
        if await asyncio.to_thread(self.store.storage.is_intact, digest):
            return self.store.storage.blob(digest)
        if version.state in ("unloaded", "quarantined"):
            raise Unavailable("The stored file is damaged; loading the model makes it again.")
        if version.is_settled and version in self.all_versions():
            self._loader.start(version)
        raise Unavailable("The stored file is damaged, and is being made again.")

    def check_writable(self, name: str) -> None:
        if self.is_mounted(name):
            raise Conflict(
                f"Model {quote(name)} comes from --model-repository, which is read-only. Change "
                f"its files there and load it again, or unload it, or use another name."
            )

    def _borrow_files(self, lender: Version, source: Source, scratch: Path) -> None:
        """Pin, then look: until the lender is deleted, its files cannot have been collected."""
        for name in source.key, *source.blobs:
            self.store.storage.pin(name, scratch)
        if lender.number not in self.store.catalog.entries(lender.name).live:
            raise _deleted(lender)

    async def _add(
        self, name: str, source: Source, config: ModelConfig | None, number: int | None
    ) -> Version:
        add = partial(self.store.catalog.add, outdated=self._outdated(name))
        stored = await asyncio.to_thread(add, name, source, config, number)
        await self.read_store(name)
        version = self.version(name, str(stored.version))
        if self.model(name).intent.unloaded or version.state == "failed":
            await self._ask_to_load(name)
        await self._tell_workers(name)
        return version

    def _outdated(self, name: str) -> set[int]:
        """The versions that are held for the sake of one that is no longer live."""
        live = self._gate.live(name)
        return {
            version.number
            for version in self._listed(name)
            if version.is_held_unasked
            and version.decision
            and (live is None or version.decision.against != live.number)
        }

    async def _ask_to_load(self, name: str, **more: Any) -> None:
        def change(intent: Intent) -> dict[str, Any]:
            self._own_loads[name] = intent.loads + 1
            return {"unloaded": False, "loads": intent.loads + 1, **more}

        await self._amend(name, change)

    async def _amend(self, name: str, change: Callable[[Intent], dict[str, Any]]) -> None:
        await asyncio.to_thread(self.store.catalog.amend, name, change)
        await self.read_store(name)

    async def _tell_workers(self, name: str, awaited: Sequence[Version] = ()) -> None:
        if self.on_change:
            await self.on_change(name, [version.number for version in awaited])


def _deleted(version: Version) -> NotFound:
    return NotFound(f"Version {version.number} of {quote(version.name)} has been deleted.")
