"""Joins texts of different lengths, where verification has shown that padding changes nothing."""

from collections.abc import Iterator, Sequence
from itertools import islice

from engines.adapters.padding import join, length_of, only_tokens
from engines.backends.base import Engine, Traits
from engines.datatypes import Array
from engines.records.adapters import Texts
from engines.records.signature import Signature
from service.serving.batches import Batcher, check_rows
from service.serving.request import Request

# The tokens of padding that cost about as much as one more run. The GPU's is an estimate.
_WORTH_A_RUN = {"cpu": 10, "gpu": 1024}
_MOST_CONSIDERED = 512


class PaddingBatcher(Batcher):
    """Each request is one text."""

    def __init__(self, signature: Signature, traits: Traits, most_rows: int, texts: Texts) -> None:
        super().__init__(signature, traits, most_rows)
        self._texts, self._most_padding = texts, _WORTH_A_RUN[traits.device]

    def classify(self, request: Request) -> None:
        super().classify(request)
        request.tokens = length_of(self._texts, request.inputs)
        if request.group is not None and request.tokens <= self._texts.pads_to:
            request.group = [request.outputs]

    def gather(self, waiting: Iterator[Request], most_elements: float) -> list[Request]:
        """The oldest text, and those that are nearest to it in length."""
        batch = [longest := (first := next(waiting))]
        if first.group is None:
            return batch
        others = [each for each in islice(waiting, _MOST_CONSIDERED) if each.group == first.group]
        others.sort(key=lambda each: abs(each.tokens - first.tokens))
        tokens, most_rows = first.tokens, self._row_range(first)[1]
        for request in others[: self._most_rows - 1]:
            wider = request if request.tokens > longest.tokens else longest
            rows = len(batch) + 1
            if rows * wider.tokens - tokens - request.tokens > self._most_padding:
                continue
            allowed = most_rows if wider is longest else self._row_range(wider)[1]
            if rows <= allowed and rows * wider.size <= most_elements:
                batch.append(request)
                longest, most_rows, tokens = wider, allowed, tokens + request.tokens
        return batch

    def run_joined(self, engine: Engine, batch: list[Request]) -> list[Sequence[Array]]:
        texts, outputs = self._texts, batch[0].outputs
        results = engine.run(join(texts, [request.inputs for request in batch]), outputs)
        check_rows(results, len(batch))
        return [
            [
                only_tokens(texts, name, result[row : row + 1], slice(request.tokens))
                for name, result in zip(outputs, results, strict=True)
            ]
            for row, request in enumerate(batch)
        ]
