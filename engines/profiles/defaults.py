"""Guesses what each dynamic axis is for, and so what range would suit it."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import onnx_ir as ir

from engines.operators.traits import RECURRENT, op_of
from engines.rules import Expr, Facts, symbols_of

# An input's dims: each is a size or a symbol.
Shape = tuple[int | str, ...]
Shapes = Mapping[str, Shape]


class Role(NamedTuple):
    """What an axis is for, and the range that it gets where the graph allows."""

    name: str
    min: int
    opt: int
    max: int
    enough: int = 0  # The size of a usual real input, which is worth the last rows of the batch.
    sampled: tuple[int, int] | None = None  # The smallest and the largest size among the samples.

    def up_to(self, size: int) -> "Role":
        return self._replace(min=min(self.min, size), opt=min(self.opt, size), max=size)


BATCH = Role("batch", 1, 8, 32)
HISTORY = Role("history", 0, 128, 2048, 1023)
SEQUENCE = Role("sequence", 1, 128, 2048, 1536)
TOTAL = Role("history and sequence", 1, 256, 4096, 2560)
MASK = SEQUENCE._replace(name="mask")
# Both hold 30 s: at 16 kHz, and at a frame every 10 ms.
SAMPLES = Role("audio", 1, 16_000, 480_000, 480_000)
FRAMES = Role("audio frames", 1, 128, 3072, 3072)
CHANNELS = Role("channels", 1, 3, 4, 3)
IMAGE = Role("image", 32, 224, 2048, 640)
VOLUME = Role("volume", 16, 64, 128, 64)
# Where the graph ties two sizes together, the later role gives way.
PRECEDENCE = (BATCH, HISTORY, SAMPLES, FRAMES, SEQUENCE, IMAGE, VOLUME, CHANNELS, TOTAL, MASK)

_PAST = "past|history|cache"
_SOUND = "audio|wav|speech|sound|pcm|input_values"
_SPECTRUM = r"audio|speech|fbank|mfcc|spectr|(?<![a-z])(log)?(mel|spec)s?(?![a-z])|input_features"
_BY_NAME = (
    (r"batch|^bs$", BATCH),
    (r"total|\+", TOTAL),
    (_PAST, HISTORY),
    (r"height|width", IMAGE),
    (r"channel", CHANNELS),
    (r"audio_?(len|samples)|wave", SAMPLES),
    (r"seq|length|time|token|frame|step|^t$", SEQUENCE),
)
# What a guess rests on, the surest first.
_NAME, _USE, _PLACE = range(3)


def guess_roles(model: ir.Model, facts: Facts, shapes: Shapes) -> dict[str, Role]:
    """The role of each symbol in the inputs' shapes."""
    guesses: dict[str, list[tuple[int, Role]]] = {}
    used = dict(_by_use(model, facts))
    for value in model.graph.inputs:
        shape = shapes.get(value.name or "", ())
        for axis, dim in enumerate(shape):
            if not isinstance(dim, str):
                continue
            if role := _by_name(facts.symbols.get(dim, dim), value, axis, shape):
                ground = _NAME
            else:
                ground = _USE if dim in used else _PLACE
                role = used.get(dim) or _by_place(value, axis, shape)
            if role is SEQUENCE:
                role = SAMPLES if used.get(dim) is SAMPLES else _of_what(value, axis, shape)
            guesses.setdefault(dim, []).append((ground, role))
    best = {symbol: min(found, key=_order) for symbol, found in guesses.items()}
    _follow_ties(best, facts)
    return {symbol: role for symbol, (_, role) in best.items()}


def _order(guess: tuple[int, Role]) -> tuple[int, int]:
    return guess[0], PRECEDENCE.index(guess[1])


def _by_name(name: str, value: ir.Value, axis: int, shape: Shape) -> Role | None:
    if value.shape is None or value.shape.is_unknown_dim(axis):
        return None  # The symbol's name was made up, and says nothing.
    role = next((role for pattern, role in _BY_NAME if re.search(pattern, name.lower())), None)
    return HISTORY if role is SEQUENCE and _is_appended_to(value, axis, len(shape)) else role


def _by_use(model: ir.Model, facts: Facts) -> Iterator[tuple[str, Role]]:
    """A recurrence tells its time from its batch. A signal that is cut into frames is sound."""
    for node in model.graph.all_nodes():
        op = op_of(node)
        if op not in {*RECURRENT, "Conv", "STFT"} or not node.inputs:
            continue
        shape = facts[node.inputs[0]].shape or ()
        if op in RECURRENT:
            roles = (BATCH, SEQUENCE) if node.attributes.get_int("layout") else (SEQUENCE, BATCH)
            axes = zip(shape, roles, strict=False)
            yield from ((str(dim), role) for dim, role in axes if isinstance(dim, Expr))
        elif len(shape) in (2, 3):
            strides = node.attributes.get_ints("strides") or [1]
            if op == "STFT" or (shape[1] == 1 and strides[0] > 2):
                symbols = symbols_of(shape[1] if op == "STFT" else shape[-1])
                yield from ((symbol, SAMPLES) for symbol in symbols if len(symbols) == 1)


def _by_place(value: ir.Value, axis: int, shape: Shape) -> Role:
    name, rank = (value.name or "").lower(), len(shape)
    if axis == 0:
        return SAMPLES if rank == 1 and _of_what(value, axis, shape) is SAMPLES else BATCH
    if _is_appended_to(value, axis, rank) or re.search(_PAST, name):
        return HISTORY
    if rank <= 3:
        return SEQUENCE
    channels_last = isinstance(shape[-1], int) and shape[-1] <= 4
    if axis == 1 and not channels_last:
        return CHANNELS
    return IMAGE if rank == 4 else VOLUME


def _of_what(value: ir.Value, axis: int, shape: Shape) -> Role:
    """Exporters call any axis a sequence. The input's name says what it is a sequence of."""
    name = (value.name or "").lower()
    if "mask" in name:
        return MASK
    if not (value.dtype and (value.dtype.is_floating_point() or value.dtype == ir.DataType.INT16)):
        return SEQUENCE
    widths = [dim for other, dim in enumerate(shape) if other not in (0, axis)]
    if re.search(_SOUND, name) and all(dim in (1, 2) for dim in widths):
        return SAMPLES
    return FRAMES if widths and re.search(_SPECTRUM, name) else SEQUENCE


def _is_appended_to(value: ir.Value, axis: int, rank: int) -> bool:
    return any(
        op_of(node) == "Concat"
        and index == 0
        and any(other is not value for other in node.inputs)
        and node.attributes.get_int("axis") in (axis, axis - rank)
        for node, index in value.uses()
    )


def _follow_ties(guesses: dict[str, tuple[int, Role]], facts: Facts) -> None:
    """An axis that only its place speaks for, as of a state, takes the role of one it equals."""
    relations = (each.alternatives[0] for each in [*facts.constraints, *facts.in_subgraphs])
    pairs = {(str(each.left), str(each.right)) for each in relations if each.operator == "=="}
    ties = sorted(pair for pair in pairs if guesses.keys() >= {*pair})
    changed = True
    while changed:
        changed = False
        for pair in ties:
            surer, other = sorted(pair, key=lambda symbol: _order(guesses[symbol]))
            if guesses[other][0] == _PLACE and guesses[other] != guesses[surer]:
                guesses[other], changed = guesses[surer], True
