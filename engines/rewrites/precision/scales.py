"""Inputs that people send besides plain noise: zeros, tones, pixels and 16-bit audio."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import name_of
from engines.operators.traits import CASTS, MEASURES, MOVES, RESIZES, op_of
from engines.rules import Facts

_PIXELS, _AUDIO = (0, 255), (-32767, 32767)
_MASK = re.compile(r"masks?(?![a-z]|_im)")  # Neither `masked_image` nor `mask_image` is one.
_SOUND = re.compile(r"audio|wav(?!el)|pcm|speech|signal|sound|samples|input_values")
_FEATURES = re.compile(r"feat|mel|spec|embed|len")
_STATE = re.compile(r"past|cache|state|^[hc]_?\d*$")
_MOST_FEATURES = 4096
_SHORTEST_FRAME = 160  # 10 ms at 16 kHz.
_DARK = 0.01  # As a share of the scale. A zero could give a NaN, which hides all later ranges.


@dataclass(frozen=True)
class Probe:
    """A set of inputs to trace.

    Attributes:
        is_likely: Whether the changed inputs look like something that comes at this scale.
        is_sound: Whether they stand for a tone of any pitch.
    """

    title: str
    inputs: dict[str, Array]
    is_likely: bool = True
    is_sound: bool = False


def is_mask(value: ir.Value) -> bool:
    return bool(_MASK.search(name_of(value).lower()))


def unit_probes(model: ir.Model, facts: Facts, usual: Mapping[str, Array]) -> Iterator[Probe]:
    """What noise and a sample both miss: a pure tone, and zeros, which leave only the epsilons."""
    amounts = _amounts(model, facts)
    if zeros := {name: np.zeros_like(usual[name]) for name in map(name_of, amounts)}:
        yield Probe("inputs of zero", {**usual, **zeros})
    sounds = [name_of(value) for value in amounts if _is_waveform(value, facts)]
    if tones := {name: _loud(usual[name], -1, 1, np.random.default_rng(0)) for name in sounds}:
        yield Probe("a tone", {**usual, **tones}, is_sound=True)


def loud_probes(model: ir.Model, facts: Facts, usual: Mapping[str, Array]) -> Iterator[Probe]:
    """Copies of the usual inputs, in which those that carry amounts are as loud as can be."""
    amounts = _amounts(model, facts)
    sent = [v for v in model.graph.inputs if not (is_mask(v) or _is_own(v, model, facts))]
    pixels = [value for value in amounts if value in sent or not sent]
    sounds = [value for value in pixels if _is_waveform(value, facts)]
    scales = [("inputs from 0 to 255", _PIXELS, pixels), ("16-bit audio", _AUDIO, sounds)]
    for title, bounds, suited in scales:
        able = [v for v in amounts if v.dtype and float(v.dtype.max) >= bounds[1]]
        likely = [value for value in able if value in suited]
        names, rng = list(map(name_of, likely or able)), np.random.default_rng(0)
        for flips in _oppositions(len(names)):
            loud = {
                name: _loud(usual[name], *bounds, rng, flip=flip)
                for name, flip in zip(names, flips, strict=True)
            }
            yield Probe(title, {**usual, **loud}, bool(likely), is_sound=bounds == _AUDIO)


def _oppositions(count: int) -> Iterator[list[bool]]:
    """Which inputs to turn upside down: first none, for their sum, then for their differences.

    Any two positions differ in some bit, so a few runs set each input against each other one.
    """
    if count:
        yield [False] * count
        for bit in range((count - 1).bit_length()):
            yield [bool(position >> bit & 1) for position in range(count)]


def _loud(
    like: Array, low: int, high: int, rng: np.random.Generator, *, flip: bool = False
) -> Array:
    """Along the longest axis: an area at the top of the scale, an edge, and then harsh noise."""
    shape = like.shape or (1,)
    shares = np.clip(8 * rng.random(shape, np.float32) - 3, _DARK, 1)
    along = np.moveaxis(shares, int(np.argmax(shape)), 0)
    half = (len(along) + 1) // 2
    along[:half], along[half : half + len(along) // 8] = 1, _DARK
    shares = 1 + _DARK - shares if flip else shares
    low = max(low, 0) if like.dtype.kind == "u" else low
    return np.asarray(low + (high - low) * shares, like.dtype).reshape(like.shape)


def _amounts(model: ir.Model, facts: Facts) -> list[ir.Value]:
    """A mask needs something to mask, so a model's only input is none."""
    inputs = model.graph.inputs
    return [v for v in inputs if (len(inputs) == 1 or not is_mask(v)) and _is_amount(v, facts)]


def _is_own(value: ir.Value, model: ir.Model, facts: Facts) -> bool:
    """Whether a model computed it: another's hidden states, or this one's state on its last run.

    An agent's `state` is a picture of its world, so the name is not enough. A model gives its own
    state back, beside its result.
    """

    def form(tensor: ir.Value) -> list[int | None]:
        return [dim if isinstance(dim, int) else None for dim in facts[tensor].shape or ()]

    def fits(output: ir.Value) -> bool:
        ours, theirs = form(value), form(output)
        same = all(a == b or None in (a, b) for a, b in zip(ours, theirs, strict=False))
        return facts[output].shape is None or (same and len(ours) == len(theirs))

    name, outputs = name_of(value).lower(), model.graph.outputs
    is_given_back = len(outputs) > 1 and any(map(fits, outputs))
    return "hidden_state" in name or (bool(_STATE.search(name)) and is_given_back)


def _is_amount(value: ir.Value, facts: Facts) -> bool:
    """A float, or an integer that is only made into one. Others are masks, indices and sizes."""
    dtype = value.dtype
    if dtype is None or not (dtype.is_floating_point() or dtype.is_integer()):
        return False
    pending, seen = [value], {value}
    while pending:
        tensor = pending.pop()
        is_float = (found := facts[tensor].dtype) is not None and found.is_floating_point()
        for node, index in tensor.uses():
            op = op_of(node)
            if is_float and (op == "Range" or (op in RESIZES and index)):
                return False
            if op in CASTS or op == "Concat" or (op in MOVES and not index):
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
            elif not is_float and op not in MEASURES:
                return False
    return True


def _is_waveform(value: ir.Value, facts: Facts) -> bool:
    """By its type, its name, or one long axis beside the batch and at most two channels."""
    name, dims = name_of(value).lower(), facts[value].shape or ()
    if value.dtype == ir.DataType.INT16:
        return True
    if _FEATURES.search(name):
        return False
    if _SOUND.search(name):
        return True
    if _STATE.search(name):
        return False
    long = [dim for dim in dims[len(dims) > 1 :] if dim not in (1, 2)]
    if len(long) != 1 or not (value.dtype and value.dtype.is_floating_point()):
        return False
    if isinstance(length := long[0], int):
        return length > _MOST_FEATURES or (len(dims) > 2 and length >= _SHORTEST_FRAME)
    return len(dims) > 1 or bool(_SOUND.search(str(length).lower()))
