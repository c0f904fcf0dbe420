"""Tries an adapter on the engine that will serve: whether it runs, and whether it may pad."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from engines.adapters import answers
from engines.adapters.items import SENTENCES, Items
from engines.adapters.padding import join, length_of, only_tokens
from engines.backends.base import Engine, Traits
from engines.comparison.differences import compare
from engines.datatypes import Array
from engines.errors import BadInput, ModelRefused, OutOfMemory, OutOfRange
from engines.records.signature import Signature, misfit, shapes_of
from engines.records.verification import Tolerances
from engines.text import quote

_LONGEST_PADDED = 512  # Tokens. Longer texts keep a device busy alone.
_USUAL_TOKENS = 48


@dataclass
class AdaptedEngine:
    """A model behind its adapter, an item at a time. A server queues each item instead."""

    engine: Engine
    items: Items
    concurrency: int = 1

    @property
    def traits(self) -> Traits:
        return self.engine.traits

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        adapter, defaults = self.items.signature.adapter, self.items.signature.default_inputs()
        assert adapter
        rows = []
        for item in inputs[adapter.kind]:
            tensors, tokens = self.items.encoder.encode(item)
            results = self.engine.run(defaults | tensors, answers.outputs_to_run(adapter, outputs))
            rows.append(answers.finish(adapter, outputs, results, tokens))
        return answers.stack(adapter, outputs, rows)

    def close(self) -> None:
        self.engine.close()


def try_adapter(engine: Engine, items: Items) -> None:
    """Raises ModelRefused if the model cannot run what its adapter makes of an ordinary item."""
    signature = items.signature
    assert signature.adapter
    try:
        inputs = signature.default_inputs() | items.encoder.encode(items.made_up()[1]).inputs
    except BadInput:  # A tokenizer may know no English.
        return
    shapes, axes = shapes_of(inputs), signature.bounded_axes
    reasons = [misfit(profile, shapes, axes=axes) for profile in signature.profiles]
    try:
        if not all(reasons):
            engine.run(inputs, [port.name for port in signature.outputs])
            return
    except OutOfRange:  # Beyond a default range, another engine answers.
        return
    except BadInput as error:
        reasons = [str(error)]
    raise ModelRefused(
        f"The model cannot run an ordinary {signature.adapter.kind} as its adapter gives it. "
        f"{reasons[0]}"
    )


def try_padding(engine: Engine, items: Items, tolerances: Tolerances) -> tuple[int, str]:
    """The length to which texts may be padded, and a sentence on it. Rows must be independent.

    A very short text and a usual one run alone, and then padded beside a long one.
    """
    signature = items.signature
    assert signature.adapter
    texts = signature.adapter.texts
    assert texts
    apart = "Only texts of one length share a run, as"
    if not texts.inputs.keys() <= set(signature.batched_inputs):
        return 0, f"{apart} an input has no batch axis."
    outputs = answers.outputs_to_run(signature.adapter, [port.name for port in signature.outputs])
    most, longest = _most_tokens(signature, engine), 0
    try:
        short = [_tokens(items, text, most) for text in (SENTENCES[0], SENTENCES[2])]
        for size in sorted({min(_USUAL_TOKENS, most), most}):
            long = _tokens(items, " ".join(SENTENCES * (size // 16 + 1)), size)
            rows = [*short, long] if size <= _USUAL_TOKENS else [short[0], long]
            for row in rows[:-1]:
                alone, together = (engine.run(x, outputs) for x in (row, join(texts, [row, long])))
                for name, expected, padded in zip(outputs, alone, together, strict=True):
                    actual = only_tokens(texts, name, padded[:1], slice(length_of(texts, row)))
                    if compare(expected, actual, tolerances).problem:
                        return 0, f"{apart} padding changes {quote(name)}."
            longest = length_of(texts, long)
    except (BadInput, OutOfMemory) as error:
        if not longest:
            return 0, f"{apart} padding could not be tried. {error}"
    return (
        longest,
        f"Padding to {longest} tokens changes nothing, so texts of any length share one.",
    )


def _most_tokens(signature: Signature, engine: Engine) -> int:
    assert signature.adapter
    texts = signature.adapter.texts
    assert texts
    most = min(texts.most_tokens or _LONGEST_PADDED, _LONGEST_PADDED)
    if engine.traits.bound_to_ranges:
        name = next(iter(texts.inputs))
        most = min(most, max(profile[name].max[1] for profile in signature.profiles))
    return most


def _tokens(items: Items, text: str, most: int) -> dict[str, Array]:
    inputs = {name: row[:, :most] for name, row in items.encoder.encode(text).inputs.items()}
    return items.signature.default_inputs() | inputs
