"""A front end that carries tensors as they are."""

import asyncio
from time import perf_counter

from service.limits import MemoryLimits, RequestLimits
from service.serving.budget import Amount, Budget
from service.serving.request import Request
from service.serving.runner import Runner
from service.serving.scheduler import Means


def means(limits=None, total=1 << 40, **memory):
    limits = limits or RequestLimits()
    return Means(limits, Budget(Amount(total), MemoryLimits(**memory)), Runner(limits.run_seconds))


class Supplying:
    """Supplies the engine that a function opens."""

    is_live, is_capped = True, False

    def __init__(self, open_engine, traits, size=0):
        self._open, self.traits, self.size = open_engine, traits, Amount(size)

    async def open(self):
        return await asyncio.to_thread(self._open)

    def give_up_on_run(self, *, is_overdue):
        return False


class _Carrier:
    is_slow_to_decode = False

    def __init__(self, request):
        self.future = asyncio.get_running_loop().create_future()
        self.answer, self.refuse = self.future.set_result, self.future.set_exception
        self.decode, self.encode = lambda: request, list

    def is_slow_to_encode(self, results):
        return False


def ask(endpoint, inputs, outputs, **more):
    """A future of the results. The request is in its queue when this returns."""
    carrier = _Carrier(Request(inputs, outputs, **more))
    endpoint.admit(0, carrier, perf_counter()).start(0, carrier)
    return carrier.future
