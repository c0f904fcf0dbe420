"""An inference request as tensors, whichever transport carried it."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import msgspec

from engines.datatypes import Array


class Caller(Protocol):
    """Gets one of the two calls, on the event loop, unless it withdraws its request."""

    def finish(self, results: Sequence[Array]) -> None: ...

    def fail(self, error: Exception) -> None: ...


class Request(msgspec.Struct, eq=False):
    """It has been checked against the model's contract."""

    inputs: Mapping[str, Array]
    outputs: Sequence[str]
    timeout: float | None = None  # The seconds that it may wait in the queue.

    # The scheduler sets the rest.
    caller: Caller | None = None
    queued: float = 0
    deadline: float = math.inf
    expiry: asyncio.TimerHandle | None = None
    rows: int = 1
    size: int = 0  # The elements in all inputs.
    group: Any = None  # Requests of equal groups can share a run. None shares with nothing.
