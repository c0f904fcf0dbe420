"""Serves the read-only versions of a model repository, whose files are not in the store."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timezone

from engines.text import quote
from service import logs
from service.errors import BadRequest, Unavailable
from service.lifecycle.builder import Builder
from service.lifecycle.directory import Directory
from service.lifecycle.loader import Loader
from service.lifecycle.model import Mounted
from service.lifecycle.reconciler import Reconciler
from service.lifecycle.version import Version
from service.metrics.traffic import Traffic
from service.store.catalog import StoredVersion


class Mounter:
    def __init__(
        self, models: Directory, reconciler: Reconciler, loader: Loader, builder: Builder
    ) -> None:
        self._models, self._reconciler = models, reconciler
        self._loader, self._builder = loader, builder
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def mount(self, name: str, found: Sequence[Mounted]) -> None:
        """Replace a model's versions. If it is serving, the new ones must all load first."""
        async with self._turns[name]:
            earlier = self._models.listed(name)
            versions = [_as_version(name, each, earlier) for each in found]
            fresh = [version for version in versions if version not in earlier]
            try:
                for version in fresh:
                    await asyncio.to_thread(self._builder.protect_files, version)
                if self._models.default_version(name) is not None:
                    await self._load_all(fresh)
            except BaseException:
                for version in fresh:
                    self._loader.drop(version)
                raise
            if versions and any(not version.read_only for version in self._models.listed(name)):
                logs.event("model repository hides a stored model", logging.WARNING, model=name)
            self._reconciler.set_mounted(name, versions)

    async def _load_all(self, versions: list[Version]) -> None:
        for version in versions:
            self._loader.start(version)
        for version in versions:
            await version.settled()
            if not version.endpoint:
                raise (
                    BadRequest
                    if version.state != "unloaded" and version.is_at_fault
                    else Unavailable
                )(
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
    traffic = next((each.traffic for each in earlier if each.number == found.number), Traffic())
    return Version(stored, traffic, found.upload)
