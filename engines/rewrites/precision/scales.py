"""Inputs at the scales that people send besides the unit: pixels and 16-bit audio."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import name_of
from engines.operators.traits import MEASURES, MOVES, RESIZES, op_of
from engines.rules import Facts

_PIXELS, _AUDIO = (0, 255), (-32767, 32767)
_SOUND = re.compile(r"audio|wav(?!el)|pcm|speech|signal|sound|samples|input_values")
_FEATURES = re.compile(r"feat|mel|spec|embed|len")
# What a model computed itself on an earlier run, unless it has no other input.
_OWN = re.compile(r"past|cache|state|^[hc]_?\d*$")
_MOST_FEATURES = 4096
_SHORTEST_FRAME = 160  # 10 ms at 16 kHz.


@dataclass(frozen=True)
class Probe:
    """`is_likely` says whether the scaled inputs look like something that comes at this scale."""

    title: str
    inputs: dict[str, Array]
    is_likely: bool


def probes(model: ir.Model, facts: Facts, usual: Mapping[str, Array]) -> Iterator[Probe]:
    """Copies of the usual inputs, in which those that carry amounts are as loud as can be."""
    inputs = model.graph.inputs
    amounts = [value for value in inputs if _is_amount(value, facts)]
    if any(not _OWN.search(name_of(v).lower()) and "mask" not in name_of(v) for v in inputs):
        sent = [value for value in amounts if not _OWN.search(name_of(value).lower())]
    else:
        sent = amounts
    for title, bounds, looks_so in (
        ("inputs from 0 to 255", _PIXELS, lambda v: v in sent),
        ("16-bit audio", _AUDIO, lambda v: _is_waveform(v, facts)),
    ):
        able = [v for v in amounts if v.dtype and float(v.dtype.max) >= bounds[1]]
        likely = list(filter(looks_so, able))
        if chosen := list(map(name_of, likely or able)):
            loud = {name: _loud(usual[name], *bounds) for name in chosen}
            yield Probe(title, {**usual, **loud}, bool(likely))


def _loud(like: Array, low: int, high: int) -> Array:
    """Along the longest axis: an area at the top of the scale, an edge, and then loud noise."""
    shape = like.shape or (1,)
    shares = np.minimum(3 * np.random.default_rng(0).random(shape, np.float32), 1)
    along = np.moveaxis(shares, int(np.argmax(shape)), 0)
    half = (len(along) + 1) // 2
    along[:half], along[half : half + len(along) // 8] = 1, 0.01
    low = max(low, 0) if like.dtype.kind == "u" else low
    return np.asarray(low + (high - low) * shares, like.dtype).reshape(like.shape)


def _is_amount(value: ir.Value, facts: Facts) -> bool:
    """A float, or an integer that is only made into one. Others are masks, indices and sizes."""
    dtype = value.dtype
    if dtype is None or "mask" in name_of(value).lower():
        return False
    if not (dtype.is_floating_point() or dtype.is_integer()):
        return False
    pending, seen = [value], {value}
    while pending:
        tensor = pending.pop()
        is_float = (found := facts[tensor].dtype) is not None and found.is_floating_point()
        for node, index in tensor.uses():
            op = op_of(node)
            if is_float and (op == "Range" or (op in RESIZES and index)):
                return False
            if op in ("Cast", "CastLike", "Concat") or (op in MOVES and not index):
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
    if _OWN.search(name) or _FEATURES.search(name):
        return False
    if _SOUND.search(name):
        return True
    long = [dim for dim in dims[len(dims) > 1 :] if dim not in (1, 2)]
    if len(long) != 1 or not (value.dtype and value.dtype.is_floating_point()):
        return False
    if isinstance(length := long[0], int):
        return length > _MOST_FEATURES or (len(dims) > 2 and length >= _SHORTEST_FRAME)
    return len(dims) > 1 or bool(_SOUND.search(str(length).lower()))
