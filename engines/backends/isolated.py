"""An engine in a process of its own, so that a run can be capped and ended without the server."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from engines.backends.base import Traits
from engines.backends.loading import Loadable
from engines.datatypes import Array
from engines.errors import DeviceLost, OutOfMemory, ProcessEnded
from engines.startup import environment_without_keys

# The bytes that this thread's next runs may take in such a process, if that uses no GPU.
memory_cap: ContextVar[int | None] = ContextVar("memory_cap", default=None)
PROCESS_BYTES = 64 << 20  # What Python and ONNX Runtime take before any model.
PROTOCOL = 5  # It writes an array's bytes without a copy.
_PATIENCE_SECONDS = 0.5  # From the first interruption of a run to the end of its process.


class IsolatedEngine:
    """With `stage`, it runs only that one. Results above `most_output` bytes stay in the process.

    After ProcessEnded it is of no more use.
    """

    concurrency = 1

    def __init__(self, loadable: Loadable, stage: int | None, most_output: int) -> None:
        self._turn = threading.Lock()
        self._runs = 0
        self._thread: int | None = None
        self._interrupted_at: float | None = None
        ours, theirs = socket.socketpair()
        with ours, theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-m", "engines.backends.isolated_child", str(theirs.fileno())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    cwd="/",
                    pass_fds=[theirs.fileno()],
                    env=environment_without_keys() | {"OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,  # Ctrl-C is for the server, which drains first.
                )
            except OSError as error:
                raise OutOfMemory(f"No process could be started: {error.strerror}.") from None
            self._channel = ours.makefile("rwb")
        try:
            traits: Traits = self._ask((loadable.dump(), stage, most_output))
        except BaseException:
            self.close()
            raise
        self.traits = replace(traits, may_run_inline=False)

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        with self._turn:
            if self._process.poll() is not None:
                raise ProcessEnded(self._fate(), was_idle=True)
            self._runs, self._interrupted_at = self._runs + 1, None
            self._thread = threading.get_ident()
            try:
                question = self._runs, dict(inputs), list(outputs), memory_cap.get()
                results: list[Array] = self._ask(question)
            finally:
                self._thread = None
        return results

    def interrupt(self, thread: int) -> None:
        """The runtime stops between two nodes. Asked again later, this ends the process."""
        if thread != self._thread:
            return
        self._interrupted_at = self._interrupted_at or time.monotonic()
        if time.monotonic() - self._interrupted_at > _PATIENCE_SECONDS:
            self._process.kill()
        elif stdin := self._process.stdin:
            with suppress(OSError):
                os.write(stdin.fileno(), b"%d\n" % self._runs)

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            self._channel.close()

    def _ask(self, question: object) -> Any:
        try:
            pickle.dump(question, self._channel, PROTOCOL)
            self._channel.flush()
            error, answer = pickle.load(self._channel)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise ProcessEnded(self._fate()) from None
        except MemoryError:  # The rest of the answer is in the way of the next.
            raise ProcessEnded("The server had no memory for the model's answer.") from None
        if error is DeviceLost:  # It has ruined only that process.
            raise ProcessEnded(answer)
        if error:
            raise error(answer)
        return answer

    def _fate(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_PATIENCE_SECONDS)
        self._process.kill()
        status = self._process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        return f"The model's own process has ended ({cause}). The next request starts another."
