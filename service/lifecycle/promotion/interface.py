"""What a version takes and gives, and how a change to that would break its callers."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from engines.records.report import Port, Profile
from engines.records.signature import Shapes, Signature
from engines.text import format_shape, quote
from service.errors import BadRequest
from service.limits import RequestLimits
from service.model_config import ModelConfig, TensorConfig
from service.serving.contract import Contract


class _Place(NamedTuple):
    """An axis of an input, or an element of one whose values decide shapes."""

    input: str
    position: int
    kind: str = "axis"

    def __str__(self) -> str:
        return f"{self.kind} {self.position} of input {quote(self.input)}"


class _Span(NamedTuple):
    low: float
    high: float

    def __and__(self, other: "_Span") -> "_Span":
        return _Span(max(self.low, other.low), min(self.high, other.high))

    def __str__(self) -> str:
        if self.low == self.high:
            return f"only {self.low}"
        if self.high < math.inf:
            return f"{self.low} to {self.high}"
        return f"{self.low} or more" if self.low > -math.inf else "any value"


_Box = dict[_Place, _Span]  # The requests that one profile takes.
_ANY = _Span(-math.inf, math.inf)
_ANY_SIZE = _Span(1, math.inf)  # Whoever sends empty tensors says so, with a range from 0.
_SIZES = {*range(1, 130), *(2**power + 1 for power in range(7, 21))}  # For strides and tables.


class Interface:
    """As clients see it, through a Triton configuration if there is one.

    With `is_confined`, default ranges bind like those that were given: nothing answers beyond them.
    """

    def __init__(
        self, signature: Signature, config: ModelConfig, *, is_confined: bool = False
    ) -> None:
        self.inputs = {p.name: _seen(p, config.inputs.get(p.name)) for p in signature.inputs}
        self.outputs = {
            port.name: _seen(port, config.outputs.get(port.name))
            for port in signature.outputs
            if port.name in config.outputs or not config.outputs
        }
        self._signature, self._config, self._is_confined = signature, config, is_confined
        for name, bounds in (signature.profiles or [{}])[0].items():
            port = self.inputs.get(name)
            if port and port.shape is None and (is_confined or name in signature.bounded_axes):
                self.inputs[name] = port.model_copy(update={"shape": [None] * len(bounds.min)})
        self.boxes = [self._box(profile) for profile in signature.profiles or [{}]]

    def is_optional(self, name: str) -> bool:
        return name in self._signature.defaults

    def ties(self) -> list[list[_Place]]:
        """The groups of axes that a request must give one size."""
        groups: defaultdict[str, list[_Place]] = defaultdict(list)
        for port in self._signature.inputs:
            for axis, place in self._places(port.name).items():
                if port.shape and isinstance(symbol := port.shape[axis], str):
                    groups[symbol].append(place)
        return list(groups.values())

    def _places(self, name: str) -> dict[int, _Place]:
        """Each axis that clients may vary, under its number in the model."""
        free = [i for i, dim in enumerate(self.inputs[name].shape or ()) if type(dim) is not int]
        tensor, inner = self._config.inputs.get(name), free
        if tensor and tensor.reshape is not None:
            inner = [axis for axis, size in enumerate(tensor.reshape) if size == -1]
        return {axis: _Place(name, seen) for axis, seen in zip(inner, free, strict=True)}

    def _box(self, profile: Profile) -> _Box:
        box, signature = {}, self._signature
        for name, port in self.inputs.items():
            for axis, dim in enumerate(port.shape or ()):
                if isinstance(dim, int):
                    box[_Place(name, axis)] = _Span(dim, dim)
            if not (bounds := profile.get(name)):
                continue
            for axis, place in self._places(name).items():
                if self._is_confined or axis in signature.bounded_axes.get(name, ()):
                    is_split = axis == 0 and name in signature.batched_inputs
                    box[place] = _Span(bounds.min[axis], math.inf if is_split else bounds.max[axis])
            if values := bounds.values:
                for index, span in enumerate(map(_Span, values.min, values.max)):
                    box[_Place(name, index, "element")] = span
        return box


def breaks(live: Interface, new: Interface) -> list[str]:
    """A clause for each way in which a caller of `live` would fail with `new`."""
    inputs = list(_changed_ports("input", live.inputs, new.inputs))
    for name in new.inputs:
        if not new.is_optional(name) and (name not in live.inputs or live.is_optional(name)):
            inputs.append(f"input {quote(name)} is now required")
    sizes = [] if inputs else list(dict.fromkeys(_changed_sizes(live, new)))
    return [*inputs, *sizes, *_changed_ports("output", live.outputs, new.outputs)]


def refused_size(live: Signature, new: Signature) -> str | None:
    """The server's answer to a size that only the new graph rules out, judged without a run.

    The rules must have followed all of the live graph, or it might have the same limit unseen.
    They have not in an outcome from an older release.
    """
    if not (live.needs.is_bounded and new.needs.conditions):
        return None
    before, after = (Contract(each, ModelConfig(), RequestLimits()) for each in (live, new))
    dims = {port.name: port.shape or [] for port in live.inputs if port.name not in live.defaults}
    symbols = sorted({dim for shape in dims.values() for dim in shape if isinstance(dim, str)})
    for profile, symbol in product(live.profiles, symbols):
        if not dims.keys() <= profile.keys():
            continue
        axes = {n: [*zip(shape, profile[n].opt, strict=False)] for n, shape in dims.items()}
        for size in sorted({*_SIZES, *(n for name in dims for n in profile[name].max)}):
            sent = {n: tuple(size if d == symbol else opt for d, opt in axes[n]) for n in axes}
            if (why := _refusal(after, sent)) and not _refusal(before, sent):
                return why
    return None


def _refusal(contract: Contract, shapes: Shapes) -> str | None:
    try:
        contract.check_shapes(shapes)
    except BadRequest as error:
        return str(error)
    return None


def _seen(port: Port, tensor: TensorConfig | None) -> Port:
    # A configuration has no way to say "any rank" but [-1].
    if tensor is None or (tensor.shape == [-1] and tensor.reshape is None):
        return port
    return port.model_copy(update={"shape": [None if n == -1 else n for n in tensor.shape]})


def _changed_ports(side: str, live: dict[str, Port], new: dict[str, Port]) -> Iterator[str]:
    for name, was in live.items():
        lead = f"{side} {quote(name)}"
        if (now := new.get(name)) is None:
            yield f"{lead} is gone"
        elif now.datatype != was.datatype:
            yield f"{lead} was {was.datatype}, and is now {now.datatype}"
        elif was.labels and not now.labels:
            yield f"{lead} has no labels any more"
        elif now.shape is None:
            continue
        elif was.shape is None:
            if side == "input":
                yield f"{lead} had any rank, and is now {format_shape(now.shape)}"
        elif len(now.shape) != len(was.shape):
            yield f"{lead} was {format_shape(was.shape)}, and is now {format_shape(now.shape)}"


def _changed_sizes(live: Interface, new: Interface) -> Iterator[str]:
    """The inputs agree in names and ranks. Axes that `live` ties count as the first of them."""
    first = {place: group[0] for group in live.ties() for place in group}
    bound = dict.fromkeys(place for box in new.boxes for place in box if place.input in live.inputs)
    places = list(dict.fromkeys(first.get(place, place) for place in bound))
    offered = [dict.fromkeys(places, _ANY) | _joined(box, first) for box in new.boxes]
    for box in (_joined(each, first) for each in live.boxes):
        taken = {p: box.get(p, _ANY_SIZE if p.kind == "axis" else _ANY) for p in places}
        is_within = True
        for place, span in taken.items():
            lows, highs = zip(*(each[place] for each in offered), strict=True)
            if span & (whole := _Span(min(lows), max(highs))) != span:
                is_within = False
                yield f"{place} took {span}, and now takes {whole}"
        if is_within and (gap := _gap(taken, offered)):
            parts = [f"{place} at {span}" for place, span in gap.items() if span != taken[place]]
            yield f"no profile takes {' with '.join(parts)}"
        for group in new.ties():
            tied = dict.fromkeys(first.get(p, p) for p in group if p.input in live.inputs)
            sizes = {size for place in tied for size in box.get(place, _ANY_SIZE)}
            if len(tied) > 1 and len(sizes) > 1:
                one, other, *_ = tied
                yield f"{one} must now equal {other}"


def _joined(box: _Box, first: dict[_Place, _Place]) -> _Box:
    joined: _Box = {}
    for place, span in box.items():
        key = first.get(place, place)
        joined[key] = joined.get(key, _ANY) & span
    return joined


def _gap(box: _Box, covers: Sequence[_Box]) -> _Box | None:
    """A part of a box that none of the others reaches, if there is one."""
    covers = [c for c in covers if all((s := c[p] & box[p]).low <= s.high for p in box)]
    if not covers:
        return box
    cover, *others = covers
    for place, span in box.items():
        inside = span & cover[place]
        below = [_Span(span.low, inside.low - 1)] if span.low < inside.low else []
        above = [_Span(inside.high + 1, span.high)] if inside.high < span.high else []
        for outside in below + above:
            if gap := _gap(box | {place: outside}, others):
                return gap
        box = box | {place: inside}
    return None
