"""Opens a version's engine whenever it is to come into memory, here or in a process of its own."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from threading import get_ident

from engines.backends import backend
from engines.backends.base import Engine, Interruptible
from engines.backends.isolated import PROCESS_BYTES, IsolatedEngine
from engines.backends.loading import Loadable, open_engine, open_stage
from engines.backends.staged import joint_traits
from engines.datatypes import Array
from engines.errors import DeviceLost, MachineFault, ModelRefused, ProcessEnded, StalePlan
from engines.memory import give_back_memory
from engines.resources import file_stamps
from engines.text import quote
from service import logs
from service.errors import Unavailable
from service.lifecycle.crash_log import CrashLog, in_request
from service.lifecycle.directory import Directory
from service.lifecycle.version import Version
from service.lifecycle.warming import warm_up
from service.serving.budget import Amount
from service.store.storage import Storage

_EXIT_STUCK = 70
_DEVICE_LOST = "a CUDA error that ruined the process"


@dataclass(frozen=True)
class Surroundings:
    """What the suppliers of one process share."""

    models: Directory
    storage: Storage
    crashes: CrashLog
    loads: asyncio.Semaphore
    most_output: int
    budget_bytes: int
    on_stale: Callable[[Version], None]  # Its files must be made again.


class EngineSupplier:
    """`size` is what the engine keeps in memory, without any process of its own."""

    def __init__(
        self,
        version: Version,
        loadable: Loadable,
        size: Amount,
        around: Surroundings,
        *,
        is_spare: bool = False,
    ) -> None:
        each = [backend(stage.backend).traits for stage in loadable.stages]
        self.traits, self._is_spare = joint_traits(each), is_spare
        self._version, self._loadable, self._size, self._around = version, loadable, size, around
        self._where = {"model": version.name, "version": version.number}
        # A GPU's memory has limits of its own, and a second process would need a share of it.
        is_bounded = loadable.signature.needs.is_bounded
        self._apart = [i for i, t in enumerate(each) if t.device == "cpu" and not is_bounded]
        self._was_stuck = False
        self._intact: object = None  # The files' stamps, when they were last hashed.

    @property
    def size(self) -> Amount:
        processes = 1 if self._is_suspect else len(self._apart)
        return self._size.plus(Amount(processes * PROCESS_BYTES))

    @property
    def is_live(self) -> bool:
        live = self._around.models.default_version(self._version.name)
        return live == self._version.number and not self._is_spare

    @property
    def is_capped(self) -> bool:
        return self.traits.device == "cpu" if self._is_suspect else bool(self._apart)

    def trust_files(self) -> None:
        """They have just been written or hashed."""
        self._intact = self._stamps()

    def check_files(self) -> None:
        """Bring the files to this machine, and hash them unless they are as they were."""
        if self._intact is None or self._intact != self._stamps():
            blobs = [digest for stage in self._loadable.stages for digest in stage.blobs]
            if not all(map(self._around.storage.is_intact, blobs)):
                raise StalePlan("The model's files in the store are damaged, and are made again.")
            self.trust_files()

    async def open(self) -> Engine:
        if self._version.endpoint is None or not self._version.is_settled:
            return await self._open()
        try:
            return await self._open()
        except (ModelRefused, MachineFault) as error:
            if isinstance(error, DeviceLost):
                raise
            if isinstance(error, StalePlan):
                self._around.on_stale(self._version)
            logs.event("load failed", logging.WARNING, **self._where, error=str(error))
            # The caller is not at fault, and the next one tries again.
            subject = f"Version {self._version.number} of {quote(self._version.name)}"
            raise Unavailable(f"{subject} could not be loaded. {error}") from None

    async def _open(self) -> Engine:
        """A load cannot be interrupted, so one that is cancelled is closed when it has finished."""
        async with self._around.loads:
            loading = asyncio.ensure_future(asyncio.to_thread(self._open_now))
            try:
                return await asyncio.shield(loading)
            except asyncio.CancelledError:
                await asyncio.wait([loading])
                if not loading.exception():
                    await asyncio.to_thread(loading.result().close)
                raise

    def give_up_on_run(self, *, is_overdue: bool) -> bool:
        """A CPU's run ends with its node. Only the end of the process frees a GPU of one."""
        if self.traits.device == "cpu":
            logs.event("run left behind", logging.WARNING, **self._where)
            self._was_stuck = True
            return True
        if is_overdue:
            cause = "a run that passed --run-timeout and did not stop"
            self._around.crashes.accuse(in_request(self._version.label), cause)
            logs.event("run stuck", logging.CRITICAL, **self._where)
            os._exit(_EXIT_STUCK)  # A clean exit would wait for the run.
        return False

    @property
    def _is_suspect(self) -> bool:
        """Whether a request has hurt a server through it, so that all of it now runs apart."""
        if self._size.cpu + 2 * PROCESS_BYTES > self._around.budget_bytes:
            return False  # With a process to pay for, it would have no room to answer anyone.
        return self._was_stuck or any(crash.by_request for crash in self._version.crashes)

    def _stamps(self) -> list[tuple[int, int, int]] | None:
        storage, stages = self._around.storage, self._loadable.stages
        return file_stamps(storage.blob(digest) for stage in stages for digest in stage.blobs)

    def _open_now(self) -> Engine:
        self.check_files()
        version, loadable, crashes = self._version, self._loadable, self._around.crashes
        # Made-up inputs must not be the first that a model meets, nor what quarantines it.
        is_proven = version.stored.source.options.get("verify") != "off" and not version.crashes
        is_awaited = version.endpoint is not None  # Then a request is about to warm it up.
        slot = crashes.enter(get_ident(), version.label)
        try:
            if self._is_suspect:
                engine: Engine = IsolatedEngine(loadable, None, self._around.most_output)
            else:
                engine = open_engine(loadable, self._open_stage)
            if is_proven and not is_awaited and not self._apart:
                warm_up(engine, loadable.signature)
        except DeviceLost:
            crashes.accuse(version.label, _DEVICE_LOST)
            raise
        finally:
            crashes.leave(slot)
        give_back_memory()  # Loading takes far more than a model keeps.
        return _Noted(engine, crashes, in_request(version.label), self._where)

    def _open_stage(self, loadable: Loadable, index: int) -> Engine:
        if index in self._apart:
            return IsolatedEngine(loadable, index, self._around.most_output)
        host = loadable.host.model_copy(update={"spares_threads": True})
        return open_stage(loadable.model_copy(update={"host": host}), index)


class _Noted:
    """An engine whose runs are in the crash log while they last."""

    def __init__(
        self, engine: Engine, crashes: CrashLog, label: bytes, where: Mapping[str, object]
    ) -> None:
        self.traits, self.concurrency, self.close = engine.traits, engine.concurrency, engine.close
        self._engine, self._crashes, self._label, self._where = engine, crashes, label, where

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        slot = self._crashes.enter(get_ident(), self._label)
        try:
            return self._engine.run(inputs, outputs)
        except DeviceLost:
            self._crashes.accuse(self._label, _DEVICE_LOST)
            raise
        except ProcessEnded as error:
            logs.event("model process ended", logging.WARNING, **self._where, error=str(error))
            raise
        finally:
            self._crashes.leave(slot)

    def interrupt(self, thread: int) -> None:
        if isinstance(self._engine, Interruptible):
            self._engine.interrupt(thread)
