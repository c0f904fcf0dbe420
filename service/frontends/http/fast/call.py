"""The HTTP of one inference request, from its headers to its answer."""

from time import perf_counter
from typing import TYPE_CHECKING

from engines.errors import DeviceLost
from service.errors import NotFound, QueueFull
from service.frontends.http.bodies import too_large
from service.frontends.http.errors import explain, headers_of
from service.frontends.http.fast import responses
from service.frontends.http.fast.body import Body
from service.frontends.http.fast.inference import Inference
from service.protocol.compression import check_encoding, choose_encoding
from service.serving.admission import Admission
from service.serving.runner import Runner

if TYPE_CHECKING:
    from service.frontends.http.fast.connection import Connection


class Call:
    """Callbacks, not a coroutine: a task would cost as much as a small model's run.

    The connection calls `begin`, `receive` for each piece of the body, and `received`. In a
    pipeline, `wait_turn` and `take_turn` replace `begin`. An answer can come at any stage.
    """

    # uvicorn reads these two, and clears `keep_alive` when it shuts down.
    response_started = response_complete = False
    json_length: bytes | None = None
    encoding: bytes | None = None
    accepted: bytes | None = None
    _authorization: bytes | None = None
    _length: int | None = None

    _has_arrived = _needs_rest = False
    _early: list[bytes] | None = None  # What came of the body before its turn.
    _body: Body | None = None  # From the headers' approval until it is whole, or refused.
    _admission: Admission
    _held_bytes = 0  # Of the body so far. The inference then counts the whole.
    _inference: Inference | None = None

    def __init__(
        self,
        connection: "Connection",
        route: str,
        headers: list[tuple[bytes, bytes]],
        awaits_continue: bool,
        keep_alive: bool,
    ) -> None:
        self.frontend, self.keep_alive = connection.frontend, keep_alive
        self.started = perf_counter()
        self._connection, self._route, self._awaits_continue = connection, route, awaits_continue
        self._traffic = self.frontend.unrouted
        for name, value in headers:
            if name == b"content-length":
                self._length = int(value)
            elif name == b"inference-header-content-length":
                self.json_length = value.rstrip()  # Not every uvicorn does.
            elif name == b"authorization":
                self._authorization = value
            elif name == b"accept-encoding":
                self.accepted = choose_encoding(value)
            elif name == b"content-encoding":
                self.encoding = b"%b,%b" % (self.encoding, value) if self.encoding else value

    def begin(self) -> None:
        """Refuse what the headers alone condemn."""
        frontend, size = self.frontend, self._length or 0
        try:
            frontend.keys.check_inference(self._authorization)
            if size > frontend.limits.request_bytes:
                raise too_large("request", frontend.limits.request_bytes)
            if self.encoding:
                self.encoding = check_encoding(self.encoding)
            self._admission = self._find_runner().admission
            self._admission.expect(size)
        except Exception as error:
            return self.fail(error)
        self._body = Body(self._length, self.json_length)
        self._admission.arriving += 1
        if self._awaits_continue and not self._has_arrived:
            self._awaits_continue = False
            self._connection.transport.write(responses.CONTINUE)
        return None

    def wait_turn(self) -> None:
        self._early = []

    def take_turn(self) -> None:
        early, self._early = self._early or [], None
        self.begin()
        for piece in early:
            self.receive(piece)
        if self._has_arrived:
            self.received()

    def receive(self, piece: bytes) -> None:
        if (body := self._body) is not None:
            try:
                body.add(piece)
                if body.size > self.frontend.limits.request_bytes:
                    raise too_large("request", self.frontend.limits.request_bytes)
                if body.size != self._length:
                    self._admission.hold(len(piece), self._held_bytes)
                    self._held_bytes += len(piece)
            except Exception as error:
                self.fail(error)
        elif self._early is not None:
            self._early.append(piece)
            # No key or limit has been applied yet, and the route before may have resumed reading.
            self._connection.flow.pause_reading()

    def received(self) -> None:
        self._has_arrived = True
        if (body := self._body) is None:
            return self.end_if_done()
        self._release()
        try:
            # The runner is found anew, as it may have been replaced since the headers.
            self._inference = inference = Inference(self, self._find_runner(), body)
            return inference.start()
        except Exception as error:
            return self.fail(error)

    def answer(self, parts: responses.Parts) -> None:
        self.response_started = True
        self._release()
        if not self._connection.transport.is_closing():
            self._connection.transport.writelines(parts)
            self.end_if_done()

    def fail(self, error: Exception) -> None:
        if isinstance(error, DeviceLost):
            self.frontend.on_device_lost(error)
        status, message = explain(error, f"/v2/models/{self._route}/infer")
        self._traffic.count_failure(status, perf_counter() - self.started)
        self._needs_rest = isinstance(error, QueueFull)
        if self._awaits_continue and not self._has_arrived:  # The body may come, or may not.
            self.keep_alive, self._has_arrived = False, True
        self.answer([responses.failure(status, message, headers_of(error), self.keep_alive)])

    def abandon(self) -> None:
        """The client has left."""
        if self._body is not None or self._inference:
            self._traffic.abandoned += 1
        self._release()

    def end_if_done(self) -> None:
        """Go on to the next request once this one is read, and its answer is on its way."""
        connection = self._connection
        is_done = self.response_started and self._has_arrived and not connection.flow.write_paused
        if is_done and not self.response_complete:
            self.response_complete = True
            if not self.keep_alive:
                connection.transport.close()
            connection.on_response_complete()
            if self._needs_rest:
                connection.rest(self._admission)

    def _find_runner(self) -> Runner:
        name, versioned, version = self._route.partition("/versions/")
        if versioned and not version:
            raise NotFound("The route names no version.")
        runner = self.frontend.registry.runner(name, version)
        self._traffic = runner.traffic
        return runner

    def _release(self) -> None:
        """An idle connection keeps its last call, so that must keep no tensor and no engine."""
        if self._body is not None:
            self._body = None
            self._admission.arriving -= 1
            self._admission.leave(self._held_bytes, 0)
        if self._inference:
            self._inference.close()
            self._inference = None
