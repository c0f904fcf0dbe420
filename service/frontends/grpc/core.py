"""gRPC's C core, by callbacks on the event loop.

This is the only file that uses grpcio's binding, on which its public servers are built. `grpc.aio`
takes four times as long over a call, with its tasks and a thread switch for each step.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from grpc import StatusCode
from grpc._cython import cygrpc

Metadata = Sequence[tuple[str, Any]]

_CALLS_AWAITED = 64  # So many can begin before the loop has seen the first.
_EVENTS_IN_A_TURN = 256  # Then the loop runs models, and looks at its other sockets.
# A turn also ends with a message of this size, which is then run while it is still in the cache.
_LARGE_BYTES = 128 << 10
_TIMED_OUT = cygrpc.CompletionType.queue_timeout
_CODES = {status: int(status.value[0]) for status in StatusCode}


class Rpc:
    """One call. It can have one read and one write under way. Each callback comes exactly once."""

    __slots__ = ("_call", "_has_begun_answer", "metadata", "method")

    def __init__(self, event: Any) -> None:
        self._call, self._has_begun_answer = event.call, False
        self.method: bytes = event.call_details.method
        self.metadata: Metadata = event.invocation_metadata

    def when_over(self, then: Callable[[], None]) -> None:
        """It is over once it has its status, or is cancelled, past its deadline or cut off."""
        self._start([cygrpc.ReceiveCloseOnServerOperation(0)], lambda _: then())

    def read(self, then: Callable[[bytes | None], None]) -> None:
        """None means that no more will come. Until a read, flow control holds the client back."""
        reading = cygrpc.ReceiveMessageOperation(0)

        def deliver(_: Any) -> bool:
            then(message := reading.message())
            return message is not None and len(message) >= _LARGE_BYTES

        self._start([reading], deliver)

    def write(
        self,
        then: Callable[[], None],
        message: bytes | None,
        status: StatusCode | None = None,
        details: str = "",
        trailers: Metadata | None = None,
    ) -> None:
        """Send a message, the status that ends the call, or both."""
        steps = [] if self._has_begun_answer else [cygrpc.SendInitialMetadataOperation(None, 0)]
        self._has_begun_answer = True
        if message is not None:
            steps.append(cygrpc.SendMessageOperation(message, 0))
        if status is not None:
            steps.append(cygrpc.SendStatusFromServerOperation(trailers, _CODES[status], details, 0))
        self._start(steps, lambda _: then())

    def cancel(self, status: StatusCode, details: str) -> None:
        self._call.cancel(_CODES[status], details)

    def _start(self, steps: list[Any], then: Callable[[Any], bool | None]) -> None:
        """`then` returns True to end the loop's turn."""
        if error := self._call.start_server_batch(steps, then):
            raise RuntimeError(f"gRPC refused an operation, with the code {error}.")


class Core:
    """A thread waits for the first event, and sleeps while the loop takes those that follow."""

    def __init__(self, options: Mapping[str, int], on_call: Callable[[Rpc], None]) -> None:
        self._on_call, self._queue = on_call, cygrpc.CompletionQueue()
        self._server = cygrpc.Server(tuple((k.encode(), v) for k, v in options.items()), False)
        self._server.register_completion_queue(self._queue)
        self._loop_is_done = threading.Lock()
        self._loop_is_done.acquire()
        self._is_accepting = False

    def bind(self, address: str) -> bool:
        return bool(self._server.add_http2_port(address.encode()))

    def start(self) -> None:
        self._loop, self._is_accepting = asyncio.get_running_loop(), True
        self._server.start()
        for _ in range(_CALLS_AWAITED):
            self._await_call()
        threading.Thread(target=self._wait, name="grpc", daemon=True).start()

    def stop_accepting(self) -> asyncio.Event:
        """Close the port and tell clients to go elsewhere. The event is set once all have gone."""
        self._is_accepting, gone = False, asyncio.Event()
        self._server.shutdown(self._queue, lambda _: gone.set())
        return gone

    def cut_off(self) -> None:
        self._server.cancel_all_calls()

    def _await_call(self) -> None:
        self._server.request_call(self._queue, self._queue, self._accept)

    def _accept(self, event: Any) -> None:
        if self._is_accepting:
            self._await_call()
        if event.success:
            self._on_call(Rpc(event))

    def _wait(self) -> None:
        hand_over = partial(self._loop.call_soon_threadsafe, self._take_turn)
        while True:
            try:
                hand_over(self._queue.poll())
            except RuntimeError:  # The loop has closed.
                return
            self._loop_is_done.acquire()

    def _take_turn(self, event: Any = None) -> None:
        poll, is_empty = self._queue.poll, False
        try:
            if event and event.tag(event):
                return
            for _ in range(_EVENTS_IN_A_TURN):
                if is_empty := (event := poll(0)).completion_type == _TIMED_OUT:
                    break
                if event.tag(event):
                    break
        finally:
            if is_empty:
                self._loop_is_done.release()
            else:
                self._loop.call_soon(self._take_turn)
