"""Starts the server, keeps it in step with its store, and stops it."""

import asyncio
import gc
import ipaddress
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import uvicorn
from fastapi import FastAPI
from prometheus_client import CollectorRegistry, ProcessCollector

from engines.errors import DeviceLost
from engines.host import Host
from service import example, logs
from service.api.app import create_app
from service.api.context import Server
from service.api.fast_path import FastPath
from service.errors import CannotStart
from service.metrics.builds import BuildMetrics
from service.metrics.collectors import GpuCollector, ModelCollector
from service.metrics.traffic import Traffic
from service.models.jobs import Jobs
from service.models.registry import Registry
from service.models.store.store import open_store
from service.settings import Settings

_SYNC_SECONDS, _DRAIN_SECONDS, _KEEP_ALIVE_SECONDS = 2, 20, 75
_EXIT_DEVICE_LOST = 70


def serve(settings: Settings) -> None:
    """Run until a signal. Raises CannotStart."""
    logs.configure(settings.log_level)
    host = settings.machine.find_host()
    with _listen(settings) as listener:
        process = _Process(settings, host, _url(listener))
        config = uvicorn.Config(
            process.app,
            loop="uvloop",
            http="httptools",
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        with suppress(KeyboardInterrupt):
            _Uvicorn(config, process.registry).run([listener])


class _Uvicorn(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, registry: Registry) -> None:
        super().__init__(config)
        self._registry = registry

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._registry.stop_building()  # Or the drain would wait for uploads that wait for builds.
        await super().shutdown(sockets)


class _Process:
    def __init__(self, settings: Settings, host: Host, url: str) -> None:
        self._url, self._store = url, open_store(settings.store, settings.cache)
        metrics, unrouted = CollectorRegistry(), Traffic()
        jobs = Jobs(self._store, host, settings, BuildMetrics(metrics))
        self.registry = registry = Registry(self._store, jobs, self._end_for_good)
        ProcessCollector(registry=metrics)
        metrics.register(ModelCollector(registry, unrouted))
        if host.machine.gpus:
            metrics.register(GpuCollector())
        self._server = Server(settings, host, registry, metrics)
        routed = create_app(self._server, self._lifespan)
        self.app = FastPath(
            routed, registry, unrouted, settings.limits.request_bytes, self._end_for_good
        )

    @asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        settings, registry = self._server.settings, self._server.registry
        await registry.sync()
        gc.freeze()  # Spares each full collection the walk over every imported module.
        logs.event("listening", url=self._url, store=settings.store)
        print(f"tensorgate is listening on {self._url}\n{_describe(self._server.host)}", flush=True)
        chores = [
            asyncio.create_task(self._become_ready()),
            asyncio.create_task(_repeat("sync", _SYNC_SECONDS, registry.sync)),
            asyncio.create_task(_repeat("collection", settings.collect_after / 2, self._collect)),
        ]
        yield
        for chore in chores:
            chore.cancel()
        await asyncio.wait(chores)
        await registry.close()
        self._store.folder.close()
        logs.event("stopped")

    async def _become_ready(self) -> None:
        server = self._server
        try:
            if server.settings.example:
                await example.add(server.registry)
        except Exception as error:
            logs.bug("example failed", error)
        await server.registry.tried_defaults()
        server.started = True
        logs.event("ready", models=len(server.registry.names()))
        if server.settings.example and server.registry.default_version(example.NAME):
            print(example.instructions(self._url), flush=True)

    async def _collect(self) -> None:
        await asyncio.to_thread(self._store.collect, self._server.settings.collect_after)

    def _end_for_good(self, error: DeviceLost) -> None:
        """Fail liveness, let the pending answers out, and exit with no clean-up: it could hang."""
        if not self._server.fatal_error:
            self._server.fatal_error = str(error)
            logs.event("device lost", logging.CRITICAL, error=str(error))
            asyncio.get_running_loop().call_later(1, os._exit, _EXIT_DEVICE_LOST)


async def _repeat(name: str, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except Exception as error:
            logs.bug(f"{name} failed", error)
        await asyncio.sleep(seconds)


def _describe(host: Host) -> str:
    if host.runs_plans:
        return f"Models run with {host.machine.release.title} on {host.machine.device}."
    plans = f", and {host.machine.release.title} builds their plans" if host.builds_plans else ""
    advice = f" {host.machine.advice}" if host.choice == "auto" else ""
    return f"Models run with ONNX Runtime on the CPU{plans}.{advice}"


def _listen(settings: Settings) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(
            settings.host, settings.port, type=socket.SOCK_STREAM
        )[0]
        if not ipaddress.ip_address(address[0]).is_loopback and not settings.allow_anonymous:
            raise CannotStart(
                f"Anyone who can reach {settings.host} could upload and delete models. Put a proxy "
                f"that authenticates in front of the server, and pass --allow-anonymous."
            )
        return socket.create_server(address[:2], family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise CannotStart(f"Cannot listen on {settings.host}:{settings.port}: {cause}.") from None


def _url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
