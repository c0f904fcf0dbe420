"""The store as a whole, and the collection of what no version needs any more."""

import os
import re
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from engines.text import quote
from service.errors import CannotStart
from service.store.artifacts import Artifacts, Maker, Outcome, outcome_key
from service.store.catalog import Catalog
from service.store.folder import Folder
from service.store.storage import Entry, Storage

_BUCKET_URL = re.compile(r"(?i:s3)://(?P<bucket>[\w.-]+)(?P<prefix>(/[^/]+)*)/*", re.ASCII)


class Store:
    def __init__(self, storage: Storage | Path) -> None:
        self.storage = Folder(storage) if isinstance(storage, Path) else storage
        self.catalog = Catalog(self.storage)
        self.artifacts = Artifacts(self.storage)
        # What TensorRT-RTX has compiled from each plan for a GPU here. It never leaves the machine.
        self.kernels = self.storage.root / "kernels"

    def collect(self, grace_seconds: float, maker: Maker | None = None) -> None:
        """Remove what nothing refers to, once it is older than the grace period.

        That includes the outcomes that `maker` has made anew since an upgrade.

        Raises:
            DamagedRecord: What a version needs is unknown, so nothing was removed.
        """
        self.storage.sweep()
        needed, garbage = self._survey(grace_seconds, maker)
        if garbage:
            with self.storage.condemn(garbage) as stands:
                # New claims wait from now on, but one may have been made since the first survey.
                needed, confirmed = self._survey(grace_seconds, maker)
                # Records go before the blobs that they name.
                for key in sorted(garbage & confirmed, reverse=True):
                    if stands():
                        self.storage.remove(key)
            self.storage.sweep()
        self.storage.trim_cache(needed, grace_seconds)
        for path in self.kernels.glob("*"):
            with suppress(OSError):
                if path.name not in needed and time.time() - path.stat().st_mtime > grace_seconds:
                    path.unlink()

    def _survey(self, grace_seconds: float, maker: Maker | None) -> tuple[set[str], set[str]]:
        """The blobs that are needed, and the keys of everything that may go."""
        # Read first, since a claim is dropped only once its record is written.
        claimed = self.storage.claimed()
        sources = [self.catalog.get(*version).source for version in self.catalog.live()]
        source_keys = claimed | {source.key for source in sources}
        garbage, outcomes = set(), []
        entries = self.storage.listing("outcomes")
        for source, found in self.artifacts.all_outcomes().items():
            old = {h: o for h, o in found.items() if _is_old(entries, source, h, grace_seconds)}
            superseded = _superseded(old, maker) - claimed if maker else set()
            garbage |= {outcome_key(source, host) for host in superseded}
            if source in source_keys:
                outcomes += [outcome for host, outcome in found.items() if host not in superseded]
        needed = claimed.union(*(s.blobs for s in sources), *(o.blobs for o in outcomes))
        plan_ids = {each.engine.id for outcome in outcomes for each in outcome.plans}

        wanted = {
            "outcomes": source_keys,
            "plans": plan_ids,
            "blobs": needed,
            "descriptions": claimed,
            "timings": {each.plan.timings or "" for outcome in outcomes for each in outcome.plans},
        }
        for prefix, kept in wanted.items():
            for key, entry in self.storage.listing(prefix).items():
                name = key.split("/")[1].removesuffix(".json")
                if name in kept or entry.age <= grace_seconds:
                    continue
                plan = self.artifacts.plan(name) if prefix == "plans" else None
                if plan is None or plan.blob not in claimed:
                    garbage.add(key)
        return needed, garbage


def _is_old(entries: dict[str, Entry], source: str, host: str, grace_seconds: float) -> bool:
    entry = entries.get(outcome_key(source, host))
    return entry is not None and entry.age > grace_seconds


def _superseded(outcomes: dict[str, Outcome], maker: Maker) -> set[str]:
    """The hosts of the outcomes that the maker's own replaces.

    A rejection replaces nothing if the source has served, since it may serve on as it did then.
    """
    own = outcomes.get(maker.key)
    if own is None or (own.error and not all(each.error for each in outcomes.values())):
        return set()
    return {host for host, outcome in outcomes.items() if maker.replaces(host, outcome)}


def open_store(location: str, cache: Path | None) -> Store:
    """Raises CannotStart."""
    if "://" not in location:
        return Store(Path(location).expanduser())
    url = _BUCKET_URL.fullmatch(location)
    if url is None or {".", ".."} & set(location.split("/")):
        raise CannotStart(
            f"Expected a folder or s3://BUCKET/PREFIX as the store, but got {quote(location)}."
        )
    if find_spec("boto3") is None:
        raise CannotStart('A bucket as the store needs boto3; install it by pip install ".[s3]".')
    from service.store.bucket import Bucket

    cache = cache or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tensorgate"
    # Unlike Path's own, this does not raise for a user who has no home.
    cache = Path(os.path.expanduser(cache))  # noqa: PTH111
    return Store(Bucket(url["bucket"], url["prefix"].strip("/"), cache))
