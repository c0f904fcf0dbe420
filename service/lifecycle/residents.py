"""Makes the endpoints of built versions, within the memory budget of this process."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from engines.backends import backend
from engines.backends.host import Host
from engines.backends.loading import Loadable
from engines.errors import MachineFault, StalePlan
from engines.memory import pool_memory
from engines.resources import usable_memory
from service.errors import StoreDown
from service.lifecycle.builder import tokenizer_of
from service.lifecycle.building import loadables
from service.lifecycle.crash_log import CrashLog
from service.lifecycle.directory import Directory
from service.lifecycle.supplying import EngineSupplier, Surroundings
from service.lifecycle.upgrades import check_loadable
from service.lifecycle.version import Version
from service.limits import MIB
from service.serving.budget import Amount, Budget
from service.serving.encoding import EncoderSupplier
from service.serving.endpoint import ModelEndpoint
from service.serving.runner import Runner
from service.serving.scheduler import Means
from service.serving.sizes import in_mib
from service.settings import Settings
from service.store.artifacts import Outcome
from service.store.store import Store

_MOST_LOADS = 4
_DEFAULT_SHARES = 0.7, 0.9  # Of the container's memory, and of the GPU's.
_LEAST_BYTES = MIB // 4
_RETRY_SECONDS = 10


class Residents:
    """`on_stale` is told of a ready version whose files turn out to be of no use."""

    def __init__(
        self,
        store: Store,
        host: Host,
        settings: Settings,
        models: Directory,
        crashes: CrashLog,
        on_stale: Callable[[Version], None],
    ) -> None:
        pool_memory()
        limits, self._store, self._host = settings.limits, store, host
        self.budget = Budget(_total(settings, host), settings.memory)
        self.runner = Runner(limits.run_seconds)
        self.means = Means(limits, self.budget, self.runner)
        loads = asyncio.Semaphore(_MOST_LOADS)
        self._around = Surroundings(
            models,
            store.storage,
            crashes,
            loads,
            limits.output_bytes,
            self.budget.total.cpu,
            on_stale,
        )
        self._unchecked: deque[tuple[Version, EngineSupplier]] = deque()

    def check_fit(self, version: Version, outcome: Outcome) -> None:
        """Raises MachineFault if the version could never be loaded here."""
        main, total = self._suppliers(version, outcome)[0], self.budget.total
        encoder = self._encoder(version, outcome, main)
        size = main.size.plus(encoder.size) if encoder else main.size
        if not size.fits(total):
            on_gpu = size.gpu > total.gpu
            raise MachineFault(
                f"The model takes {in_mib(size[on_gpu])} of {'GPU ' * on_gpu}memory, but the "
                f"budget of a worker is {in_mib(total[on_gpu])} (--{'gpu-' * on_gpu}memory-budget)."
            )

    def endpoint(
        self, version: Version, outcome: Outcome, *, files_are_intact: bool
    ) -> ModelEndpoint:
        """Nothing of it is in memory yet."""
        assert outcome.signature
        main, spare = self._suppliers(version, outcome)
        if files_are_intact:
            main.trust_files()
        else:
            self._unchecked.append((version, main))
        shared = version.config, self.means, version.traffic
        others = spare, self._encoder(version, outcome, main)
        return ModelEndpoint(
            version.name, version.number, main, outcome.signature, *shared, *others
        )

    async def check_earlier(self, outcome: Outcome) -> None:
        """For an outcome from before an upgrade. Raises StalePlan if it is of no use."""
        await asyncio.to_thread(check_loadable, outcome, self._store, self._host)

    async def keep_checking_files(self) -> None:
        """Fetch and hash what was not loaded, so that a first request finds it ready to open."""
        while True:
            with suppress(StoreDown, OSError):
                while self._unchecked:
                    version, supplier = self._unchecked[0]
                    try:
                        if version.endpoint:
                            await asyncio.to_thread(supplier.check_files)
                    except StalePlan:
                        self._around.on_stale(version)
                    self._unchecked.popleft()
            await asyncio.sleep(_RETRY_SECONDS)

    def _suppliers(
        self, version: Version, outcome: Outcome
    ) -> tuple[EngineSupplier, EngineSupplier | None]:
        main, spare = loadables(outcome, self._host, self._store)
        measured = outcome.verified and outcome.verified.footprint
        size = Amount(measured.cpu, measured.gpu) if measured else Amount()
        size = size if any(size) else self._size_of_files(main)
        supplier = EngineSupplier(version, main, size.plus(Amount(_LEAST_BYTES)), self._around)
        if spare is None:
            return supplier, None
        size = self._size_of_files(spare)
        return supplier, EngineSupplier(version, spare, size, self._around, is_spare=True)

    def _encoder(
        self, version: Version, outcome: Outcome, model: EngineSupplier
    ) -> EncoderSupplier | None:
        if not (outcome.signature and outcome.signature.adapter):
            return None
        tokenizer = partial(tokenizer_of, version, self._store.storage)
        return EncoderSupplier(outcome.signature, model, tokenizer, self.means.limits.pixels)

    def _size_of_files(self, loadable: Loadable) -> Amount:
        """For an engine that was not measured."""
        sizes = {"cpu": 0, "gpu": 0}
        for stage in loadable.stages:
            for digest in stage.blobs:
                with suppress(OSError):
                    size = self._store.storage.blob(digest).stat().st_size
                    sizes[backend(stage.backend).traits.device] += size
        return Amount(**sizes)


def _total(settings: Settings, host: Host) -> Amount:
    """This worker's part."""
    gpu = next((offer.gpu.memory_bytes for offer in host.offers.values() if offer.gpu), 0)
    given = settings.memory.budget_bytes, settings.memory.gpu_budget_bytes
    parts = zip(given, (usable_memory(), gpu), _DEFAULT_SHARES, strict=True)
    return Amount(*((own or int(has * share)) // settings.workers for own, has, share in parts))
