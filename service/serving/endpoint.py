"""One loaded version, as every front end sees it."""

from time import perf_counter

from engines.backends.base import Engine
from engines.records.signature import Signature
from service.errors import QueueFull
from service.limits import RequestLimits
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
from service.serving.contract import Contract
from service.serving.scheduler import Scheduler
from service.serving.ticket import Client, Ticket


class Endpoint:
    """It owns its engines from now on.

    `spare` answers the requests that lie beyond the ranges of `engine`. It gets a queue and a
    thread of its own, so that neither its load nor its slower runs hold up other requests.
    """

    def __init__(
        self,
        name: str,
        version: int,
        engine: Engine,
        signature: Signature,
        config: ModelConfig,
        limits: RequestLimits,
        traffic: Traffic,
        spare: Engine | None = None,
    ) -> None:
        self.name, self.version, self.traits = name, str(version), engine.traits
        self.signature, self.config, self._traffic = signature, config, traffic
        self.contract = Contract(signature, config, limits)
        shared = signature, config, limits, traffic
        self._main = Scheduler(name, engine, *shared)
        self._spare = Scheduler(name, spare, *shared, is_spare=True) if spare else None

    def admit(self, size: int, client: Client, started: float) -> Ticket:
        """Let a request begin to arrive, or count it as refused and raise QueueFull.

        `size` is its bytes, or 0 if they are not known yet. `started` is when it began, by
        `perf_counter`.
        """
        try:
            self._main.admission.expect(size)
        except QueueFull as error:
            self._traffic.count_failure(error, perf_counter() - started)
            raise
        return Ticket(self._main, self._spare, client, started)

    async def close(self) -> None:
        """Free the engines once the requests that have a place in a queue have their answers."""
        try:
            await self._main.close()
        finally:
            if self._spare:
                await self._spare.close()
