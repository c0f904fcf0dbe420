"""Ways to run the command. A URL is that of the test's own server."""

import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

from click.testing import CliRunner

from service.cli.main import main
from tests.servers import PATIENCE, TENSORGATE, eventually

_CLEAN = dict.fromkeys(["TENSORGATE_ADMIN_KEY", "TENSORGATE_INFER_KEY", "NO_COLOR"], "")


def invoke(*arguments, env=None, stdin=None):
    """In this process, which spares a start of Python. An error that escapes fails the test."""
    words = list(map(str, arguments))
    with mock.patch.object(sys, "argv", ["tensorgate", *words]), ExitStack() as restoring:
        for ending in signal.SIGTERM, signal.SIGHUP:  # `build` and `verify` take these over.
            restoring.callback(signal.signal, ending, signal.getsignal(ending))
        return CliRunner().invoke(
            main, words, stdin, _CLEAN | (env or {}), catch_exceptions=False, prog_name="tensorgate"
        )


def call(url, *arguments, **options):
    return invoke(*arguments, "--url", url, **options)


def save(path, model):
    path.write_bytes(model.SerializeToString())
    return path


class Terminal:
    """The command as a process of its own, with all three streams on a pty."""

    def __init__(self, url, *arguments, env=None):
        self._screen, side = pty.openpty()
        self._shown = b""
        self.process = subprocess.Popen(
            [TENSORGATE, *map(str, arguments)],
            stdin=side,
            stdout=side,
            stderr=side,
            # Tests that run as a background job would pass on that Ctrl-C is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            env=os.environ | _CLEAN | {"TERM": "xterm", "TENSORGATE_URL": url} | (env or {}),
        )
        os.close(side)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def text(self):
        return self._shown.decode(errors="replace")

    def wait_for(self, words):
        eventually(lambda: words in self.text or not self._reader.is_alive(), words)
        assert words in self.text

    def type(self, keys):
        os.write(self._screen, keys.encode())

    def finish(self):
        status = self.process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        os.close(self._screen)
        return status

    def _read(self):
        with suppress(OSError):  # That is how a pty says that the other side has gone.
            while chunk := os.read(self._screen, 1 << 16):
                self._shown += chunk


@contextmanager
def stranger(answer):
    """A server that sends these bytes to any request. Yields its URL, and the headers it got."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append({"path": self.path, **self.headers})
            self.wfile.write(answer)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", heard
        finally:
            server.shutdown()


def response(status, body=b"", header="Server: other"):
    return f"HTTP/1.0 {status} X\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
