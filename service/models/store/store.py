"""The store as a whole, and the collection of what no version needs any more."""

import time
from contextlib import suppress
from pathlib import Path

from service.errors import CannotStart
from service.models.store.artifacts import Artifacts
from service.models.store.catalog import Catalog
from service.models.store.folder import Folder


class Store:
    def __init__(self, root: Path) -> None:
        self.folder = Folder(root)
        self.catalog = Catalog(self.folder)
        self.artifacts = Artifacts(self.folder)

    def collect(self, grace_seconds: float) -> None:
        """Remove what nothing refers to, unless it is so new that its record may be on the way.

        Raises:
            DamagedRecord: What a version needs is unknown, so nothing was removed.
        """
        cutoff = time.time() - grace_seconds
        self.folder.sweep_scratch()
        pinned = self.folder.pinned()  # First: a pin is dropped only once its record is written.
        sources = [self.catalog.get(*version).source for version in self.catalog.live()]
        keys = {source.key for source in sources}
        for key in set(self.folder.names("outcomes")) - keys:
            for name in self.folder.names(f"outcomes/{key}"):
                self._remove_if_old(f"outcomes/{key}/{name}", cutoff)

        outcomes = [outcome for key in keys for outcome in self.artifacts.outcomes(key)]
        plans = {f"{outcome.engine.id}.json" for outcome in outcomes if outcome.engine}
        for name in set(self.folder.names("plans")) - plans:
            plan = self.artifacts.plan(name.removesuffix(".json"))
            if plan is None or plan.blob not in pinned:
                self._remove_if_old(f"plans/{name}", cutoff)

        needed = pinned.union(*(s.blobs for s in sources), *(o.blobs for o in outcomes))
        for digest in set(self.folder.names("blobs")) - needed:
            self.folder.remove_blob(digest, cutoff)

    def _remove_if_old(self, key: str, cutoff: float) -> None:
        with suppress(FileNotFoundError):  # Another process is collecting too.
            if self.folder.modified(key) < cutoff:
                self.folder.remove(key)


def open_store(location: str, cache: Path | None) -> Store:
    """Raises CannotStart."""
    if "://" in location:
        raise CannotStart(f"Expected a folder as the store, but got the URL {location}.")
    return Store(Path(location).expanduser())
