"""The life of one inference request, whichever transport carries it."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Any, Protocol

from engines.datatypes import Array
from engines.errors import OutOfRange
from service.metrics.traffic import Traffic
from service.serving.admission import Admission
from service.serving.budget import Budget
from service.serving.request import Caller, Request
from service.serving.sizes import TEXT_BYTES

_CODEC_THREADS = ThreadPoolExecutor(2, "codec")


class Client(Protocol):
    """Gets one of the two calls, on the event loop, unless it gives its ticket up."""

    def answer(self, encoded: Any) -> None: ...

    def refuse(self, error: Exception) -> None: ...


class Codec(Protocol):
    """Turns one request into tensors, and its results into what `Client.answer` takes.

    Slow work runs on a thread. While it waits for one, it can be dropped if the client leaves.
    """

    is_slow_to_decode: bool

    def decode(self) -> Request: ...

    def is_slow_to_encode(self, results: Sequence[Array]) -> bool: ...

    def encode(self, results: Sequence[Array]) -> Any: ...


class Queue(Protocol):
    """A scheduler, or what makes several runs of one request."""

    admission: Admission
    traffic: Traffic
    budget: Budget

    def is_built_for(self, request: Request) -> bool: ...

    def submit(self, request: Request, caller: Caller) -> None: ...

    def withdraw(self, request: Request) -> None: ...


class Ticket:
    """Owns a request's memory, its place in a queue, its metrics and its end.

    A front end calls `hold` while the request arrives, and `start` once it is whole. At any time
    it may end the request with `fail`, `abandon` or `release`.
    """

    _bytes = _answer_bytes = 0
    _is_arriving = True
    _queue: Queue | None = None  # The one in which it has a place.
    _codec: Codec | None = None
    _request: Request | None = None
    _coding: asyncio.Future[Any] | None = None

    def __init__(self, main: Queue, spare: Queue | None, client: Client, started: float) -> None:
        self._main, self._spare, self._client, self._started = main, spare, client, started
        main.admission.arriving += 1

    def hold(self, size: int) -> None:
        """Count more bytes for the request. Raises QueueFull if there is no room for them."""
        self._main.admission.hold(size, self._bytes)
        self._bytes += size

    def start(self, size: int, codec: Codec) -> None:
        """Decode, run and encode the request, whose `size` in bytes replaces what it has held."""
        admission = self._main.admission
        admission.arriving -= 1
        admission.bytes -= self._bytes
        self._is_arriving, self._bytes, self._codec = False, 0, codec
        try:
            admission.enter(size)
            self._queue, self._bytes = self._main, size
            if codec.is_slow_to_decode:
                self._on_thread(self._decode, self._submit_large)
            else:
                self._submit(self._decode())
        except Exception as error:
            self.fail(error)

    def finish(self, results: Sequence[Array]) -> None:
        """The scheduler calls this when the run has succeeded."""
        assert self._codec
        self._request = None
        try:
            if self._codec.is_slow_to_encode(results):
                self._answer_bytes = sum(
                    a.nbytes + a.size * TEXT_BYTES[a.itemsize] for a in results
                )
                self._main.budget.hold_answer(self._answer_bytes)
                self._on_thread(partial(self._encode, results), self._succeed)
            else:
                self._succeed(self._encode(results))
        except Exception as error:
            self.fail(error)

    def fail(self, error: Exception) -> None:
        spare, request = self._spare, self._request
        # A later stage can refuse a request that lies within the ranges of the whole model.
        if isinstance(error, OutOfRange) and spare and request and self._queue is not spare:
            try:
                return self._move_to(spare, request)
            except Exception as refusal:
                return self.fail(refusal)
        self._main.traffic.count_failure(error, perf_counter() - self._started)
        self.release()
        return self._client.refuse(error)

    def abandon(self) -> None:
        """The client has left."""
        self._main.traffic.abandoned += 1
        self.release()

    def release(self) -> None:
        """Give back all that the request holds, drop the work that has not begun, count nothing."""
        admission = self._main.admission
        admission.bytes -= self._bytes
        admission.arriving -= self._is_arriving
        if self._coding:
            self._coding.cancel()
        if self._answer_bytes:
            self._main.budget.drop_answer(self._answer_bytes)
            self._answer_bytes = 0
        if queue := self._queue:
            if self._request:
                queue.withdraw(self._request)
            queue.admission.leave()
        self._bytes, self._is_arriving = 0, False
        self._queue = self._codec = self._request = self._coding = None

    def _decode(self) -> Request:
        assert self._codec
        started, request = perf_counter(), self._codec.decode()
        self._decode_seconds = perf_counter() - started
        return request

    def _submit_large(self, request: Request) -> None:
        """Tensors can be far larger than the JSON or the gzip data that they came as."""
        self._main.admission.note_decoding(self._decode_seconds)
        if (growth := sum(array.nbytes for array in request.inputs.values()) - self._bytes) > 0:
            self.hold(growth)
        self._submit(request)

    def _submit(self, request: Request) -> None:
        self._request = request
        if self._spare and not self._main.is_built_for(request):
            self._move_to(self._spare, request)
        else:
            self._main.submit(request, self)

    def _move_to(self, spare: Queue, request: Request) -> None:
        """Its place moves with it, so that slow requests do not fill the main queue."""
        spare.admission.enter(0)
        self._main.admission.leave()
        self._queue = spare
        spare.submit(request, self)

    def _encode(self, results: Sequence[Array]) -> Any:
        assert self._codec
        started, encoded = perf_counter(), self._codec.encode(results)
        self._encode_seconds = perf_counter() - started
        return encoded

    def _succeed(self, encoded: Any) -> None:
        seconds = perf_counter() - self._started
        self._main.traffic.count_success(seconds, self._decode_seconds, self._encode_seconds)
        self.release()
        self._client.answer(encoded)

    def _on_thread(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        self._coding = asyncio.get_running_loop().run_in_executor(_CODEC_THREADS, work)
        self._coding.add_done_callback(partial(self._after_thread, then))

    def _after_thread(self, then: Callable[[Any], None], coding: asyncio.Future[Any]) -> None:
        # Raising the failure here would make a cycle through its traceback, which keeps the body.
        failure = None if coding.cancelled() else coding.exception()
        if coding is not self._coding:  # The request has ended meanwhile.
            return None
        self._coding = None
        if isinstance(failure, Exception):
            return self.fail(failure)
        try:
            return then(coding.result())
        except Exception as error:
            return self.fail(error)
