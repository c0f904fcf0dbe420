"""The spare: an engine with no ranges, for requests beyond the default ranges of a plan."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from engines.backends.base import Engine, Interruptible, Traits
from engines.datatypes import Array
from engines.errors import OutOfRange


class OnDemand:
    """An engine that is opened by the first run that needs it, and again if that fails."""

    concurrency = 1

    def __init__(self, open_engine: Callable[[], Engine], traits: Traits) -> None:
        self.traits = replace(traits, may_run_inline=False)
        self._open, self._lock = open_engine, threading.Lock()
        self._engine: Engine | None = None

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        with self._lock:
            engine = self._engine = self._engine or self._open()
        return engine.run(inputs, outputs)

    def interrupt(self, thread: int) -> None:
        if isinstance(self._engine, Interruptible):
            self._engine.interrupt(thread)

    def close(self) -> None:
        if self._engine:
            self._engine.close()


class WithSpare:
    """Both engines on the caller's thread, for checks. A server gives the spare its own queue."""

    def __init__(self, engine: Engine, open_spare: Callable[[], Engine]) -> None:
        self.traits, self.concurrency = engine.traits, engine.concurrency
        self._engine, self._spare = engine, OnDemand(open_spare, engine.traits)

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        try:
            return self._engine.run(inputs, outputs)
        except OutOfRange:
            pass  # Leaving the block lets go of what the traceback holds.
        return self._spare.run(inputs, outputs)

    def close(self) -> None:
        try:
            self._engine.close()
        finally:
            self._spare.close()
