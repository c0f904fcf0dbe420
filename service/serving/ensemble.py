"""Answers an ensemble's requests. Each step is a request to its model, like any client's."""

import asyncio
from collections.abc import Mapping, Sequence
from time import perf_counter

from engines.backends.base import Traits
from engines.datatypes import Array
from engines.errors import BadInput
from engines.records.signature import shapes_of
from engines.text import format_shape, quote
from service.errors import BadRequest, TooLarge, describe
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
from service.serving.admission import Admission
from service.serving.composing import Composite, Holding, Reply, all_of, holding
from service.serving.contract import Contract
from service.serving.endpoint import Endpoint
from service.serving.request import Request
from service.serving.scheduler import Means
from service.serving.wiring import Wiring, order_of, title_of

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
        self._endpoints, self._batch_changes = endpoints, wiring.batch_changes
        self._has_rows = bool(config.max_batch_size)

    async def answer(self, request: Request) -> Sequence[Array]:
        started, wanted, needed = perf_counter(), set(request.outputs), {}
        for index in self._last_first:  # Only the steps that lead to the requested outputs run.
            step = self._steps[index]
            if outputs := [name for name, tensor in step.outputs.items() if tensor in wanted]:
                needed[index] = outputs
                wanted.update(step.inputs.values())
        tensors = {name: asyncio.get_running_loop().create_future() for name in wanted}
        for name in wanted & request.inputs.keys():
            tensors[name].set_result(request.inputs[name])
        with holding(self.budget) as held:
            await all_of([self._run(*each, tensors, request, held) for each in needed.items()])
        rows = len(next(iter(request.inputs.values()))) if self._has_rows else 1
        self.traffic.queue.observe(0)
        self.traffic.count_run(perf_counter() - started, rows, 1)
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
            for name, change in self._batch_changes[index].items():
                inputs[name] = inputs[name][None] if change > 0 else _only_row(name, inputs[name])
            results = await _ask(endpoint, _StepCodec(endpoint, inputs, outputs, request.timeout))
        except (BadRequest, BadInput, TooLarge) as error:
            kind = TooLarge if describe(error) == ("too large", str(error)) else BadRequest
            raise kind(f"In {title_of(index, step)}: {error}") from None
        held.add(results)
        for name, result in zip(outputs, results, strict=True):
            if not (tensor := tensors[step.outputs[name]]).done():
                tensor.set_result(result)


def _only_row(name: str, array: Array) -> Array:
    if len(array) != 1:
        raise BadRequest(
            f"The model has no batch axis, so input {quote(name)} must get one row, but got "
            f"{format_shape(array.shape)}."
        )
    return array.reshape(array.shape[1:])


async def _ask(endpoint: Endpoint, codec: "_StepCodec") -> Sequence[Array]:
    ticket = endpoint.admit(codec.size, reply := Reply(), perf_counter())
    ticket.start(codec.size, codec)
    try:
        return await reply.outcome
    finally:
        if not reply.has_come:
            ticket.abandon()


class _StepCodec:
    """Holds tensors to a model's contract, as a front end does once it has decoded them."""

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
        contract = self._contract
        sent = {n: x.reshape(contract.inputs[n].fit(x.shape)) for n, x in self._inputs.items()}
        shapes, inputs = contract.check_shapes(shapes_of(sent)), contract.defaults | sent
        if contract.reads_values:
            contract.check_values(inputs)
        memory = contract.estimate(shapes, self._outputs, (), inputs)
        return Request(inputs, self._outputs, self._timeout, *memory)

    def is_slow_to_encode(self, results: Sequence[Array]) -> bool:
        return False

    def encode(self, results: Sequence[Array]) -> Sequence[Array]:
        reshaped = self._contract.reshaped_outputs
        return [
            x.reshape(reshaped[name].to_client(x.shape)) if name in reshaped else x
            for name, x in zip(self._outputs, results, strict=True)
        ]
