"""Times a quantized graph beside the float one, on a CPU that stands in for a GPU."""

import math
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from time import perf_counter

from engines.backends.loading import Loadable, open_engine
from engines.datatypes import Array
from engines.errors import EngineError

_SECONDS, _FEWEST_ROUNDS, _MOST_ROUNDS = 1.0, 3, 50


def fastest_runs(rivals: list[Loadable], inputs: Mapping[str, Array]) -> list[float]:
    """The seconds of each one's best run. They take turns, so that other load hits all alike."""
    best, signature = [math.inf] * len(rivals), rivals[0].signature
    feed, outputs = signature.default_inputs() | dict(inputs), [p.name for p in signature.outputs]
    with ExitStack() as opened:
        engines = [opened.enter_context(closing(open_engine(each))) for each in rivals]
        deadline = perf_counter() + _SECONDS
        for done in range(_MOST_ROUNDS):
            if done >= _FEWEST_ROUNDS and perf_counter() > deadline:
                break
            for index, engine in enumerate(engines):
                started = perf_counter()
                with suppress(EngineError):  # Verification says so.
                    engine.run(feed, outputs)
                    best[index] = min(best[index], perf_counter() - started)
    return best
