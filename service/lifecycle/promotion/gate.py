"""Has each uploaded version judged once, against the live one, whichever process gets to it."""

import asyncio

from service.errors import StoreDown
from service.lifecycle.builder import Builder
from service.lifecycle.directory import Directory
from service.lifecycle.ensembles import Ensembles
from service.lifecycle.promotion.judging import judge, needs_live
from service.lifecycle.snapshot import StoreReader
from service.lifecycle.version import Version
from service.store.store import Store


class Gate:
    """A decision reaches a version only by way of the store, so all processes have the same."""

    def __init__(
        self,
        store: Store,
        stored: StoreReader,
        models: Directory,
        builder: Builder,
        ensembles: Ensembles,
    ) -> None:
        self._store, self._stored, self._models, self._builder = store, stored, models, builder
        self._ensembles = ensembles

    def live(self, name: str) -> Version | None:
        """The version that answers here, or may once it has loaded.

        Without one, a version that served elsewhere or earlier still has callers.
        """
        versions = self._succession(name)
        here = [each for each in versions if each.is_pending or each.state == "ready"]
        served = [
            v for v in versions if v.state != "quarantined" and self._builder.served_outcome(v)
        ]
        return next(iter(here + served), None)

    async def decide(self, version: Version) -> None:
        """Return once the store has a decision on a version that is built and verified."""
        name = version.name
        while version.awaits_decision:
            live = self._rival(version)
            if live and not live.is_settled:
                await live.settled()
                continue
            # Versions take turns, so that none takes over from one that it was not judged against.
            async with self._store.storage.hold(f"promotion {name}"):
                if await self._is_still_open(version, live):
                    decision = await judge(self._builder, self._ensembles, version, live)
                    if not live or await self._is_still_open(version, live):
                        catalog = self._store.catalog
                        await asyncio.to_thread(catalog.decide, name, version.number, decision)
                        await self._stored.read(name)

    def _succession(self, name: str) -> list[Version]:
        """The model's succession, without a deleted version that still serves here."""
        found = model.succession if (model := self._models.find(name)) else []
        return [version for version in found if version.number in self._stored.model(name).records]

    def _rival(self, version: Version) -> Version | None:
        live = self.live(version.name) if needs_live(version) else None
        if live and live.awaits_store:
            raise StoreDown(str(live.fault))
        return live

    async def _is_still_open(self, version: Version, live: Version | None) -> bool:
        """Whether nobody has decided meanwhile, nor changed what is live."""
        await self._stored.read(version.name)
        states = {each.state for each in self._succession(version.name)}
        if states and "ready" not in states:
            await asyncio.to_thread(self._store.artifacts.refresh, now=True)
        is_same = self._rival(version) is live and (live is None or live.is_settled)
        return version.awaits_decision and is_same
