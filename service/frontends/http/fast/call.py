"""The HTTP of one inference request, from its headers to its answer."""

import asyncio
from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from uvicorn.protocols.http.flow_control import FlowControl

from engines.errors import DeviceLost
from service.errors import NotFound, QueueFull
from service.frontends.http.bodies import too_large
from service.frontends.http.compression import check_encoding, choose_encoding
from service.frontends.http.errors import explain, headers_of
from service.frontends.http.fast import responses
from service.frontends.http.fast.body import Body
from service.frontends.http.fast.codec import HttpCodec
from service.frontends.http.fast.frontend import Frontend
from service.protocol.responses import Parts
from service.serving.endpoint import Endpoint
from service.serving.ticket import Ticket


class Wire(Protocol):
    """What a call needs of its connection."""

    frontend: Frontend
    transport: asyncio.Transport
    flow: FlowControl
    # Of the request that it has read last.
    url: bytes
    headers: list[tuple[bytes, bytes]]

    def on_response_complete(self) -> None: ...

    def rest(self, is_queue_long: Callable[[], bool]) -> None: ...


class Call:
    """It works by callbacks, because an asyncio task would cost as much as a small model's run.

    The connection calls `begin`, `receive` for each piece of the body, and `received`. In a
    pipeline, `wait_turn` and `take_turn` replace `begin`. An answer can come at any stage.
    """

    # uvicorn reads these two, and clears `keep_alive` when it shuts down.
    response_started = response_complete = False
    _length: int | None = None
    _json_length: bytes | None = None
    _encoding: bytes | None = None
    _accepted: bytes | None = None
    _authorization: bytes | None = None
    _host: bytes | None = None

    _has_arrived = False
    _unsent = 0  # The bytes of its answer, while the client has not taken them.
    _early: list[bytes] | None = None  # What came of the body before the call's turn.
    _head: tuple[bytes, list[tuple[bytes, bytes]]] | None = None  # Kept while it waits for that.
    _ticket: Ticket | None = None  # From the approval of the headers until the answer.
    _arriving: tuple[Endpoint, Body] | None = None  # From then until the body is whole.
    _is_queue_long: Callable[[], bool] | None = None  # Set if a full queue has refused the call.

    def __init__(
        self,
        wire: Wire,
        route: str,
        headers: list[tuple[bytes, bytes]],
        awaits_continue: bool,
        keep_alive: bool,
    ) -> None:
        self._frontend, self.keep_alive, self._started = wire.frontend, keep_alive, perf_counter()
        self._wire, self._route, self._awaits_continue = wire, route, awaits_continue
        for name, value in headers:
            if name == b"content-length":
                self._length = int(value)
            elif name == b"host":
                self._host = value
            elif name == b"inference-header-content-length":
                self._json_length = value.rstrip()  # Older releases of uvicorn do not strip it.
            elif name == b"authorization":
                self._authorization = value
            elif name == b"accept-encoding":
                self._accepted = choose_encoding(value)
            elif name == b"content-encoding":
                self._encoding = b"%b,%b" % (self._encoding, value) if self._encoding else value

    def begin(self) -> None:
        """Get a ticket, unless the headers alone are reason to refuse the request."""
        frontend, size = self._frontend, self._length or 0
        try:
            if self._host is not None:
                frontend.hosts.check(self._host)
            frontend.keys.check_inference(self._authorization)
            if size > frontend.limits.request_bytes:
                raise too_large("request", frontend.limits.request_bytes)
            if self._encoding:
                self._encoding = check_encoding(self._encoding)
            endpoint = self._find_endpoint()
        except Exception as error:
            traffic = frontend.find_traffic(*self._route.partition("/versions/")[::2])
            traffic.count_failure(error, perf_counter() - self._started)
            return self.refuse(error)
        try:
            self._ticket = endpoint.admit(size, self, self._started)
        except QueueFull as error:
            return self.refuse(error)
        self._arriving = endpoint, Body(self._length, self._json_length)
        if self._awaits_continue and not self._has_arrived:
            self._awaits_continue = False
            self._wire.transport.write(responses.CONTINUE)
        return None

    def wait_turn(self) -> None:
        self._early, self._head = [], (self._wire.url, self._wire.headers)

    def take_turn(self) -> None:
        early, self._early = self._early or [], None
        self.begin()
        for piece in early:
            self.receive(piece)
        if self._has_arrived:
            self.received()

    def receive(self, piece: bytes) -> None:
        if self._arriving and (ticket := self._ticket):
            body, most_bytes = self._arriving[1], self._frontend.limits.request_bytes
            try:
                body.add(piece)
                if body.size > most_bytes:
                    raise too_large("request", most_bytes)
                if body.size != self._length:
                    ticket.hold(len(piece))
            except Exception as error:
                ticket.fail(error)
        elif self._early is not None:
            self._early.append(piece)
            # No key or limit has been applied yet, and the route before may have resumed reading.
            self._wire.flow.pause_reading()

    def received(self) -> None:
        self._has_arrived = True
        if not (self._arriving and (ticket := self._ticket)):
            return self.end_if_done()
        (admitted_by, body), self._arriving = self._arriving, None
        try:
            endpoint = self._find_endpoint()
        except Exception as error:
            return ticket.fail(error)
        if endpoint is not admitted_by:  # Another version has taken over since the headers.
            ticket.release()
            try:
                ticket = self._ticket = endpoint.admit(body.size, self, self._started)
            except QueueFull as error:
                return self.refuse(error)
        codec = HttpCodec(endpoint, body, self._encoding, self._accepted)
        if endpoint.contract.takes_strings and self._json_length is None:
            url, headers = self._head or (self._wire.url, self._wire.headers)
            codec.media = dict(headers).get(b"content-type", b""), url
        return ticket.start(body.size, codec)

    def answer(self, encoded: responses.Encoded) -> None:
        self._send(parts := responses.success(encoded, self.keep_alive))
        if not self.response_complete and not self._wire.transport.is_closing():
            self._unsent = sum(map(len, parts))
            self._frontend.budget.hold_answer(self._unsent)

    def refuse(self, error: Exception) -> None:
        if isinstance(error, DeviceLost):
            self._frontend.on_device_lost(error)
        elif isinstance(error, QueueFull):
            self._is_queue_long = error.is_still_long
        status, message = explain(error, f"/v2/models/{self._route}/infer")
        if self._awaits_continue and not self._has_arrived:  # The body may come, or may not.
            self.keep_alive, self._has_arrived = False, True
        self._send([responses.failure(status, message, headers_of(error), self.keep_alive)])

    def abandon(self) -> None:
        """The client has left."""
        if self._ticket:
            self._ticket.abandon()
        self._ticket = self._arriving = None
        self._forget_answer()

    def end_if_done(self) -> None:
        """Go on to the next request once this one is read, and its answer is on its way."""
        wire = self._wire
        is_done = self.response_started and self._has_arrived and not wire.flow.write_paused
        if is_done and not self.response_complete:
            self.response_complete = True
            if self._unsent:
                self._forget_answer()
            if not self.keep_alive:
                wire.transport.close()
            wire.on_response_complete()
            if self._is_queue_long:
                wire.rest(self._is_queue_long)

    def _forget_answer(self) -> None:
        self._frontend.budget.drop_answer(self._unsent)
        self._unsent = 0

    def _find_endpoint(self) -> Endpoint:
        name, versioned, version = self._route.partition("/versions/")
        if versioned and not version:
            raise NotFound("The route names no version.")
        return self._frontend.find_endpoint(name, version)

    def _send(self, parts: Parts) -> None:
        # An idle connection keeps its last call, which must therefore keep no tensor or engine.
        self.response_started, self._ticket, self._arriving = True, None, None
        if not (transport := self._wire.transport).is_closing():
            transport.writelines(parts)
            self.end_if_done()
