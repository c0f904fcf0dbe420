"""Runs the requests of one loaded version."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from engines.backends.base import Engine
from engines.datatypes import Array
from engines.signature import Signature
from service.limits import RequestLimits
from service.metrics.traffic import Traffic
from service.models.config import ModelConfig
from service.protocol.contract import Contract

# A run shorter than this holds the event loop for little longer than the hop to a thread would.
_QUICK_SECONDS = 0.0003


class Runner:
    """Sends runs to the engine's own threads, but for those that are known to be quick."""

    def __init__(
        self,
        name: str,
        version: int,
        engine: Engine,
        signature: Signature,
        config: ModelConfig,
        limits: RequestLimits,
    ) -> None:
        self.name, self.version = name, str(version)
        self.backend, self.signature = engine.backend, signature
        self.contract = Contract(signature, config, limits)
        self.config = config
        self.traffic = Traffic()
        self._engine = engine
        self._threads = ThreadPoolExecutor(engine.concurrency, f"{name}-{version}")
        # A GPU's runs overlap on threads, and can wait behind another model's at any time.
        self._may_run_inline = signature.predictable and engine.backend == "onnxruntime"
        self._batched_input = next(
            (p.name for p in signature.inputs if p.shape and not isinstance(p.shape[0], int)), None
        )
        # The largest request, in elements, that has been quick since one was last slow.
        self._quick_size = 0

    async def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        size = 0
        for array in inputs.values():
            size += array.size
        queued = started = perf_counter()
        if 0 < size <= self._quick_size:
            results = self._engine.run(inputs, outputs)
            seconds = perf_counter() - started
        else:
            results, started, seconds = await self._run_on_thread(inputs, outputs)

        if seconds > _QUICK_SECONDS:
            if size <= self._quick_size:
                self._quick_size = 0
        elif size > self._quick_size and self._may_run_inline:
            self._quick_size = size
        rows = len(inputs[self._batched_input]) if self._batched_input else 1
        self.traffic.queue.observe(started - queued)
        self.traffic.count_run(seconds, rows, 1)
        return results

    async def close(self) -> None:
        """Free the engine once the requests in flight have finished."""
        await asyncio.to_thread(self._threads.shutdown)
        await asyncio.to_thread(self._engine.close)

    async def _run_on_thread(
        self, inputs: Mapping[str, Array], outputs: Sequence[str]
    ) -> tuple[Sequence[Array], float, float]:
        def timed() -> tuple[Sequence[Array], float, float]:
            started = perf_counter()
            return self._engine.run(inputs, outputs), started, perf_counter() - started

        return await asyncio.get_running_loop().run_in_executor(self._threads, timed)
