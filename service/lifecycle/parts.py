"""Puts the parts of the life cycle together, and starts and stops them."""

import asyncio
from typing import Protocol

from engines.backends.host import Host
from engines.errors import DeviceLost
from service.lifecycle.builder import Builder
from service.lifecycle.children import Children
from service.lifecycle.crash_log import CrashLog
from service.lifecycle.directory import Directory
from service.lifecycle.ensembles import Ensembles
from service.lifecycle.loader import Loader
from service.lifecycle.mounting import Mounter
from service.lifecycle.promotion.gate import Gate
from service.lifecycle.reconciler import Reconciler
from service.lifecycle.registry import Registry
from service.lifecycle.residents import Residents
from service.lifecycle.snapshot import StoreReader
from service.lifecycle.version import Version
from service.metrics.builds import BuildMetrics
from service.settings import Settings
from service.store.store import Store

_PATIENCE_SECONDS = 120


class Process(Protocol):
    """What the life cycle needs of the process around it."""

    async def tell_workers(self, name: str, numbers: list[int]) -> None:
        """Return once the other workers have caught up with a change to a model."""

    async def reread(self, name: str) -> None:
        """Read one model of the model repository again, and mount what is found."""

    def lose_device(self, error: DeviceLost) -> None: ...


class Lifecycle:
    def __init__(
        self, store: Store, host: Host, settings: Settings, metrics: BuildMetrics, process: Process
    ) -> None:
        self.store, self.host, self.graph_limits = store, host, settings.graph_limits
        self.models = models = Directory()
        self.children = children = Children(store, host, settings)
        self.builder = builder = Builder(store, host, settings, children, metrics)
        self._crashes = crashes = CrashLog(store.storage.root / "witnesses")
        self.stored = stored = StoreReader(store, builder.maker, crashes)
        self.residents = residents = Residents(store, host, settings, models, crashes, self._remake)
        self.ensembles = ensembles = Ensembles(models, residents.means)
        gate = Gate(store, stored, models, builder, ensembles)
        self.loader = loader = Loader(
            models, builder, gate, residents, ensembles, process.lose_device
        )
        self.reconciler = reconciler = Reconciler(models, stored, loader, builder, process.reread)
        self.mounter = Mounter(models, reconciler, loader, builder)
        self.registry = Registry(
            store, stored, models, reconciler, loader, gate, children, process.tell_workers
        )

    async def tried_defaults(self, patience: float = _PATIENCE_SECONDS) -> None:
        """Wait until the store has been read, and each version that is there now has been tried.

        A build can take an hour. It is waited for only while at least two of these hold: its model
        has no other version that serves, the version has served before, and `patience` seconds
        have not passed.
        """
        await self.stored.has_read.wait()
        self.ensembles.note_all_models()
        versions, clock = self.models.all_versions(), asyncio.get_running_loop().time
        deadline = clock() + patience

        def is_awaited(version: Version) -> bool:
            if not version.is_pending or version not in self.models.listed(version.name):
                return False
            if version.read_only or not version.is_being_made:
                return True
            reasons = [
                self.models.default_version(version.name) is None,
                self.builder.served_outcome(version) is not None,
                clock() < deadline,
            ]
            return sum(reasons) >= 2

        while versions := list(filter(is_awaited, versions)):
            await asyncio.sleep(0.01)
        self.loader.end_start()

    async def close(self) -> None:
        self.loader.stop_building()
        self.residents.runner.stop_runs()
        self.reconciler.close()
        for version in self.models.all_versions():
            self.loader.drop(version)
        await self.loader.wound_down()
        self._crashes.close()

    def _remake(self, version: Version) -> None:
        self.loader.remake(version)
