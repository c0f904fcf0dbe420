"""The process behind an IsolatedEngine. Its argument is the descriptor of a socket.

Each line of standard input has the number of a run to stop. It ends when that input does.
"""

import os
import pickle
import resource
import select
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import psutil

from engines import errors
from engines.backends.base import Interruptible
from engines.backends.isolated import PROTOCOL
from engines.backends.loading import Loadable, open_engine, open_stage
from engines.datatypes import Array
from engines.memory import give_back_memory, pool_memory
from engines.startup import be_expendable

_IDLE_SECONDS = 0.5
_MOST_KEPT = 16 << 20  # Between runs. The server's budget has been given the rest back.


class _Child:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._channel = connection, connection.makefile("rwb")
        self._running: int | None = None
        self._lock, self._process, self._own_bytes = threading.Lock(), psutil.Process(), 0

    def serve(self) -> None:
        threading.Thread(target=self._obey_interruptions, daemon=True).start()
        self._answer(self._open)
        while True:
            has_grown = self._process.memory_info().data > self._own_bytes + _MOST_KEPT
            if has_grown or not select.select([self._connection], [], [], _IDLE_SECONDS)[0]:
                give_back_memory()
            self._answer(self._run)

    def _answer(self, work: Callable[..., Any]) -> None:
        """The answer is the class of an error and its argument, or None and a result."""
        question = pickle.load(self._channel)
        answer: tuple[type | None, Any]
        try:
            answer = None, work(*question)
        except errors.EngineError as error:
            answer = type(error), error.args[0]
        except Exception as error:
            answer = RuntimeError, repr(error)
        pickle.dump(answer, self._channel, PROTOCOL)
        self._channel.flush()

    def _open(self, stored: bytes, stage: int | None, most_output: int) -> object:
        loadable = Loadable.model_validate_json(stored)
        self._engine = open_engine(loadable) if stage is None else open_stage(loadable, stage)
        give_back_memory()
        self._most_output, self._own_bytes = most_output, self._process.memory_info().data
        return self._engine.traits

    def _run(
        self, number: int, inputs: dict[str, Array], outputs: list[str], cap: int | None
    ) -> Sequence[Array]:
        unlimited = resource.getrlimit(resource.RLIMIT_DATA)
        if self._engine.traits.device == "gpu":  # CUDA reserves far more than it ever uses.
            cap = None
        self._running = number
        try:
            if cap and not 0 <= unlimited[0] < self._own_bytes + cap:
                resource.setrlimit(resource.RLIMIT_DATA, (self._own_bytes + cap, unlimited[1]))
            results = self._engine.run(inputs, outputs)
        except (errors.OutOfMemory, MemoryError) as error:
            if cap:
                raise errors.OverCap(getattr(error, "wanted", 0)) from None
            raise errors.OutOfMemory("The run found no more memory.") from None
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, unlimited)
            with self._lock:
                self._running = None
        size = sum(result.nbytes for result in results)
        size += sum(sum(map(len, result.flat)) for result in results if result.dtype.hasobject)
        if size > self._most_output:
            raise errors.OutputsTooLarge(size)
        if cap and 2 * size > cap:  # The server gets a copy.
            raise errors.OverCap(2 * size)
        return results

    def _obey_interruptions(self) -> None:
        try:
            for line in sys.stdin.buffer:
                with self._lock:
                    if int(line) == self._running and isinstance(self._engine, Interruptible):
                        self._engine.interrupt(threading.main_thread().ident or 0)
        finally:
            os._exit(0)


if __name__ == "__main__":
    be_expendable()
    pool_memory()
    try:
        _Child(socket.socket(fileno=int(sys.argv[1]))).serve()
    finally:
        os._exit(1)
