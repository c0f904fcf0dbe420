"""An adapter's encoder as an engine, so that it is loaded, queued and given memory like a model."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from engines.adapters.encoded import Encoded, Encoder
from engines.adapters.encoders import open_encoder
from engines.backends.base import Engine, Traits
from engines.datatypes import Array
from engines.records.signature import Signature
from engines.resources import usable_cores
from service.serving.budget import Amount
from service.serving.request import Request
from service.serving.residence import Supplier


class EncoderSupplier:
    """`tokenizer` is called on a thread, and gives the file if the adapter has one."""

    is_capped = False

    def __init__(
        self,
        signature: Signature,
        model: Supplier,
        tokenizer: Callable[[], Path | None],
        most_pixels: int,
    ) -> None:
        assert signature.adapter
        texts = signature.adapter.texts
        # The bytes of an image say nothing of the time that it takes, so none is run on the loop.
        self.traits = Traits(signature.adapter.kind, "cpu", may_run_inline=bool(texts))
        self.size = Amount(texts.table_bytes if texts else 0)
        self._open = lambda: open_encoder(signature, tokenizer(), most_pixels)
        self._model = model

    @property
    def is_live(self) -> bool:
        return self._model.is_live

    async def open(self) -> Engine:
        return _EncoderEngine(await asyncio.to_thread(self._open), self.traits)

    def give_up_on_run(self, *, is_overdue: bool) -> bool:
        return False  # The limits on pixels and characters see to its end.


def request_to_encode(
    item: str | bytes, inputs: Sequence[str], granted_bytes: int, timeout: float | None
) -> Request:
    given = {"item": np.array([item], object), "granted": np.array(granted_bytes)}
    return Request(given, inputs, timeout, peak=granted_bytes)


def as_encoded(inputs: Sequence[str], results: Sequence[Array]) -> Encoded:
    return Encoded(dict(zip(inputs, results, strict=False)), results[-1].item())


class _EncoderEngine:
    """Its outputs are the model's inputs, and after them the places of the tokens."""

    def __init__(self, encoder: Encoder, traits: Traits) -> None:
        self._encoder, self.traits, self.concurrency = encoder, traits, usable_cores()

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        tensors, tokens = self._encoder.encode(inputs["item"][0], int(inputs["granted"]))
        return [*(tensors[name] for name in outputs), np.array(tokens, object)]

    def close(self) -> None:
        """Its memory goes with the last reference to it."""
