"""Reads the store's catalog, off the event loop, and keeps what it last said."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from service import logs
from service.models.store.catalog import (
    Catalog,
    Crash,
    DamagedRecord,
    Entries,
    Intent,
    StoredVersion,
)
from service.models.store.storage import StoreDown
from service.models.store.store import Store
from service.models.witness import Witness


@dataclass(frozen=True)
class Shelf:
    """One model's part of the catalog."""

    records: dict[int, StoredVersion | None] = field(default_factory=dict)  # None if damaged.
    intent_number: int = 0
    intent: Intent = field(default_factory=Intent)


class StoreReader:
    """`on_read` gets the names of the models that were asked to load since the last reading."""

    def __init__(self, store: Store, witness: Witness, on_read: Callable[[set[str]], None]) -> None:
        self.snapshot: dict[str, Shelf] = {}
        self.has_read = asyncio.Event()
        self._store, self._witness, self._on_read = store, witness, on_read
        self._turn, self._calls, self._answered = asyncio.Lock(), 0, 0
        self._outage: str | None = None

    async def read(self) -> None:
        """Calls that wait together share one reading, so an outage costs them one timeout."""
        call = self._calls = self._calls + 1
        async with self._turn:
            if call > self._answered:
                calls = self._calls
                await self._read()
                self._answered = calls
            if self._outage is not None:
                raise StoreDown(self._outage)

    async def _read(self) -> None:
        try:
            snapshot = await asyncio.to_thread(self._take_snapshot)
        except StoreDown as error:
            if self._outage is None:
                logs.event("store down", logging.WARNING, error=str(error))
            self._outage = str(error)
            return
        if self._outage is not None:
            logs.event("store back")
        earlier, self.snapshot, self._outage = self.snapshot, snapshot, None
        asked_to_load = {
            name
            for name, shelf in snapshot.items()
            if shelf.intent.loads != (earlier.get(name) or Shelf()).intent.loads
        }
        self._on_read(asked_to_load if self.has_read.is_set() else set())
        self.has_read.set()

    def _take_snapshot(self) -> dict[str, Shelf]:
        """It costs one listing, and one read of each record that is new."""
        self._witness.hear_the_dead(self._record)  # First, so that a culprit is never loaded.
        self._store.artifacts.refresh()
        catalog = self._store.catalog
        return {
            name: _shelf(catalog, name, entries, self.snapshot.get(name) or Shelf())
            for name, entries in catalog.survey().items()
        }

    def _record(self, name: str, crash: Crash) -> None:
        self._store.catalog.amend(
            name,
            lambda intent: {} if crash in intent.crashes else {"crashes": [*intent.crashes, crash]},
        )


def _shelf(catalog: Catalog, name: str, entries: Entries, earlier: Shelf) -> Shelf:
    records = {
        number: earlier.records[number]
        if number in earlier.records
        else _read(catalog, name, number)
        for number in entries.live
    }
    # A listing can miss an intent that is being replaced, but their numbers never go down.
    if entries.intent <= earlier.intent_number:
        return Shelf(records, earlier.intent_number, earlier.intent)
    return Shelf(records, *catalog.intent(name, entries.intent))


def _read(catalog: Catalog, name: str, number: int) -> StoredVersion | None:
    try:
        return catalog.get(name, number)
    except DamagedRecord as damage:
        logs.event("record damaged", logging.ERROR, record=str(damage))
        return None
