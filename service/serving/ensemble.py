"""Answers an ensemble's requests. Each step is a request to its model, like any client's."""

import asyncio
import copy
import math
import sys
from collections.abc import Mapping, Sequence
from time import perf_counter

from engines.backends.base import Traits
from engines.datatypes import Array
from engines.errors import BadInput
from engines.text import format_shape, quote
from service.errors import BadRequest, ServiceError
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig, fits
from service.serving.admission import Admission
from service.serving.composing import (
    Composite,
    Holding,
    Reply,
    Turns,
    all_of,
    checked_request,
    holding,
)
from service.serving.contract import Contract
from service.serving.endpoint import Endpoint
from service.serving.pace import SMOOTHING
from service.serving.request import Request
from service.serving.scheduler import Means
from service.serving.wiring import Change, Wiring, order_of, title_of

ENSEMBLE = "ensemble"


class EnsembleEndpoint(Endpoint):
    """Its `steps` never change, and stay open until it closes. So a request sees one of each."""

    def __init__(
        self,
        name: str,
        version: int,
        config: ModelConfig,
        wiring: Wiring,
        steps: Sequence[Endpoint],
        means: Means,
        traffic: Traffic,
    ) -> None:
        on_gpu = any(step.traits.device == "gpu" for step in steps)
        admission = Admission(name, means.limits, config.max_queue_size)
        self.steps = list(steps)
        self._steps = _Steps(admission, traffic, means, config, wiring, self.steps)
        traits = Traits(ENSEMBLE, "gpu" if on_gpu else "cpu")
        super().__init__(name, version, wiring.signature, config, traits, means, self._steps)
        self._releases = [step.keep_open() for step in steps]

    @property
    def is_resident(self) -> bool:
        return all(step.is_resident for step in self.steps)

    async def _close(self) -> None:
        try:
            await self._steps.ended()
        finally:
            for release in self._releases:
                release()


class _Steps(Composite):
    def __init__(
        self,
        admission: Admission,
        traffic: Traffic,
        means: Means,
        config: ModelConfig,
        wiring: Wiring,
        endpoints: Sequence[Endpoint],
    ) -> None:
        super().__init__(admission, traffic, means.budget)
        assert config.ensemble
        self._steps, self._last_first = config.ensemble.steps, order_of(config.ensemble)[::-1]
        self._endpoints, self._wiring, self._has_rows = (
            endpoints,
            wiring,
            bool(config.max_batch_size),
        )
        self._declared = {port.name: port.shape or [] for port in wiring.signature.outputs}
        # Or the results of first steps could fill the budget, and leave later ones no room.
        self._turns = Turns(means.budget.total.cpu // 8)
        self._growth: float | None = None  # The bytes of all steps' results, for a byte of input.

    async def answer(self, request: Request) -> Sequence[Array]:
        size, arrived = sum(array.nbytes for array in request.inputs.values()) or 1, perf_counter()

        def weigh() -> int:
            return sys.maxsize if self._growth is None else math.ceil(self._growth * size)

        async with self._turns.take(weigh, request.timeout):
            started = perf_counter()
            with holding(self.budget) as held:
                results = await self._run_steps(request, held)
            self._growth = max(held.bytes / size, (self._growth or 0) * (1 - SMOOTHING))
        results = list(map(self._as_declared, request.outputs, results))
        rows = len(results[0]) if self._has_rows else 1
        self.traffic.queue.observe(started - arrived)
        self.traffic.count_run(perf_counter() - started, rows, 1)
        return results

    def _as_declared(self, name: str, result: Array) -> Array:
        result = _changed(f"output {quote(name)}", result, self._wiring.output_changes.get(name))
        dims = self._declared[name]
        if not fits(result.shape, [dim if isinstance(dim, int) else -1 for dim in dims]):
            raise BadRequest(
                f"For these inputs, output {quote(name)} is {format_shape(result.shape)}, but the "
                f"ensemble's configuration says {format_shape(dims)}."
            )
        return result

    async def _run_steps(self, request: Request, held: Holding) -> list[Array]:
        wanted, needed = set(request.outputs), {}
        for index in self._last_first:  # Only the steps that lead to the requested outputs run.
            step = self._steps[index]
            if outputs := [name for name, tensor in step.outputs.items() if tensor in wanted]:
                needed[index] = outputs
                wanted.update(step.inputs.values())
        tensors = {name: asyncio.get_running_loop().create_future() for name in wanted}
        for name in wanted & request.inputs.keys():
            tensors[name].set_result(request.inputs[name])
        await all_of([self._run(*each, tensors, request, held) for each in needed.items()])
        return [tensors[name].result() for name in request.outputs]

    async def _run(
        self,
        index: int,
        outputs: list[str],
        tensors: Mapping[str, asyncio.Future[Array]],
        request: Request,
        held: Holding,
    ) -> None:
        step, endpoint = self._steps[index], self._endpoints[index]
        inputs = {name: await tensors[source] for name, source in step.inputs.items()}
        try:
            for name, change in self._wiring.input_changes[index].items():
                inputs[name] = _changed(f"input {quote(name)}", inputs[name], change)
            results = await _ask(endpoint, _StepCodec(endpoint, inputs, outputs, request.timeout))
        except (ServiceError, BadInput) as error:
            named = copy.copy(error)  # Other requests may have been given the same one.
            named.args = (f"In {title_of(index, step)}: {error}",)
            raise named from None
        held.add(results)
        for name, result in zip(outputs, results, strict=True):
            if not (tensor := tensors[step.outputs[name]]).done():
                tensor.set_result(result)


def _changed(what: str, array: Array, change: Change | None) -> Array:
    if change == "add batch":
        return array[None]
    if change == "drop batch" and len(array) != 1:
        raise BadRequest(
            f"Expected one row for {what}, which has no batch axis, but got {len(array)}."
        )
    if change == "drop batch":
        return array.reshape(array.shape[1:])
    return array.ravel() if change == "flatten" else array


async def _ask(endpoint: Endpoint, codec: "_StepCodec") -> Sequence[Array]:
    ticket = endpoint.admit(codec.size, reply := Reply(), perf_counter())
    ticket.start(codec.size, codec)
    try:
        return await reply.outcome
    finally:
        if not reply.has_come:
            ticket.abandon()


class _StepCodec:
    is_slow_to_decode = False

    def __init__(
        self,
        endpoint: Endpoint,
        inputs: dict[str, Array],
        outputs: list[str],
        timeout: float | None,
    ) -> None:
        self.size = sum(array.nbytes for array in inputs.values())
        self._contract: Contract = endpoint.contract
        self._inputs, self._outputs, self._timeout = inputs, outputs, timeout

    def decode(self) -> Request:
        return checked_request(self._contract, self._inputs, self._outputs, self._timeout)

    def is_slow_to_encode(self, results: Sequence[Array]) -> bool:
        return False

    def encode(self, results: Sequence[Array]) -> Sequence[Array]:
        reshaped = self._contract.reshaped_outputs
        return [
            x.reshape(reshaped[name].to_client(x.shape)) if name in reshaped else x
            for name, x in zip(self._outputs, results, strict=True)
        ]
