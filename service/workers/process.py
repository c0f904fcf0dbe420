"""One serving process: it starts, keeps in step with its store, and stops."""

import asyncio
import gc
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import psutil
import uvicorn
from fastapi import FastAPI

from engines.backends.host import Host
from engines.errors import NO_SPACE, DeviceLost
from engines.resources import usable_cores
from service import example, logs
from service.errors import CannotStart, StoreDown, Unavailable
from service.frontends.connections import make_room_for_connections
from service.frontends.grpc import missing_for_grpc
from service.frontends.http.app import create_app
from service.frontends.http.serving import uvicorn_config
from service.frontends.server import Server
from service.frontends.upload_limit import UploadLimit
from service.lifecycle.gauges import read_levels, read_traffic
from service.lifecycle.parts import Lifecycle
from service.listening import url_of
from service.metrics.builds import BuildMetrics
from service.metrics.collection import Metrics
from service.metrics.totals import Snapshot
from service.settings import Settings
from service.store.catalog import DamagedRecord
from service.store.store import open_store
from service.triton.mounts import Repository
from service.workers.team import EXIT_DEVICE_LOST, LAST_ANSWERS_SECONDS, Alone

if TYPE_CHECKING:
    from service.frontends.grpc.serving import GrpcServer

_SYNC_SECONDS = 2
_FIRST_SYNC_SECONDS = 2  # A slower store is not waited for: health checks need an answer.
# At Python's 700, a few hundred requests in flight would be walked over and over.
_NEW_OBJECTS_PER_COLLECTION = 10_000
_THREADS = 64  # Calls that hang on a bucket would use up asyncio's few.


def run(settings: Settings, listener: socket.socket, grpc_address: str | None, team: Alone) -> None:
    """Serve until a signal. Raises CannotStart."""
    process = _Process(settings, url_of(listener), grpc_address, team)
    with suppress(KeyboardInterrupt):
        _Uvicorn(process).run([listener])
    if process.lifecycle.residents.runner.flights:
        os._exit(0)  # A second Ctrl-C has skipped the shutdown, and an exit would wait for runs.


class _Uvicorn(uvicorn.Server):
    def __init__(self, process: "_Process") -> None:
        super().__init__(process.config)
        self._lifecycle, self._grpc = process.lifecycle, process.grpc

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Or the drain would wait for uploads that wait for builds.
        self._lifecycle.loader.stop_building()
        if self._grpc:  # uvicorn waits for its tasks as it does for its connections.
            self.server_state.tasks.add(drain := asyncio.create_task(self._grpc.drain()))
            drain.add_done_callback(self.server_state.tasks.discard)
        await super().shutdown(sockets)


class _Process:
    def __init__(self, settings: Settings, url: str, grpc_address: str | None, team: Alone) -> None:
        self._settings, self._url, self._team = settings, url, team
        self._grpc_address, grpc_class = grpc_address, _import_grpc() if grpc_address else None
        host, builds = _find_host(settings), BuildMetrics()
        self._store = open_store(settings.store, settings.cache)
        self.lifecycle = Lifecycle(self._store, host, settings, builds, self)
        self._metrics = Metrics(builds, team.gather)
        self._repository = Repository(self.lifecycle, settings)
        uploads = UploadLimit(settings.max_uploads)
        self._server = Server(
            settings, host, self.lifecycle, uploads, self._repository, self._metrics
        )
        app = create_app(self._server, self._lifespan)
        connections = make_room_for_connections() // (2 if grpc_class else 1)
        self.config = uvicorn_config(app, self._server, connections, self.lose_device)
        self.grpc = grpc_class(self._server, connections, self.lose_device) if grpc_class else None
        if not team.replaces:
            self._bind_grpc()
        self._mounted = asyncio.Event()

    def snapshot(self) -> Snapshot:
        budget = self.lifecycle.residents.budget
        levels = read_levels(self.lifecycle.models, self._server.host, budget)
        return self._metrics.snapshot(read_traffic(self.lifecycle.models), levels)

    async def catch_up(self, name: str, numbers: list[int]) -> None:
        await self._mounted.wait()
        await self.lifecycle.reconciler.catch_up(name, numbers)

    async def tell_workers(self, name: str, numbers: list[int]) -> None:
        await self._team.spread(name, numbers)

    async def reread(self, name: str) -> None:
        await self._repository.reread(name)

    def end_for_good(self, error: str) -> None:
        """Fail liveness, let the pending answers out, and exit with no clean-up: it could hang."""
        if not self._server.fatal_error:
            self._server.fatal_error = error
            asyncio.get_running_loop().call_later(LAST_ANSWERS_SECONDS, os._exit, EXIT_DEVICE_LOST)

    def lose_device(self, error: DeviceLost) -> None:
        if not self._server.fatal_error:
            logs.event("device lost", logging.CRITICAL, error=str(error))
            self._team.report_lost_device(str(error))
            self.end_for_good(str(error))

    def _bind_grpc(self) -> None:
        if self.grpc and self._grpc_address:
            self.grpc.bind(self._grpc_address)

    def _announce(self) -> None:
        grpc = {"grpc": self._grpc_address} if self._grpc_address else {}
        logs.event("listening", url=self._url, **grpc, store=self._settings.store)
        lines = [f"tensorgate is listening on {self._url}", _describe(self._server.host)]
        if grpc:
            lines.insert(1, f"gRPC is on {self._grpc_address}")
        self._team.announce("\n".join(lines))

    @asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        await self._team.join(self)
        first_sync = asyncio.create_task(_attempt("sync", self._sync))
        await asyncio.wait([first_sync], timeout=_FIRST_SYNC_SECONDS)
        gc.freeze()  # Spares each full collection the walk over every imported module.
        gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
        gc.enable()
        self._announce()
        ready = asyncio.create_task(self._become_ready())
        chores = [
            first_sync,
            ready,
            asyncio.create_task(self._keep_in_step(first_sync)),
            asyncio.create_task(self._keep_collecting(ready)),
            asyncio.create_task(self._keep_checking_files(ready)),
            asyncio.create_task(self.lifecycle.residents.budget.keep_tidy()),
        ]
        if self._team.replaces:
            await ready
            self._bind_grpc()
        if self.grpc:
            self.grpc.start()
        yield
        for chore in chores:
            chore.cancel()
        await asyncio.wait(chores)
        await self.lifecycle.close()
        if self.grpc:
            await self.grpc.close()
        self._store.storage.close()
        logs.event("stopped")
        if self.lifecycle.residents.runner.flights:
            os._exit(0)  # A clean exit would wait for the runs that did not stop.

    async def _become_ready(self) -> None:
        shows_example = self._settings.example and self._team.leads and not self._team.replaces
        await _attempt("mounting", self._repository.mount_all)
        self._mounted.set()
        if shows_example:
            await _attempt("example", lambda: example.add(self.lifecycle))
        await self.lifecycle.tried_defaults()
        await self._team.all_ready()
        self._server.started = True
        logs.event("ready", models=len(self.lifecycle.models.names()))
        if shows_example and self.lifecycle.models.default_version(example.NAME):
            print(example.instructions(self._url), flush=True)

    async def _sync(self) -> None:
        try:
            await self.lifecycle.stored.read()
        except Exception:
            self._metrics.store_reachable = False
            raise
        self._metrics.store_reachable = True

    async def _keep_in_step(self, first_sync: Awaitable[None]) -> None:
        await first_sync
        while True:
            await asyncio.sleep(_SYNC_SECONDS)
            await _attempt("sync", self._sync)

    async def _keep_checking_files(self, ready: Awaitable[None]) -> None:
        await ready
        await self.lifecycle.residents.keep_checking_files()

    async def _keep_collecting(self, ready: Awaitable[None]) -> None:
        await ready  # By then the repository's models have pinned what was built for them.
        grace, maker = self._settings.collect_after, self.lifecycle.builder.maker
        collect = partial(self._store.collect, grace, maker)
        while self._team.leads:
            await _attempt("collection", partial(asyncio.to_thread, collect))
            await _attempt("collection", partial(self._repository.collect_overrides, grace))
            await asyncio.sleep(grace / 2)


async def _attempt(name: str, chore: Callable[[], Awaitable[None]]) -> None:
    try:
        await chore()
    except StoreDown:
        pass  # The store logs the start and the end of an outage.
    except Exception as error:
        if isinstance(error, OSError) and error.errno in NO_SPACE:
            logs.event(f"{name} failed", logging.WARNING, error=error.strerror)
        elif isinstance(error, DamagedRecord | Unavailable):
            logs.event(f"{name} failed", logging.WARNING, error=str(error))
        else:
            logs.bug(f"{name} failed", error)


def _import_grpc() -> type["GrpcServer"]:
    """Only on demand: it is an extra, and slows the start."""
    if missing := missing_for_grpc():
        raise CannotStart(f'--grpc-port needs {missing}; install it by pip install ".[grpc]".')
    from service.frontends.grpc.serving import GrpcServer

    return GrpcServer


def _find_host(settings: Settings) -> Host:
    host = settings.machine.find_host()
    if settings.workers == 1:
        return host
    cores = min(usable_cores(), psutil.cpu_count(logical=False) or usable_cores())
    return host.model_copy(update={"threads": max(1, cores // settings.workers)})


def _describe(host: Host) -> str:
    first, *_ = (offer.title for offer in host.offers.values() if offer.title)
    builds_only = host.builds_plans and not host.runs_plans
    plans = f", and {host.machine.release.title} builds their plans" if builds_only else ""
    advice = f" {host.advice}" if host.wants_plans and host.advice else ""
    return f"Models run with {first}{plans}.{advice}"
