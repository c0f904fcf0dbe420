"""ModelInfer, and the way of any inference request to its endpoint."""

from time import perf_counter
from typing import Any

from grpc import StatusCode

from service.errors import QueueFull
from service.frontends.grpc.call import Call, Frontend
from service.frontends.grpc.codec import GrpcCodec
from service.frontends.grpc.requests import Envelope
from service.protocol.responses import Parts
from service.serving.ticket import Ticket


class Asking:
    """One request, until it has its answer or its refusal."""

    ticket: Ticket | None = None
    request_id = ""

    def answer(self, encoded: Any) -> None:
        raise NotImplementedError

    def refuse(self, error: Exception) -> None:
        raise NotImplementedError

    def expect(self, model: str, codec: GrpcCodec) -> None:
        """The request is under way."""

    def ask(self, frontend: Frontend, message: bytes, started: float) -> None:
        server, envelope = frontend.server, None
        try:
            envelope = Envelope(message)
            self.request_id = envelope.id
            endpoint = server.models.endpoint(envelope.model, envelope.version)
        except Exception as error:
            known = server.models.traffic(envelope.model, envelope.version) if envelope else None
            (known or server.metrics.unrouted).count_failure(error, perf_counter() - started)
            return self.refuse(error)
        try:
            self.ticket = endpoint.admit(len(message), self, started)
        except QueueFull as error:
            return self.refuse(error)
        self.ticket.start(len(message), codec := GrpcCodec(endpoint, envelope))
        return self.expect(endpoint.name, codec) if self.ticket else None

    def abandon(self) -> None:
        if ticket := self.ticket:
            self.ticket = None
            ticket.abandon()


class Inference(Asking, Call):
    _has_arrived = False

    def receive(self, message: bytes) -> None:
        self._has_arrived = True
        self.ask(self.frontend, message, self.started)

    def answer(self, encoded: Parts) -> None:
        self.ticket = None
        self.write(b"".join(encoded), StatusCode.OK)

    def refuse(self, error: Exception) -> None:
        self.ticket = None
        if not self._has_arrived:  # So its model is not known.
            self.frontend.server.metrics.unrouted.count_failure(
                error, perf_counter() - self.started
            )
        Call.refuse(self, error)
