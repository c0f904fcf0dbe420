"""Answers requests beyond a plan's default ranges with an engine that has none."""

import threading
from collections.abc import Callable, Mapping, Sequence

from engines.backends.base import Engine, Interruptible
from engines.datatypes import Array
from engines.errors import OutOfRange


class WithSpare:
    """The spare is opened by the first request that needs it, and again if that fails.

    `on_use` is called for each run that it answers, by one thread at a time.
    """

    def __init__(
        self, engine: Engine, open_spare: Callable[[], Engine], on_use: Callable[[], None]
    ) -> None:
        self.traits, self.concurrency = engine.traits, engine.concurrency
        self._engine, self._open_spare, self._on_use = engine, open_spare, on_use
        self._spare: Engine | None = None
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        try:
            return self._engine.run(inputs, outputs)
        except OutOfRange:
            pass  # Leaving the block lets go of what the traceback holds.
        with self._lock:
            spare = self._spare = self._spare or self._open_spare()
        results = spare.run(inputs, outputs)
        with self._lock:
            self._on_use()
        return results

    def interrupt(self, thread: int) -> None:
        for engine in self._engine, self._spare:
            if isinstance(engine, Interruptible):
                engine.interrupt(thread)

    def close(self) -> None:
        try:
            self._engine.close()
        finally:
            if self._spare:
                self._spare.close()
