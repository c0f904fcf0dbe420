"""What adapters and ensembles share: a request that is answered by several runs."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from engines.datatypes import Array
from engines.records.signature import shapes_of
from service.errors import QueueTimeout
from service.metrics.traffic import Traffic
from service.serving.admission import Admission
from service.serving.budget import Budget
from service.serving.contract import Contract
from service.serving.request import Caller, Request


class Composite(ABC):
    """Takes a scheduler's place for a ticket, and gives each request a task."""

    def __init__(self, admission: Admission, traffic: Traffic, budget: Budget) -> None:
        self.admission, self.traffic, self.budget = admission, traffic, budget
        self._tasks: dict[Request, asyncio.Task[Sequence[Array]]] = {}

    @abstractmethod
    async def answer(self, request: Request) -> Sequence[Array]:
        """It is cancelled if the client leaves."""

    def is_built_for(self, request: Request) -> bool:
        return True

    def submit(self, request: Request, caller: Caller) -> None:
        request.caller = caller
        self._tasks[request] = task = asyncio.create_task(self.answer(request))
        task.add_done_callback(partial(self._settle, request))

    def withdraw(self, request: Request) -> None:
        request.caller = None
        if task := self._tasks.get(request):
            task.cancel()

    async def ended(self) -> None:
        """Wait until the requests that were admitted have their answers, or have been dropped."""
        await self.admission.emptied()
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    def _settle(self, request: Request, task: asyncio.Task[Sequence[Array]]) -> None:
        del self._tasks[request]
        caller, request.caller = request.caller, None
        error = None if task.cancelled() else task.exception()
        if caller and isinstance(error, Exception):
            caller.fail(error)
        elif caller and not task.cancelled():
            caller.finish(task.result())


class Reply:
    """What a scheduler or a ticket calls back, for a task to await as `outcome`."""

    def __init__(self) -> None:
        self.outcome: asyncio.Future[Sequence[Array]] = asyncio.get_running_loop().create_future()
        self.has_come = False

    def finish(self, results: Sequence[Array]) -> None:
        self.has_come = True
        if not self.outcome.done():
            self.outcome.set_result(results)

    def fail(self, error: Exception) -> None:
        self.has_come = True
        if not self.outcome.done():
            self.outcome.set_exception(error)

    def answer(self, encoded: Sequence[Array]) -> None:
        self.finish(encoded)

    def refuse(self, error: Exception) -> None:
        self.fail(error)


class Turns:
    """Lets work begin in the order that it came, while its weights fit. One may always go alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._taken, self._holders = capacity, 0, 0
        self._waiting: dict[asyncio.Future[int], Callable[[], int]] = {}

    @asynccontextmanager
    async def take(self, weigh: Callable[[], int], timeout: float | None) -> AsyncIterator[None]:
        """`weigh` is asked when the turn has come. Raises QueueTimeout after the timeout."""
        turn: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._waiting[turn] = weigh
        self._advance()
        try:
            if not turn.done() and not (await asyncio.wait([turn], timeout=timeout))[0]:
                raise QueueTimeout.after(timeout)
            yield
        finally:
            if turn.done():
                self._holders -= 1
                self._taken -= turn.result()
            else:
                del self._waiting[turn]
            self._advance()

    def _advance(self) -> None:
        while self._waiting:
            turn = next(iter(self._waiting))
            weight = min(self._waiting[turn](), self._capacity)
            if self._holders and self._taken + weight > self._capacity:
                return
            del self._waiting[turn]
            self._holders += 1
            self._taken += weight
            turn.set_result(weight)


class Holding:
    """Tensors that wait between two runs, and meanwhile count against the budget."""

    def __init__(self, budget: Budget) -> None:
        self.bytes, self._budget = 0, budget

    def add(self, arrays: Iterable[Array]) -> None:
        self.bytes += (size := sum(array.nbytes for array in arrays))
        self._budget.hold_answer(size)


@contextmanager
def holding(budget: Budget) -> Iterator[Holding]:
    held = Holding(budget)
    try:
        yield held
    finally:
        budget.drop_answer(held.bytes)


def checked_request(
    contract: Contract, inputs: Mapping[str, Array], outputs: Sequence[str], timeout: float | None
) -> Request:
    """Hold tensors to a model's contract, as a front end does with those that it decodes."""
    sent = {name: x.reshape(contract.inputs[name].fit(x.shape)) for name, x in inputs.items()}
    shapes, inputs = contract.check_shapes(shapes_of(sent)), contract.defaults | sent
    if contract.reads_values:
        contract.check_values(inputs)
    return Request(inputs, outputs, timeout, *contract.estimate(shapes, outputs, (), inputs))


async def all_of(work: Sequence[Coroutine[Any, Any, None]]) -> None:
    """Side by side. The first failure cancels the rest, and is raised once they have ended."""
    if len(work) == 1:
        return await work[0]
    tasks = list(map(asyncio.create_task, work))
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return None
