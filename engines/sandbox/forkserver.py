"""A process that imports what the steps need once, and forks a fresh child for each request.

Standard input is a socket. A request is one byte on it with four descriptors: see `Request`.
This process never sees a model, so each child starts from the same clean state.

multiprocessing's fork server would give children the parent's environment, keys included. It also
stays for good, in 137 MiB with these imports, which is more than a whole idle tensorgate takes.
"""

import gc
import importlib
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import NamedTuple, NoReturn

from engines import startup

# Never TensorRT or CUDA, whose state does not survive a fork.
_PRELOADED = (
    "engines.sandbox.child",
    "engines.sandbox.admit",
    "engines.sandbox.check",
    "engines.sandbox.compare",
    "engines.sandbox.describe",
    "engines.sandbox.prepare",
    "engines.sandbox.verify",
    "engines.backends.onnxruntime.engine",
)


class Request(NamedTuple):
    talk: int  # The child's standard input and output.
    stderr: int
    folder: int  # Where it works.
    fate: int  # Gets a line with its process id, or with -errno, and later one with its status.


class ForkServer:
    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self._fates: dict[int, int] = {}
        self._deaths, self._on_death = socket.socketpair()
        self._on_death.setblocking(False)
        signal.set_wakeup_fd(self._on_death.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self, idle_seconds: float) -> None:
        """Return when the parent has gone, or has had no child for `idle_seconds`."""
        sockets, forks = [self._deaths, self._requests], 0
        while ready := select.select(sockets, [], [], None if self._fates else idle_seconds)[0]:
            if self._deaths in ready:
                self._reap()
            if self._requests in ready:
                _, descriptors, *_ = socket.recv_fds(self._requests, 1, len(Request._fields))
                if not descriptors:
                    break
                if (forks := forks + 1) == 2:  # A command, which forks once, would only lose by it.
                    _warm_up()
                self._fork(Request(*descriptors))
        for pid in self._fates:
            os.kill(pid, signal.SIGKILL)

    def _fork(self, request: Request) -> None:
        parent = os.getpid()
        try:
            pid = os.fork()
        except OSError as error:
            _tell(request.fate, -(error.errno or 1))
            os.close(request.fate)
        else:
            if not pid:
                self._become_child(request, parent)
            self._fates[pid] = request.fate
            _tell(request.fate, pid)
        for descriptor in request.talk, request.stderr, request.folder:
            os.close(descriptor)

    def _become_child(self, request: Request, parent: int) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for own in self._requests, self._deaths, self._on_death:
                own.close()
            os.fchdir(request.folder)
            for standard, descriptor in enumerate([request.talk, request.talk, request.stderr]):
                os.dup2(descriptor, standard)
            for descriptor in *request, *self._fates.values():
                os.close(descriptor)
            startup.die_with(parent)
            gc.enable()
            importlib.import_module("engines.sandbox.child").main()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self) -> None:
        self._deaths.recv(4096)
        for pid in list(self._fates):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                _tell(self._fates[pid], os.waitstatus_to_exitcode(status))
                os.close(self._fates.pop(pid))


def _tell(fate: int, number: int) -> None:
    with suppress(ConnectionError):  # Whoever asked has lost interest.
        os.write(fate, b"%d\n" % number)


def _preload() -> None:
    gc.disable()
    startup.hasten()
    for name in _PRELOADED:
        with suppress(Exception):  # The child that needs it will fail too, and can say why.
            importlib.import_module(name)
    gc.freeze()  # Or a child's first collection would copy every page.


def _warm_up() -> None:
    """Do here what libraries put off until their first use, which each child would repeat."""
    with suppress(Exception):
        from engines.records.report import Record

        importlib.import_module("onnx.reference.ops")
        records = [Record]
        for record in records:
            records += record.__subclasses__()
            record.model_rebuild(raise_errors=False)
    gc.collect()
    gc.freeze()


def main() -> None:
    os.nice(5)  # Leaves the server the CPU when it is busy.
    _preload()
    # Until now, it has used the folder and the log of the sandbox that started it.
    os.chdir("/")
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    ForkServer(socket.socket(fileno=os.dup(sys.stdin.fileno()))).run(float(sys.argv[1]))
    os._exit(0)


if __name__ == "__main__":
    main()
