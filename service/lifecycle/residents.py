"""Puts built versions into memory, and takes them out. Nothing else opens or closes an engine."""

import asyncio

from engines.backends import backend
from engines.backends.base import Engine
from engines.backends.host import Host
from engines.backends.loading import Loadable, open_engine
from engines.backends.spare import OnDemand
from service import logs
from service.lifecycle.building import loadables
from service.lifecycle.memory import give_back_memory, use_one_heap
from service.lifecycle.upgrades import check_loadable
from service.lifecycle.version import Version
from service.lifecycle.warming import warm_up
from service.lifecycle.watchdog import Watchdog, WatchedEngine
from service.limits import RequestLimits
from service.serving.endpoint import Endpoint
from service.store.artifacts import Outcome
from service.store.store import Store

_MOST_LOADS = 4


class Residents:
    def __init__(self, store: Store, host: Host, limits: RequestLimits, watchdog: Watchdog) -> None:
        self._store, self._host, self._limits, self._watchdog = store, host, limits, watchdog
        self._loads = asyncio.Semaphore(_MOST_LOADS)
        use_one_heap()

    async def load(self, version: Version, outcome: Outcome) -> Endpoint:
        """Open the outcome's engine, and warm it up."""
        main, spare = loadables(outcome, self._host, self._store)
        async with self._loads:
            engine = await self._open(version, main)
        try:
            return Endpoint(
                version.name,
                version.number,
                engine,
                main.signature,
                version.config,
                self._limits,
                version.traffic,
                self._on_demand(version, spare) if spare else None,
            )
        except BaseException:
            engine.close()
            raise

    async def load_earlier(self, version: Version, outcome: Outcome) -> Endpoint:
        """The same for an outcome from before an upgrade. Raises StalePlan if it is of no use."""
        await asyncio.to_thread(check_loadable, outcome, self._store, self._host)
        return await self.load(version, outcome)

    async def unload(self, endpoint: Endpoint) -> None:
        """Return once its requests have finished, and its memory is free."""
        try:
            await endpoint.close()
        except Exception as error:
            logs.bug("unloading failed", error, model=endpoint.name, version=endpoint.version)
        await asyncio.to_thread(give_back_memory)

    async def _open(self, version: Version, loadable: Loadable) -> Engine:
        """A load cannot be interrupted, so one that is cancelled is closed when it has finished."""
        loading = asyncio.ensure_future(asyncio.to_thread(self._open_now, version, loadable))
        try:
            return await asyncio.shield(loading)
        except asyncio.CancelledError:
            await asyncio.wait([loading])
            if not loading.exception():
                await asyncio.to_thread(loading.result().close)
                await asyncio.to_thread(give_back_memory)
            raise

    def _open_now(self, version: Version, loadable: Loadable) -> Engine:
        # Made-up inputs must not be the first that a model meets, nor what quarantines it.
        is_proven = version.stored.source.options.get("verify") != "off" and not version.crashes
        with self._watchdog.loading(version.label):
            engine = open_engine(loadable)
            if is_proven:
                warm_up(engine, loadable.signature)
        give_back_memory()  # Loading takes far more than a model keeps.
        return self._watched(engine, version)

    def _on_demand(self, version: Version, spare: Loadable) -> Engine:
        traits = backend(spare.stages[0].backend).traits
        return self._watched(OnDemand(lambda: open_engine(spare), traits), version)

    def _watched(self, engine: Engine, version: Version) -> Engine:
        where = {"model": version.name, "version": version.number}
        return WatchedEngine(engine, self._watchdog, version.label, where)
