"""One ready version, as every front end sees it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import reduce
from time import perf_counter

from engines.backends.base import Traits
from engines.records.signature import Signature
from service.errors import QueueFull
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
from service.serving.adapting import Adapting
from service.serving.budget import Amount
from service.serving.contract import Contract
from service.serving.residence import Supplier
from service.serving.scheduler import Means, Scheduler
from service.serving.ticket import Client, Queue, Ticket


class Endpoint(ABC):
    """It answers whether or not its engine is in memory: a request has it loaded."""

    def __init__(
        self,
        name: str,
        version: int,
        signature: Signature,
        config: ModelConfig,
        traits: Traits,
        means: Means,
        main: Queue,
        spare: Queue | None = None,
    ) -> None:
        self.name, self.version, self.traits = name, str(version), traits
        self.signature, self.config = signature, config
        self.contract = Contract(signature, config, means.limits, means.budget.total.cpu)
        self._queues = main, spare
        self._users: set[asyncio.Event] = set()

    @property
    @abstractmethod
    def is_resident(self) -> bool: ...

    @property
    def size(self) -> Amount:
        """What its own engines have in memory now."""
        return Amount()

    def admit(self, size: int, client: Client, started: float) -> Ticket:
        """Let a request begin to arrive, or count it as refused and raise QueueFull.

        `size` is its bytes, or 0 if they are not known yet. `started` is when it began, by
        `perf_counter`.
        """
        main, spare = self._queues
        try:
            main.admission.expect(size)
        except QueueFull as error:
            main.traffic.count_failure(error, perf_counter() - started)
            raise
        return Ticket(main, spare, client, started)

    def keep_open(self) -> Callable[[], None]:
        """For an ensemble, which calls the result once it will send no more requests."""
        self._users.add(released := asyncio.Event())

        def release() -> None:
            self._users.discard(released)
            released.set()

        return release

    async def close(self) -> None:
        """Free the engines once the requests that have a place in a queue have their answers."""
        while self._users:
            await next(iter(self._users)).wait()
        await self._close()

    @abstractmethod
    async def _close(self) -> None: ...


class ModelEndpoint(Endpoint):
    """`spare` answers the requests that lie beyond the ranges of `main`. It gets a queue of its
    own, so that neither its load nor its slower runs hold up other requests. `encoder` is for a
    signature with an adapter.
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
        encoder: Supplier | None = None,
    ) -> None:
        shared = signature, config, means, traffic
        self._main = Scheduler(name, main, *shared)
        self._spare = Scheduler(name, spare, *shared, is_spare=True) if spare else None
        self._adapting = encoder and Adapting(
            name, signature, encoder, means, self._main, self._spare
        )
        self._encoding = self._adapting.encoding if self._adapting else None
        queues = (self._adapting, None) if self._adapting else (self._main, self._spare)
        super().__init__(name, version, signature.as_served(), config, main.traits, means, *queues)

    @property
    def is_resident(self) -> bool:
        return self._main.residence.engine is not None

    @property
    def size(self) -> Amount:
        residences = [each.residence for each in (self._main, self._spare, self._encoding) if each]
        return reduce(Amount.plus, (each.size for each in residences if each.engine), Amount())

    async def load_if_room(self, *, evict: bool) -> None:
        """For an endpoint that takes no requests yet."""
        try:
            await self._main.residence.load_if_room(evict=evict)
            if self._encoding:
                await self._encoding.residence.load_if_room(evict=False)
        except BaseException:
            await self._main.residence.close()
            raise

    async def _close(self) -> None:
        async with AsyncExitStack() as closing:
            for scheduler in filter(None, [self._encoding, self._spare, self._main]):
                closing.push_async_callback(scheduler.close)
            if self._adapting:
                await self._adapting.ended()
