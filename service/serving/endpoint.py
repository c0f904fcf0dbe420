"""One ready version, as every front end sees it."""

from functools import reduce
from time import perf_counter

from engines.records.signature import Signature
from service.errors import QueueFull
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
from service.serving.budget import Amount
from service.serving.contract import Contract
from service.serving.residence import Supplier
from service.serving.scheduler import Means, Scheduler
from service.serving.ticket import Client, Ticket


class Endpoint:
    """It answers whether or not its engine is in memory: a request has it loaded.

    `spare` answers the requests that lie beyond the ranges of `main`. It gets a queue of its
    own, so that neither its load nor its slower runs hold up other requests.
    """

    def __init__(
        self,
        name: str,
        version: int,
        main: Supplier,
        signature: Signature,
        config: ModelConfig,
        means: Means,
        traffic: Traffic,
        spare: Supplier | None = None,
    ) -> None:
        self.name, self.version, self.traits = name, str(version), main.traits
        self.signature, self.config, self._traffic = signature, config, traffic
        self.contract = Contract(signature, config, means.limits, means.budget.total.cpu)
        shared = signature, config, means, traffic
        self._main = Scheduler(name, main, *shared)
        self._spare = Scheduler(name, spare, *shared, is_spare=True) if spare else None

    @property
    def is_resident(self) -> bool:
        return self._main.residence.engine is not None

    @property
    def size(self) -> Amount:
        """What its engines have in memory now."""
        residences = [each.residence for each in (self._main, self._spare) if each]
        return reduce(Amount.plus, (each.size for each in residences if each.engine), Amount())

    async def load_if_room(self, *, evict: bool) -> None:
        """For an endpoint that takes no requests yet."""
        await self._main.residence.load_if_room(evict=evict)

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
