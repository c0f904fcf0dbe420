"""A request that has arrived whole: decoded, run and encoded."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from engines.datatypes import Array
from service.frontends.http.fast import responses
from service.frontends.http.fast.body import Body
from service.protocol.compression import compress, inflate
from service.protocol.inference import Request, decode_request, encode_response
from service.serving.job import Job
from service.serving.runner import Runner

if TYPE_CHECKING:
    from service.frontends.http.fast.call import Call

# From about a millisecond of work on, a codec runs on a thread. There it also waits its turn where
# it can still be dropped, should the client leave.
_HEAVY_BYTES, _HEAVY_ELEMENTS = 256 << 10, 32 << 10
# Triton's aio client accepts gzip unasked, but refuses what inflates to more than 32 MiB.
_LEAST_TO_COMPRESS, _MOST_TO_COMPRESS = 1024, 32 << 20
_NO_BODY = Body(None, None)


class Inference:
    """Has a place in the runner's queue until it is closed. Raises QueueFull if there is none."""

    def __init__(self, call: "Call", runner: Runner, body: Body) -> None:
        runner.admission.enter(body.size)
        self._call, self._runner, self._body, self._held_bytes = call, runner, body, body.size
        self._job: Job | None = None
        self._coding: asyncio.Future[Any] | None = None

    def start(self) -> None:
        if self._call.encoding or (self._body.size > _HEAVY_BYTES and self._has_much_text()):
            self._on_thread(self._decode, self._submit_grown)
        else:
            self._submit(self._decode())

    def finish(self, results: Sequence[Array]) -> None:
        self._job = None
        try:
            size = 0
            for array in results:
                size += array.size
            if size > _HEAVY_ELEMENTS and (self._call.accepted or not self._request.form.is_plain):
                self._on_thread(partial(self._encode, results), self._succeed)
            else:
                self._succeed(self._encode(results))
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        self._call.fail(error)

    def close(self) -> None:
        """Give up the place, and whatever has not begun."""
        if self._coding:
            self._coding.cancel()
            self._coding, self._body = None, _NO_BODY  # The pool keeps a task that is cancelled.
        if self._job:
            self._runner.withdraw(self._job)
        self._runner.admission.leave(self._held_bytes, 1)

    def _has_much_text(self) -> bool:
        """Binary numbers cost nothing to decode, but binary strings are read one by one."""
        inputs = self._runner.contract.inputs.values()
        return self._body.json_size > _HEAVY_BYTES or any(i.datatype == "BYTES" for i in inputs)

    def _decode(self) -> Request:
        started, call, contract = perf_counter(), self._call, self._runner.contract
        content, self._body = self._body.content, _NO_BODY
        if call.encoding:
            content = inflate(content, call.encoding, contract.limits.request_bytes)
        request = decode_request(content, call.json_length, contract)
        self._decode_seconds = perf_counter() - started
        return request

    def _submit_grown(self, request: Request) -> None:
        """Tensors can be far larger than the JSON or the gzip data that they came as."""
        admission = self._runner.admission
        admission.note_decoding(self._decode_seconds)
        if (growth := sum(a.nbytes for a in request.inputs.values()) - self._held_bytes) > 0:
            admission.hold(growth, self._held_bytes)
            self._held_bytes += growth
        self._submit(request)

    def _submit(self, request: Request) -> None:
        self._request = request
        self._job = job = Job(request.inputs, request.outputs, self)
        self._runner.submit(job, request.timeout)

    def _encode(self, results: Sequence[Array]) -> tuple[responses.Parts, float]:
        started, call, runner = perf_counter(), self._call, self._runner
        parts, json_length = encode_response(
            runner.name, runner.version, self._request, results, runner.contract
        )
        size, encoding = sum(map(len, parts)), None
        if call.accepted and _LEAST_TO_COMPRESS <= size < _MOST_TO_COMPRESS:
            encoding = call.accepted
            parts = [compress(parts, encoding)]
            size = len(parts[0])
        parts = responses.success(parts, size, json_length, encoding, call.keep_alive)
        return parts, perf_counter() - started

    def _succeed(self, encoded: tuple[responses.Parts, float]) -> None:
        parts, encode_seconds = encoded
        seconds = perf_counter() - self._call.started
        self._runner.traffic.count_success(seconds, self._decode_seconds, encode_seconds)
        self._call.answer(parts)

    def _on_thread(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        codecs = self._call.frontend.codecs
        self._coding = asyncio.get_running_loop().run_in_executor(codecs, work)
        self._coding.add_done_callback(partial(self._after_thread, then))

    def _after_thread(self, then: Callable[[Any], None], coding: asyncio.Future[Any]) -> None:
        # Not raised here: its traceback would lead back to it, and the cycle would keep the body.
        failure = None if coding.cancelled() else coding.exception()
        if coding is not self._coding:  # Closed meanwhile.
            return None
        self._coding = None
        if isinstance(failure, Exception):
            return self.fail(failure)
        try:
            return then(coding.result())
        except Exception as error:
            return self.fail(error)
