"""An inference request as tensors, whichever transport carried it."""

import asyncio
import math
import sys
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

    # Bytes, as `Contract.estimate` gives them: for the run, the outputs, and the answer's text.
    peak: int = 0
    output: int = 0
    answer: int = 0

    # The scheduler sets the rest.
    caller: Caller | None = None
    queued: float = 0
    deadline: float = math.inf
    expiry: asyncio.TimerHandle | None = None
    rows: int = 1
    size: int = 0  # The elements in all inputs, and in the run at its peak.
    most_rows: int = sys.maxsize  # Of one piece, if memory calls for several.
    least_cap: int = 0  # Bytes, once a run has passed a lower cap.
    starved_since: float = 0
    tokens: int = 0  # The length of a text that an adapter has encoded.
    part: float = 1  # How much of a client's request it is. An adapter makes one of each item.
    group: Any = None  # Requests of equal groups can share a run. None shares with nothing.


class Run(msgspec.Struct):
    requests: list[Request]
    started: float
    seconds: float
    answers: list[Sequence[Array]] | Exception
