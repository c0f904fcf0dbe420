"""One inference request, from its headers to its answer."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from engines.datatypes import Array
from engines.errors import DeviceLost
from service.api.bodies import too_large
from service.api.errors import explain, headers_of
from service.api.fast import responses
from service.api.fast.body import Body
from service.api.gate import Keys
from service.errors import NotFound, QueueFull
from service.limits import RequestLimits
from service.metrics.traffic import Traffic
from service.models.registry import Registry
from service.protocol.compression import check_encoding, choose_encoding, compress, inflate
from service.protocol.inference import Request, decode_request, encode_response
from service.scheduling.job import Job
from service.scheduling.runner import Runner

if TYPE_CHECKING:
    from service.api.fast.connection import Connection

# From about a millisecond of work on, a codec runs on a thread. There it also waits its turn where
# it can still be dropped, should the client leave.
_HEAVY_BYTES, _HEAVY_ELEMENTS = 256 << 10, 32 << 10
_LEAST_TO_COMPRESS = 1024
# A client that retries at once would otherwise take the time that the queue needs to drain.
_REST_SECONDS = 0.5


@dataclass
class Frontend:
    """What all calls share."""

    registry: Registry
    keys: Keys
    limits: RequestLimits
    unrouted: Traffic
    on_device_lost: Callable[[DeviceLost], None]
    codecs: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(2, "codec"))


class Call:
    """Callbacks, not a coroutine: a task would cost as much as a small model's run."""

    response_started = response_complete = False
    _has_begun = _has_arrived = _is_gone = _needs_rest = False
    _json_length: bytes | None = None
    _encoding: bytes | None = None
    _accepted: bytes | None = None
    _authorization: bytes | None = None
    _length: int | None = None
    _runner: Runner | None = None
    _traffic: Traffic | None = None
    _held_bytes = _held_requests = 0
    _job: Job | None = None
    _coding: asyncio.Future[Any] | None = None

    def __init__(
        self,
        connection: "Connection",
        route: str,
        headers: list[tuple[bytes, bytes]],
        awaits_continue: bool,
        keep_alive: bool,
    ) -> None:
        self.keep_alive = keep_alive
        self._connection, self._frontend, self._route = connection, connection.frontend, route
        self._awaits_continue, self._started = awaits_continue, perf_counter()
        for name, value in headers:
            if name == b"content-length":
                self._length = int(value)
            elif name == b"inference-header-content-length":
                self._json_length = value
            elif name == b"authorization":
                self._authorization = value
            elif name == b"accept-encoding":
                self._accepted = choose_encoding(value)
            elif name == b"content-encoding":
                self._encoding = b"%b,%b" % (self._encoding, value) if self._encoding else value
        fits = (self._length or 0) <= self._frontend.limits.request_bytes
        self._body = Body(self._length if fits else None, self._json_length)

    def begin(self) -> None:
        """Refuse what the headers alone condemn. In a pipeline, the body may be here already."""
        if self._is_gone:
            return None
        self._has_begun, frontend = True, self._frontend
        try:
            frontend.keys.check_inference(self._authorization)
            size = self._length or self._body.size
            if size > frontend.limits.request_bytes:
                raise too_large("request", frontend.limits.request_bytes)
            if self._encoding:
                self._encoding = check_encoding(self._encoding)
            self._find_runner().admission.check(size)
        except Exception as error:
            return self.fail(error)
        if self._has_arrived:
            self.received()
        elif self._awaits_continue:
            self._awaits_continue = False
            self._connection.transport.write(responses.CONTINUE)
        return None

    def receive(self, piece: bytes) -> None:
        if self.response_started:
            return
        body, most = self._body, self._frontend.limits.request_bytes
        try:
            body.add(piece)
            if body.size > most:
                raise too_large("request", most)
            if self._runner and body.size != self._length:
                self._hold(len(piece))
        except Exception as error:
            if self._has_begun:
                self.fail(error)
            else:  # An answer now would overtake those before it in the pipeline.
                self.response_started = True
                self._connection.transport.abort()

    def received(self) -> None:
        self._has_arrived = True
        if self.response_started or not self._has_begun:
            return self.end_if_done()
        try:
            self._release()
            runner = self._find_runner()  # Anew, as it may have been replaced since the headers.
            runner.admission.enter(size := self._body.size)
            self._held_bytes, self._held_requests = size, 1
            if self._encoding or (size > _HEAVY_BYTES and self._body.json_size > _HEAVY_BYTES):
                return self._on_thread(partial(self._decode, runner), self._submit_decoded)
            return self._submit(self._decode(runner))
        except Exception as error:
            return self.fail(error)

    def finish(self, results: Sequence[Array]) -> None:
        self._job = None
        try:
            size = 0
            for array in results:
                size += array.size
            if size > _HEAVY_ELEMENTS and (self._accepted or not self._request.form.is_plain):
                self._on_thread(partial(self._encode, results), self._succeed)
            else:
                self._succeed(self._encode(results))
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        if isinstance(error, DeviceLost):
            self._frontend.on_device_lost(error)
        status, message = explain(error, f"/v2/models/{self._route}/infer")
        traffic = self._traffic or self._frontend.unrouted
        traffic.count_failure(status, perf_counter() - self._started)
        self._job, self._needs_rest = None, isinstance(error, QueueFull)
        self._body = Body(None, None)
        if self._awaits_continue and not self._has_arrived:  # The body may come, or may not.
            self.keep_alive, self._has_arrived = False, True
        self._send([responses.failure(status, message, headers_of(error), self.keep_alive)])

    def abandon(self) -> None:
        """The client has left, so drop whatever has not begun."""
        self._is_gone = True
        if self._coding:
            self._coding.cancel()
        if self._job and self._runner:
            self._runner.withdraw(self._job)
        if self._traffic and not self.response_started:
            self._traffic.abandoned += 1
        self._job = None
        self._release()

    def end_if_done(self) -> None:
        """Go on to the next request once this one is read, and its answer is on its way."""
        connection = self._connection
        if not (self.response_started and self._has_arrived) or connection.flow.write_paused:
            return
        self.response_complete = True
        if not self.keep_alive:
            connection.transport.close()
        connection.on_response_complete()
        if self._needs_rest and not connection.transport.is_closing():
            connection.flow.pause_reading()
            connection.loop.call_later(_REST_SECONDS, connection.read_on)

    def _find_runner(self) -> Runner:
        name, versioned, version = self._route.partition("/versions/")
        if versioned and not version:
            raise NotFound("The route names no version.")
        self._runner = runner = self._frontend.registry.runner(name, version)
        self._traffic = runner.traffic
        return runner

    def _hold(self, size: int) -> None:
        assert self._runner
        self._runner.admission.hold(size, self._held_bytes)
        self._held_bytes += size

    def _release(self) -> None:
        if self._runner:
            self._runner.admission.leave(self._held_bytes, self._held_requests)
            self._runner, self._held_bytes, self._held_requests = None, 0, 0

    def _decode(self, runner: Runner) -> Request:
        started, content = perf_counter(), self._body.content
        self._body = Body(None, None)
        if self._encoding:
            content = inflate(content, self._encoding, self._frontend.limits.request_bytes)
        request = decode_request(content, self._json_length, runner.contract)
        self._decode_seconds = perf_counter() - started
        return request

    def _submit_decoded(self, request: Request) -> None:
        """Tensors can be far larger than the JSON or the gzip data that they came as."""
        assert self._runner
        self._runner.admission.note_decoding(self._decode_seconds)
        if (growth := sum(a.nbytes for a in request.inputs.values()) - self._held_bytes) > 0:
            self._hold(growth)
        self._submit(request)

    def _submit(self, request: Request) -> None:
        assert self._runner
        self._request, self._served = request, self._runner
        self._job = job = Job(request.inputs, request.outputs, self)
        self._runner.submit(job, request.timeout)

    def _encode(self, results: Sequence[Array]) -> tuple[responses.Parts, float]:
        started, runner = perf_counter(), self._served
        parts, json_length = encode_response(
            runner.name, runner.version, self._request, results, runner.contract
        )
        size, encoding = sum(map(len, parts)), None
        if self._accepted and size >= _LEAST_TO_COMPRESS:
            encoding = self._accepted
            parts = [compress(parts, encoding)]
            size = len(parts[0])
        parts = responses.success(parts, size, json_length, encoding, self.keep_alive)
        return parts, perf_counter() - started

    def _succeed(self, encoded: tuple[responses.Parts, float]) -> None:
        parts, seconds = encoded
        traffic = self._served.traffic
        traffic.count_success(perf_counter() - self._started, self._decode_seconds, seconds)
        self._send(parts)

    def _send(self, parts: responses.Parts) -> None:
        self.response_started = True
        self._release()
        self.__dict__.pop("_request", None)
        self.__dict__.pop("_served", None)
        if not self._connection.transport.is_closing():
            self._connection.transport.writelines(parts)
            self.end_if_done()

    def _on_thread(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        def done(coding: asyncio.Future[Any]) -> None:
            self._coding = None
            try:
                if not coding.cancelled():
                    result = coding.result()
                    if not self._is_gone:
                        then(result)
            except Exception as error:
                if not self._is_gone:
                    self.fail(error)

        self._coding = self._connection.loop.run_in_executor(self._frontend.codecs, work)
        self._coding.add_done_callback(done)
