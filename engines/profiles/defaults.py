"""Guesses what each dynamic axis is for, and so what range would suit it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import onnx_ir as ir

from engines.operators.traits import op_of
from engines.rules import Facts

# An input's dims: each is a size or a symbol.
Shape = tuple[int | str, ...]
Shapes = Mapping[str, Shape]


class Role(NamedTuple):
    """What an axis is for, and the range that it gets where the graph allows."""

    name: str
    min: int
    opt: int
    max: int


BATCH = Role("batch", 1, 8, 32)
HISTORY = Role("history", 0, 128, 512)
SEQUENCE = Role("sequence", 1, 128, 512)
TOTAL = Role("history and sequence", 1, 256, 1024)
MASK = SEQUENCE._replace(name="mask")
SAMPLES = Role("audio", 1_600, 16_000, 160_000)
CHANNELS = Role("channels", 1, 3, 4)
IMAGE = Role("image", 32, 224, 1024)
VOLUME = Role("volume", 16, 64, 128)
# Where the graph ties two sizes together, the later role gives way.
PRECEDENCE = (BATCH, HISTORY, SEQUENCE, SAMPLES, IMAGE, VOLUME, CHANNELS, TOTAL, MASK)

_PAST = "past|history|cache"
_BY_NAME = (
    (r"batch|^bs$", BATCH),
    (r"total|\+", TOTAL),
    (_PAST, HISTORY),
    (r"height|width", IMAGE),
    (r"channel", CHANNELS),
    (r"audio_?(len|samples)|wave", SAMPLES),
    (r"seq|length|time|token|frame|step|^t$", SEQUENCE),
)


def guess_roles(model: ir.Model, facts: Facts, shapes: Shapes) -> dict[str, Role]:
    """The role of each symbol in the inputs' shapes."""
    guesses: dict[str, list[Role]] = {}
    for value in model.graph.inputs:
        shape = shapes.get(value.name or "", ())
        for axis, dim in enumerate(shape):
            if isinstance(dim, str):
                role = _by_name(facts.symbols.get(dim, dim), value, axis, shape)
                role = role or _by_place(value, axis, shape)
                masks = role is SEQUENCE and "mask" in (value.name or "").lower()
                guesses.setdefault(dim, []).append(MASK if masks else role)
    return {symbol: min(roles, key=PRECEDENCE.index) for symbol, roles in guesses.items()}


def _by_name(name: str, value: ir.Value, axis: int, shape: Shape) -> Role | None:
    if value.shape is None or value.shape.is_unknown_dim(axis):
        return None  # The symbol's name was made up, and says nothing.
    role = next((role for pattern, role in _BY_NAME if re.search(pattern, name.lower())), None)
    return HISTORY if role is SEQUENCE and _is_appended_to(value, axis, len(shape)) else role


def _by_place(value: ir.Value, axis: int, shape: Shape) -> Role:
    name, rank = (value.name or "").lower(), len(shape)
    if axis == 0:
        return BATCH
    if _is_appended_to(value, axis, rank) or re.search(_PAST, name):
        return HISTORY
    if rank <= 3:
        return SAMPLES if rank == 2 and re.search("audio|wav|input_values", name) else SEQUENCE
    channels_last = isinstance(shape[-1], int) and shape[-1] <= 4
    if axis == 1 and not channels_last:
        return CHANNELS
    return IMAGE if rank == 4 else VOLUME


def _is_appended_to(value: ir.Value, axis: int, rank: int) -> bool:
    return any(
        op_of(node) == "Concat"
        and index == 0
        and any(other is not value for other in node.inputs)
        and node.attributes.get_int("axis") in (axis, axis - rank)
        for node, index in value.uses()
    )
