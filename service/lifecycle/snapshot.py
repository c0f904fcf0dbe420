"""Reads the store's catalog, off the event loop, and keeps what it last said."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from engines.errors import NO_SPACE
from service import logs
from service.errors import StoreDown, Unwritable
from service.lifecycle.crash_log import CrashLog
from service.lifecycle.upgrades import hold_the_rejected
from service.store.artifacts import Maker
from service.store.catalog import (
    Catalog,
    Crash,
    DamagedRecord,
    Decision,
    Entries,
    Intent,
    StoredVersion,
)
from service.store.store import Store

# For changes that left the stamp as it was: by a process that died, or by hand.
_RELIST_SECONDS = 30
_UNDECIDED = Decision(held="The store's record of whether it may go live is damaged.")


@dataclass(frozen=True)
class StoredModel:
    """One model's part of the catalog."""

    records: dict[int, StoredVersion | None] = field(default_factory=dict)  # None if damaged.
    intent_number: int = 0
    intent: Intent = field(default_factory=Intent)
    decisions: dict[int, Decision] = field(default_factory=dict)
    promoted: set[int] = field(default_factory=set)
    damaged: dict[int, str] = field(default_factory=dict)  # Those not held, with the file at fault.


class StoreReader:
    def __init__(self, store: Store, maker: Maker, crashes: CrashLog) -> None:
        self.has_read = asyncio.Event()
        self._store, self._maker, self._crashes = store, maker, crashes
        self._has_arrived = False
        self._snapshot: dict[str, StoredModel] = {}
        self._subscribers: list[Callable[[set[str]], None]] = []
        self._turn, self._calls, self._answered = asyncio.Lock(), 0, 0
        self._outage: str | None = None
        self._asked: dict[int, str | None] = {}  # The name of each call that waits.
        self._stamp: bytes | None = None
        self._relist_at = 0.0

    def names(self) -> list[str]:
        return [name for name, model in self._snapshot.items() if model.records]

    def model(self, name: str) -> StoredModel:
        return self._snapshot.get(name) or StoredModel()

    def subscribe(self, on_read: Callable[[set[str]], None]) -> None:
        """Call `on_read` after each reading, with the models that were newly asked to load."""
        self._subscribers.append(on_read)

    async def read(self, name: str | None = None) -> None:
        """Read one model, or all. Raises StoreDown.

        Calls that wait together share one reading, so an outage costs them one timeout.
        """
        call = self._calls = self._calls + 1
        self._asked[call] = name
        try:
            await self._read_in_turn(call)
        finally:
            del self._asked[call]

    async def _read_in_turn(self, call: int) -> None:
        async with self._turn:
            if call > self._answered:
                calls, asked = self._calls, set(self._asked.values())
                is_whole = None in asked or not self.has_read.is_set()
                await self._read({name for name in asked if name}, is_whole)
                self._answered = calls
            if self._outage is not None:
                raise StoreDown(self._outage)

    async def _read(self, names: set[str], is_whole: bool) -> None:
        try:
            snapshot, self._stamp = await asyncio.to_thread(self._take_snapshot, names, is_whole)
        except StoreDown as error:
            if self._outage is None:
                logs.event("store down", logging.WARNING, error=str(error))
            self._outage = str(error)
            return
        if self._outage is not None:
            logs.event("store back")
        earlier, self._snapshot, self._outage = self._snapshot, snapshot, None
        asked_to_load = {
            name
            for name, model in snapshot.items()
            if model.intent.loads != (earlier.get(name) or StoredModel()).intent.loads
        }
        for on_read in self._subscribers:
            on_read(asked_to_load if self.has_read.is_set() else set())
        self.has_read.set()

    def _take_snapshot(
        self, names: set[str], is_whole: bool
    ) -> tuple[dict[str, StoredModel], bytes | None]:
        """Also returns the catalog's stamp, as it was before the last listing of all models."""
        self._crashes.read_crashes(self._record)  # First, so that a culprit is never loaded.
        if not self._has_arrived:
            self._arrive()
        catalog, earlier = self._store.catalog, self._snapshot
        stamp = catalog.stamp() if is_whole else self._stamp
        is_stale = stamp is None or stamp != self._stamp or time.monotonic() > self._relist_at
        if is_whole and is_stale:
            found, kept = dict(catalog.survey()), {}
            self._relist_at = time.monotonic() + _RELIST_SECONDS
        else:
            found = {name: catalog.entries(name) for name in names}
            kept = {name: model for name, model in earlier.items() if name not in names}
        models = {
            name: _read_model(catalog, name, entries, earlier.get(name) or StoredModel())
            for name, entries in found.items()
            if entries.used or entries.intents or not entries.is_readable or name in earlier
        }
        # When a deleted version may go depends on what other hosts have made of the rest.
        is_thinned = any(_is_thinned(earlier.get(name), model) for name, model in models.items())
        if is_whole or is_thinned:
            self._store.artifacts.refresh(now=is_thinned)
        return kept | models, stamp

    def _arrive(self) -> None:
        """Prepare the store for this release. If it takes no write, the next reading retries."""
        try:
            self._store.storage.claim(self._maker.key)  # Other releases leave our outcomes alone.
            hold_the_rejected(self._store, self._maker)
            self._has_arrived = True
        except Unwritable:
            return
        except OSError as error:
            if error.errno not in NO_SPACE:
                raise

    def _record(self, name: str, crash: Crash) -> None:
        self._store.catalog.amend(
            name,
            lambda intent: {} if crash in intent.crashes else {"crashes": [*intent.crashes, crash]},
        )


def _read_model(catalog: Catalog, name: str, entries: Entries, earlier: StoredModel) -> StoredModel:
    """What was damaged is read again, since it may have been restored."""
    if not entries.is_readable:
        return earlier if earlier.records else StoredModel({0: None}, damaged={0: f"models/{name}"})
    records: dict[int, StoredVersion | None] = {}
    decisions, damaged = {}, {}
    for number in entries.live:
        if number in entries.decided:
            known = earlier.decisions.get(number, _UNDECIDED)
            try:
                decisions[number] = catalog.decision(name, number) if known is _UNDECIDED else known
            except DamagedRecord as damage:
                decisions[number] = _UNDECIDED
                if number not in entries.promoted:
                    damaged[number] = str(damage)
        try:
            records[number] = earlier.records.get(number) or catalog.get(name, number)
        except DamagedRecord as damage:
            records[number] = None
            is_held = number in decisions and decisions[number].held
            if number in entries.promoted or not is_held:
                damaged[number] = str(damage)
            if number not in earlier.records:
                logs.event("record damaged", logging.ERROR, record=str(damage))
    intent = earlier.intent_number, earlier.intent
    # A listing can miss an intent that is being replaced, but their numbers never go down.
    if entries.intent > earlier.intent_number or earlier.intent.is_damaged:
        intent = catalog.intent(name, max(entries.intent, earlier.intent_number))
    # A deleted version keeps its number. A pin that a model repository left behind has no record.
    pinned = intent[1].pinned
    had_record = pinned and (pinned < max(entries.used, default=0) or pinned in entries.decided)
    if pinned and had_record and pinned not in entries.used:
        damaged[pinned] = f"models/{name}/{pinned}.json"
    return StoredModel(records, *intent, decisions, entries.promoted, damaged)


def _is_thinned(earlier: StoredModel | None, now: StoredModel) -> bool:
    """Whether the model has lost a version, but not its last."""
    return bool(earlier and now.records and earlier.records.keys() - now.records.keys())
