"""Opens the port, hands each call to its kind, and drains."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from engines.errors import DeviceLost
from service.errors import CannotStart
from service.frontends.connections import KEEP_ALIVE_SECONDS
from service.frontends.grpc.call import Call, Frontend
from service.frontends.grpc.control import Control, Refusal
from service.frontends.grpc.core import Core, Rpc
from service.frontends.grpc.health import HEALTH_SERVICE, Check, Watch
from service.frontends.grpc.inference import Inference
from service.frontends.grpc.messages import INFERENCE_SERVICE
from service.frontends.grpc.methods import METHODS, REFUSALS
from service.frontends.grpc.streaming import Stream
from service.frontends.server import Server

_Kind = Callable[[Frontend, Rpc], Call]
_KINDS: dict[str, dict[str, _Kind]] = {
    INFERENCE_SERVICE: {
        "ModelInfer": Inference,
        "ModelStreamInfer": Stream,
        **{name: partial(Control, name) for name in METHODS},
        **{name: partial(Refusal, reason) for name, reason in REFUSALS.items()},
    },
    HEALTH_SERVICE: {"Check": Check, "Watch": Watch},
}
_ROUTES = {
    f"/{service}/{name}".encode(): kind
    for service, kinds in _KINDS.items()
    for name, kind in kinds.items()
}
_UNKNOWN = partial(Refusal, None)
_LARGEST_MESSAGE = 2**31 - 1  # protobuf's own limit.
_MOST_CALLS = 1 << 16
_LAST_ANSWERS_SECONDS, _LOOK_SECONDS = 2, 0.02


class GrpcServer:
    def __init__(
        self, server: Server, most_connections: int, on_device_lost: Callable[[DeviceLost], None]
    ) -> None:
        self._frontend, limits = Frontend(server, on_device_lost), server.settings.limits
        options = {
            "grpc.so_reuseport": int(server.settings.workers > 1),
            "grpc.max_receive_message_length": min(limits.request_bytes, _LARGEST_MESSAGE),
            "grpc.max_allowed_incoming_connections": most_connections,
            "grpc.max_connection_idle_ms": KEEP_ALIVE_SECONDS * 1000,
            # A burst is for the queues to refuse, which say why and count it.
            "grpc.max_concurrent_streams": _MOST_CALLS,
            "grpc.server.max_pending_requests": _MOST_CALLS,
            "grpc.server.max_pending_requests_hard_limit": _MOST_CALLS,
            # Clients may ping as often as their proxies need.
            "grpc.keepalive_permit_without_calls": 1,
            "grpc.http2.max_ping_strikes": 0,
            "grpc.enable_channelz": 0,
        }
        self._core = Core(options, self._begin)
        self._gone: asyncio.Event | None = None

    def bind(self, address: str) -> None:
        """From now on connections wait for `start`. Raises CannotStart."""
        if not self._core.bind(address):
            raise CannotStart(f"Cannot listen on {address} for gRPC.")

    def start(self) -> None:
        self._core.start()

    async def drain(self) -> None:
        """Take no more calls, and return once those under way have ended."""
        self._frontend.is_draining, self._gone = True, self._core.stop_accepting()
        for call in list(self._frontend.calls):
            call.drain()
        while self._frontend.calls:
            await asyncio.sleep(_LOOK_SECONDS)

    async def close(self) -> None:
        """After the drain. Clients get a moment to take their last answers."""
        assert self._gone
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._gone.wait(), _LAST_ANSWERS_SECONDS)
        self._core.cut_off()

    def _begin(self, rpc: Rpc) -> None:
        call = _ROUTES.get(rpc.method, _UNKNOWN)(self._frontend, rpc)
        call.begin()
        if self._frontend.is_draining:
            call.drain()
