"""One client's connection. It is uvicorn's, with our own inference route and timeouts."""

import asyncio
import heapq
import select
from collections.abc import Callable
from operator import attrgetter
from time import perf_counter
from typing import Any, cast
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.frontends.http.fast import responses
from service.frontends.http.fast.call import Call
from service.frontends.http.fast.frontend import Frontend

_PREFIX, _SUFFIX = b"/v2/models/", b"/infer"
_MOST_HEAD_BYTES, _MOST_PIPELINED = 64 << 10, 4096
# A client that retries at once would otherwise take the time that the queue needs to drain.
_REST_SECONDS, _MOST_RESTS = 0.5, 8
_HUNG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)  # Only Linux has the first.
_STALLED_SECONDS = 2  # An upload that has paused for less is not closed to make room.
_SHARE_TO_CLOSE = 16  # At the limit, one in so many, so that the search for them is rare.
_LAST_ANSWERS_SECONDS = 2  # Time to send the 503 of a run that the shutdown has stopped.


class Connection(HttpToolsProtocol):
    """A `Call` takes the place of uvicorn's cycle, so answers keep their order in a pipeline."""

    cycle: Any

    def __init__(self, frontend: Frontend, **for_uvicorn: Any) -> None:
        super().__init__(**for_uvicorn)
        self.frontend = frontend
        self._receiving: Call | None = None
        self._answering: Any = None
        self._in_message = self._in_head = False
        self._head_bytes = self._unsent = 0  # Trailers count as a head.
        self._last_words = b""  # An error that ends the connection, after the answers that are due.
        self._since = perf_counter()  # When the last request began, or was answered.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wind_clock()
        if len(self.connections) > self.frontend.most_connections:
            self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clock.cancel()
        self.pipeline.clear()
        self.cycle, self._answering, self._receiving = self._answering, None, None
        if isinstance(self.cycle, Call):
            self.cycle.abandon()
            self.cycle = None
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._in_message:
            self._head_bytes += len(data)
        while not self._last_words:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                self._end(400, f"The request is not valid HTTP/1.1: {_fault(error)}.")
        if self._in_message and self._head_bytes > _MOST_HEAD_BYTES:
            self._end(431, f"The request's headers are larger than {_MOST_HEAD_BYTES >> 10} KiB.")

    def shutdown(self) -> None:
        """Close after the drain. uvicorn ends only its own tasks, so a long queue would go on."""
        super().shutdown()
        drain = self.config.timeout_graceful_shutdown or 0
        self.loop.call_later(drain + _LAST_ANSWERS_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if isinstance(self._answering, Call):
            self._answering.end_if_done()

    def on_message_begin(self) -> None:
        self.url, self.expect_100_continue, self.headers = b"", False, []
        self._in_message = self._in_head = True
        self._head_bytes, self._since = 0, perf_counter()

    def on_headers_complete(self) -> None:
        parser = self.parser
        if parser.should_upgrade():
            return
        if len(self.pipeline) >= _MOST_PIPELINED:
            self.transport.abort()
        elif parser.get_method() != b"POST" or (route := _inference_route(self.url)) is None:
            self._hand_to_uvicorn()
        else:
            keep_alive = parser.should_keep_alive() and parser.get_http_version() == "1.1"
            call = Call(self, route, self.headers, self.expect_100_continue, keep_alive)
            self.cycle = self._receiving = call
            if self._answering is None:
                self._answering = call
                call.begin()
            else:
                call.wait_turn()
                self.flow.pause_reading()
                self.pipeline.appendleft((self.cycle, self.app))
        self._in_head, self._head_bytes = False, 0

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._receiving:
            self._receiving.receive(body)
        else:
            self._since = perf_counter()
            super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_message = False
        call, self._receiving = self._receiving, None
        if call:
            call.received()
        elif not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._answering, self._since = None, perf_counter()
        if self.pipeline:
            if not self.transport.is_closing():
                self._start_asgi_task(*self.pipeline.pop())
        elif self._last_words:
            self._close(self._last_words)
        if self.flow.read_paused:
            self._read_on()

    def rest(self, is_queue_long: Callable[[], bool], rests: int = 0) -> None:
        """Read nothing for a while, and for longer while the queue that was full stays long."""
        if rests and (rests == _MOST_RESTS or not is_queue_long()):
            self._read_on()
        elif not self.transport.is_closing():
            self.flow.pause_reading()
            self.loop.call_later(_REST_SECONDS, self.rest, is_queue_long, rests + 1)

    def _hand_to_uvicorn(self) -> None:
        """It makes a request's ASGI scope as the message begins, but inference needs none."""
        url, awaits_continue, headers = self.url, self.expect_100_continue, self.headers
        super().on_message_begin()
        self.url, self.expect_100_continue = url, awaits_continue
        self.headers += headers
        super().on_headers_complete()
        self.headers = []  # Or trailers would join the headers that the route sees.

    def _read_on(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self.flow.resume_reading()

    def _start_asgi_task(self, cycle: Any, app: Any) -> None:
        self._answering = cycle
        if isinstance(cycle, Call):
            self.loop.call_soon(self._give_turn, cycle)
        else:
            super()._start_asgi_task(cycle, app)

    def _give_turn(self, call: Call) -> None:
        if not self.transport.is_closing():
            self._read_on()
            call.take_turn()

    def _decline_upgrade(self) -> bytes:
        """Java's client offers HTTP/2 unasked, and the parser then skips the body.

        Return the head without the offer, to be parsed anew.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self._end(405, "This server is no proxy.")
        fields = b"".join(b"%b: %b\r\n" % each for each in self.headers if each[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, fields)

    def _make_room(self) -> None:
        """Close the connections that have kept us waiting for longest, or else this new one."""
        others = cast("set[Connection]", self.connections) - {self}
        idle = [each for each in others if each._keeps_us_waiting()]
        for each in heapq.nsmallest(len(others) // _SHARE_TO_CLOSE + 1, idle, attrgetter("_since")):
            self.connections.discard(each)
            each.transport.abort()
        if not idle:
            most = self.frontend.most_connections
            self._end(503, f"The server has {most:,} busy connections, and takes no more.")

    def _keeps_us_waiting(self) -> bool:
        if self._answering in (None, self._receiving):
            return True
        is_sending = self._in_message and not self._in_head and not self.flow.read_paused
        return is_sending and perf_counter() - self._since > _STALLED_SECONDS

    def _wind_clock(self) -> None:
        """One slow timer for the connection costs less than one for each request."""
        seconds = min(self.frontend.limits.body_seconds / 4, 5)
        self._clock = self.loop.call_later(seconds, self._check_clock)

    def _check_clock(self) -> None:
        self._wind_clock()
        if self.flow.read_paused and isinstance(self._answering, Call) and self._has_hung_up():
            return self.transport.abort()
        unsent, before = self.transport.get_write_buffer_size(), self._unsent
        self._unsent = unsent
        if unsent != before:
            self._since = perf_counter()
        seconds, limit = perf_counter() - self._since, self.frontend.limits.body_seconds
        is_ours = self._answering is None or self._answering is self._receiving
        if unsent:
            if seconds > self.timeout_keep_alive:  # The client has stopped reading.
                self.transport.abort()
        elif self._in_message and is_ours:  # The gate times the bodies of other routes.
            if seconds > limit:
                self._end(408, f"The request took over {limit:g} s to arrive (--body-timeout).")
        elif self._answering is None and seconds > self.timeout_keep_alive:
            self.transport.close()
        return None

    def _has_hung_up(self) -> bool:
        """While reading is paused, the loop does not see the end of the connection."""
        if self.transport.is_closing():
            return False
        (poll := select.poll()).register(self.transport.get_extra_info("socket"), _HUNG_UP)
        return bool(poll.poll(0))

    def _end(self, status: int, message: str) -> None:
        """Parse no more. Answer the requests before the one at fault, say why, and close."""
        if self._last_words:
            return
        self._last_words = responses.failure(status, message, {}, keep_alive=False)
        in_body = self._in_message and not self._in_head
        if in_body and self.pipeline:
            self.pipeline.popleft()
        elif in_body:
            self._close(b"" if self.cycle.response_started else self._last_words)
        elif self._answering is None:
            self._close(self._last_words)

    def _close(self, last_words: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(last_words)
            self.transport.close()


def _fault(error: httptools.HttpParserError) -> str:
    """The parser lets through some URLs that cannot be taken apart."""
    is_url = isinstance(error, httptools.HttpParserCallbackError)
    return "Its URL or its length cannot be read" if is_url else str(error)


def _inference_route(url: bytes) -> str | None:
    """What stands between the prefix and the suffix: a name, and perhaps a version."""
    if not (url.startswith(_PREFIX) and url.endswith(_SUFFIX)) or b"?" in url:
        url = httptools.parse_url(url).path or b""
        if not (url.startswith(_PREFIX) and url.endswith(_SUFFIX)):
            return None
    route = url[len(_PREFIX) : -len(_SUFFIX)].decode("latin-1")
    return unquote(route) if "%" in route else route
