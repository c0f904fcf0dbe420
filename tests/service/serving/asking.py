"""A front end that carries tensors as they are."""

import asyncio
from time import perf_counter

from service.serving.request import Request


class _Carrier:
    is_slow_to_decode = False

    def __init__(self, request):
        self.future = asyncio.get_running_loop().create_future()
        self.answer, self.refuse = self.future.set_result, self.future.set_exception
        self.decode, self.encode = lambda: request, list

    def is_slow_to_encode(self, results):
        return False


def ask(endpoint, inputs, outputs):
    """A future of the results. The request is in its queue when this returns."""
    carrier = _Carrier(Request(inputs, outputs))
    endpoint.admit(0, carrier, perf_counter()).start(0, carrier)
    return carrier.future
