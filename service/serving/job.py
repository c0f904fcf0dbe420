"""A request that has been checked, and waits for its run."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any, Protocol

from engines.datatypes import Array


class Caller(Protocol):
    """Gets one of the two calls, on the event loop, unless it withdraws its job."""

    def finish(self, results: Sequence[Array]) -> None: ...

    def fail(self, error: Exception) -> None: ...


class Job:
    timeout = math.inf
    expiry: asyncio.TimerHandle | None = None
    kind: Any = None  # Jobs of equal kinds can be joined. None joins nothing.

    def __init__(self, inputs: Mapping[str, Array], outputs: Sequence[str], caller: Caller) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.caller: Caller | None = caller
        self.queued = perf_counter()
        self.rows, size = 1, 0
        for array in inputs.values():
            size += array.size
        self.size = size
