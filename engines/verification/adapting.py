"""Tries an adapter on the engine that will serve: whether it runs, and whether it may pad."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from engines.adapters import answers
from engines.adapters.items import SENTENCES, Items
from engines.adapters.padding import join, length_of, only_tokens
from engines.backends.base import Engine, Traits
from engines.comparison.differences import compare
from engines.datatypes import Array
from engines.errors import BadInput, ModelRefused, OutOfMemory, OutOfRange
from engines.records.adapters import Texts
from engines.records.signature import Signature, misfit, shapes_of
from engines.records.verification import Tolerances
from engines.reference.floats import is_float
from engines.text import quote

_LONGEST_PADDED = 512  # Tokens. Longer texts keep a device busy alone.
_USUAL_TOKENS = 48
_SHORTEST = "a"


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


def check_least_length(engine: Engine, items: Items, tolerances: Tolerances) -> None:
    """Raises ModelRefused if filling a short text up to the least length may change its answer.

    `engine` must take any shape that the graph does.
    """
    texts, outputs = _texts_and_outputs(items.signature)
    try:
        inputs, tokens = items.encoder.encode(_SHORTEST)
    except BadInput:
        return
    if tokens.stop - tokens.start == texts.least_tokens or texts.least_tokens == 1:
        return
    defaults, lead = (
        items.signature.default_inputs(),
        f"Padding a text to {texts.least_tokens} tokens",
    )

    def answer(given: Mapping[str, Array]) -> list[Array]:
        results = engine.run(defaults | dict(given), outputs)
        return [_on_tokens(result, texts.least_tokens, tokens) for result in results]

    try:
        padded = answer(inputs)
    except BadInput:
        return
    try:
        alone = answer({name: row[:, tokens] for name, row in inputs.items()})
    except BadInput:  # The graph takes no shorter text, so its author meant it to be padded.
        if texts.pad_id is not None:
            return
        ids = next(name for name, role in texts.inputs.items() if role == "ids")
        other = np.ones_like(inputs[ids])
        other[:, tokens] = inputs[ids][:, tokens]
        if changed := _changed(outputs, padded, answer(inputs | {ids: other}), tolerances):
            raise ModelRefused(
                f"{lead} takes a token that the tokenizer does not name, and {quote(changed)} "
                f"depends on it. Save the tokenizer with the padding that the model was trained on."
            ) from None
        return
    changed = _changed(outputs, alone, padded, tolerances)
    if why := f"changes {quote(changed)}" if changed else _why_unshown(texts, padded):
        raise ModelRefused(f"{lead} {why}. Let the range of the tokens start at 1.")


def try_padding(engine: Engine, items: Items, tolerances: Tolerances) -> tuple[int, str]:
    """The length to which texts may be padded, and a sentence on it. Rows must be independent.

    A very short text and a usual one run alone, and then padded beside a long one.
    """
    signature, (texts, outputs) = items.signature, _texts_and_outputs(items.signature)
    apart = "Only texts of one length share a run, as"
    if not texts.inputs.keys() <= set(signature.batched_inputs):
        return 0, f"{apart} an input has no batch axis."
    most, longest = _most_tokens(signature, engine), 0
    try:
        short = [_tokens(items, text, most) for text in (SENTENCES[0], SENTENCES[2])]
        for size in sorted({min(_USUAL_TOKENS, most), most}):
            long = _tokens(items, " ".join(SENTENCES * (size // 16 + 1)), size)
            for row in short if size <= _USUAL_TOKENS else short[:1]:
                alone, together = (engine.run(x, outputs) for x in (row, join(texts, [row, long])))
                kept = slice(length_of(texts, row))
                pairs = zip(outputs, together, strict=True)
                padded = [only_tokens(texts, name, result[:1], kept) for name, result in pairs]
                if changed := _changed(outputs, alone, padded, tolerances):
                    return 0, f"{apart} padding changes {quote(changed)}."
                if why := _why_unshown(texts, alone):
                    return 0, f"{apart} padding {why}."
            longest = length_of(texts, long)
    except (BadInput, OutOfMemory) as error:
        if not longest:
            return 0, f"{apart} padding could not be tried. {error}"
    return (
        longest,
        f"Padding to {longest} tokens changes nothing, so texts of any length share one.",
    )


def _texts_and_outputs(signature: Signature) -> tuple[Texts, Sequence[str]]:
    assert signature.adapter
    assert signature.adapter.texts
    names = [port.name for port in signature.outputs]
    return signature.adapter.texts, answers.outputs_to_run(signature.adapter, names)


def _changed(
    outputs: Sequence[str], one: Sequence[Array], other: Sequence[Array], tolerances: Tolerances
) -> str | None:
    trios = zip(outputs, one, other, strict=True)
    return next((name for name, a, b in trios if compare(a, b, tolerances).problem), None)


def _why_unshown(texts: Texts, results: Sequence[Array]) -> str | None:
    """Why a few runs that agree are no evidence. A label survives most changes by luck."""
    if "mask" not in texts.inputs.values():
        return "cannot be masked"
    return None if any(map(is_float, results)) else "cannot be judged by outputs with no floats"


def _on_tokens(result: Array, length: int, tokens: slice) -> Array:
    """Without the places of padding, on each axis that is as long as the padded text."""
    places = (
        tokens if axis and size == length else slice(None) for axis, size in enumerate(result.shape)
    )
    return result[tuple(places)]


def _most_tokens(signature: Signature, engine: Engine) -> int:
    texts, _ = _texts_and_outputs(signature)
    most = min(texts.most_tokens or _LONGEST_PADDED, _LONGEST_PADDED)
    if engine.traits.bound_to_ranges:
        name = next(iter(texts.inputs))
        most = min(most, max(profile[name].max[1] for profile in signature.profiles))
    return most


def _tokens(items: Items, text: str, most: int) -> dict[str, Array]:
    inputs = {name: row[:, :most] for name, row in items.encoder.encode(text).inputs.items()}
    return items.signature.default_inputs() | inputs
