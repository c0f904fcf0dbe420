"""A link to a server that stalls, so that a real client's message stays half sent."""

import socket
import threading
import time
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, address, most_bytes, pause):
        self._pause = pause  # After each piece on the way back, as on a slow link.
        host, _, port = address.rpartition(":")
        self._target, self._most_bytes = (host, int(port)), most_bytes
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.has_stalled, self.may_go_on = threading.Event(), threading.Event()
        self._sockets = [self._listener]

    def run(self):
        with suppress(OSError):
            near, far = self._listener.accept()[0], socket.create_connection(self._target)
            self._sockets += near, far
            threading.Thread(target=self._copy, args=(far, near, float("inf"), self._pause)).start()
            self._copy(near, far, self._most_bytes)

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
        self.may_go_on.set()

    def _copy(self, source, sink, left, pause=0):
        with suppress(OSError):
            while piece := source.recv(1 << 14):
                if (left := left - len(piece)) < 0:
                    self.has_stalled.set()
                    self.may_go_on.wait()
                sink.sendall(piece)
                time.sleep(pause)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


@contextmanager
def stalling(server, after_bytes, pause=0):
    relay = Relay(server.grpc_address, after_bytes, pause)
    threading.Thread(target=relay.run).start()
    try:
        yield relay
    finally:
        relay.close()
