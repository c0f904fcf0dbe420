"""gRPC's standard health check. It needs no key."""

import asyncio

from grpc import StatusCode

from engines.text import quote
from service.errors import NotFound, TooLarge
from service.frontends.grpc.call import Call, stopping
from service.frontends.grpc.messages import INFERENCE_SERVICE, health, parse
from service.limits import MIB

HEALTH_SERVICE = "grpc.health.v1.Health"
_SERVICES = "", INFERENCE_SERVICE
_LOOK_SECONDS = 0.5


class Check(Call):
    def check_key(self, authorization: bytes | None) -> None:
        pass

    def receive(self, message: bytes) -> None:
        if (service := _service_of(message)) not in _SERVICES:
            raise NotFound(f"Unknown service {quote(service)}; there is {INFERENCE_SERVICE}.")
        self.write(self._response(is_known=True), StatusCode.OK)

    def _response(self, *, is_known: bool) -> bytes:
        is_serving = self.frontend.server.is_ready and not self.frontend.is_draining
        status = ("SERVING" if is_serving else "NOT_SERVING") if is_known else "SERVICE_UNKNOWN"
        return bytes(health.HealthCheckResponse(status=status).SerializeToString())


class Watch(Check):
    """Sends the status at once, and again when it changes."""

    _is_known = True
    _sent = b""
    _timer: asyncio.TimerHandle | None = None

    def receive(self, message: bytes) -> None:
        self._is_known = _service_of(message) in _SERVICES
        self._look()

    def after_write(self) -> None:
        self._look()

    def drain(self) -> None:
        self._look()

    def abandon(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _look(self) -> None:
        self.abandon()
        if self.is_writing:
            return
        if (response := self._response(is_known=self._is_known)) != self._sent:
            self._sent = response
            self.write(response)
        elif self.frontend.is_draining:
            self.refuse(stopping())
        else:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._look)


def _service_of(message: bytes) -> str:
    if len(message) > MIB:
        raise TooLarge("A health check may take at most 1 MiB.")
    return str(parse(health.HealthCheckRequest, message).service)
