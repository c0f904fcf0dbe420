"""Answers requests of sentences or images. Each is encoded and queued by itself, as one row."""

import asyncio
import math
from collections.abc import Iterator, Sequence

from engines.adapters import answers
from engines.adapters.encoded import BYTES_PER_CHARACTER, Encoded, NeedsMemory
from engines.datatypes import Array
from engines.errors import BadInput, OutOfRange
from engines.records.signature import Signature
from service.errors import BadRequest, TooLarge
from service.limits import MIB
from service.metrics.traffic import Traffic
from service.model_config import ModelConfig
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
from service.serving.encoding import as_encoded, request_to_encode
from service.serving.request import Request
from service.serving.residence import Supplier
from service.serving.scheduler import Means, Scheduler
from service.serving.sizes import in_mib, outputs_too_large

# What encoding an item is granted at first. A larger one says what it needs, and is queued again.
_FIRST_GRANT = 16 * MIB
_MOST_TEXTS_AT_ONCE = 256
_USUAL_PIXELS = 800, 1344  # Where each image decides its size.
_NO_PORTS = Signature(inputs=[], outputs=[])


class Adapting(Composite):
    """`main` and `spare` run the model, whose own inputs and outputs `signature` has."""

    def __init__(
        self,
        name: str,
        signature: Signature,
        encoder: Supplier,
        means: Means,
        main: Scheduler,
        spare: Scheduler | None,
    ) -> None:
        super().__init__(main.admission, main.traffic, main.budget)
        assert signature.adapter
        self.encoding = Scheduler(name, encoder, _NO_PORTS, ModelConfig(), means, Traffic())
        self._adapter, self._main, self._spare = signature.adapter, main, spare
        self._contract = Contract(signature, ModelConfig(), means.limits)
        self._inputs, self._most_output = self._adapter.inputs, means.limits.output_bytes
        self._room = self.budget.total.cpu - main.residence.size.cpu - encoder.size.cpu
        # Items beyond these wait as they came, since a small file can make a large tensor.
        self._width = _MOST_TEXTS_AT_ONCE
        if images := self._adapter.images:
            each = 4 * images.channels * math.prod(images.recipe.fixed_size or _USUAL_PIXELS)
            self._width = max(min(2 * means.limits.batch_rows, self._room // 8 // each), 1)
        self._turns = Turns(self._width)

    async def answer(self, request: Request) -> Sequence[Array]:
        items = request.inputs[self._adapter.kind].ravel().tolist()
        if not items:
            raise BadRequest(f"Expected at least one {self._adapter.kind}, but got none.")
        rows: list[Sequence[Array]] = [()] * len(items)

        async def work(places: Iterator[int], held: Holding) -> None:
            for place in places:
                kind = self._adapter.kind
                subject = f"{kind.title()} {place + 1:,}" if len(items) > 1 else f"The {kind}"
                rows[place] = await self._answer_item(request, items[place], subject, len(items))
                held.add(rows[place])
                self._check_size(held.bytes, request)

        # In the order of their lengths, texts find others to share a run with.
        places = iter(sorted(range(len(items)), key=lambda place: len(items[place])))
        with holding(self.budget) as held:
            await all_of([work(places, held) for _ in range(min(len(items), self._width))])
            if len(rows) == 1:
                return rows[0]
            self._check_size(size := answers.stacked_bytes(rows), request)
            if size < MIB:
                return answers.stack(self._adapter, request.outputs, rows)
            return await asyncio.to_thread(answers.stack, self._adapter, request.outputs, rows)

    async def _answer_item(
        self, request: Request, item: str | bytes, subject: str, count: int
    ) -> Sequence[Array]:
        async with self._turns.take(lambda: 1, request.timeout):
            inputs, tokens = await self._encode(item, subject, request.timeout)
            with holding(self.budget) as held:
                held.add(inputs.values())
                results = await self._run(self._row(request, inputs, subject, count))
        return answers.finish(self._adapter, request.outputs, results, tokens)

    async def _encode(self, item: str | bytes, subject: str, timeout: float | None) -> Encoded:
        granted = min(_FIRST_GRANT, self._room // 4)
        if self._adapter.texts:
            granted = min(granted, len(item) * BYTES_PER_CHARACTER)
        while True:
            request = request_to_encode(item, self._inputs, granted, timeout)
            try:
                return as_encoded(self._inputs, await _result_of(self.encoding, request))
            except NeedsMemory as more:
                granted = more.args[0]
            except BadInput as error:
                raise type(error)(f"{subject} {error}") from None
            if granted > self._room:
                raise self._too_large(f"{subject} needs about {in_mib(granted)} to be decoded")

    def _row(self, request: Request, inputs: dict[str, Array], subject: str, count: int) -> Request:
        outputs = answers.outputs_to_run(self._adapter, request.outputs)
        try:
            row = checked_request(self._contract, inputs, outputs, request.timeout)
        except BadRequest as error:
            raise BadRequest(f"{subject} does not fit the model. {error}") from None
        row.part = 1 / count
        return row

    async def _run(self, row: Request) -> Sequence[Array]:
        if not self._spare or self._main.is_built_for(row):
            try:
                return await _result_of(self._main, row)
            except OutOfRange:  # A later stage can refuse what lies within the model's ranges.
                if not self._spare:
                    raise
        return await _result_of(self._spare, row)

    def _check_size(self, size: int, request: Request) -> None:
        """The rows, the whole of them and its text exist at once."""
        if size > self._most_output:
            raise outputs_too_large(size, self._most_output)
        if (needed := 2 * size + request.answer) > self._room:
            raise self._too_large(f"The answer needs over {in_mib(needed)}")

    def _too_large(self, need: str) -> TooLarge:
        return TooLarge(
            f"{need}, but the model leaves {in_mib(self._room)} of {in_mib(self.budget.total.cpu)} "
            f"(--memory-budget). Send smaller inputs."
        )


async def _result_of(scheduler: Scheduler, request: Request) -> Sequence[Array]:
    scheduler.submit(request, reply := Reply())
    try:
        return await reply.outcome
    finally:
        scheduler.withdraw(request)
