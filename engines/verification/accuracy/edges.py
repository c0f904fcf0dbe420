"""Requests at the edges of what the live version takes, which noise at the usual shapes misses."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import name_of
from engines.inputs.generation import STYLES, Style
from engines.operators.traits import CASTS, GATHERS, MOVES, RESIZES, SCATTERS, op_of, ops
from engines.profiles.search import LARGEST_SIZE, Sizes, Wish, search
from engines.records.report import Profile
from engines.records.signature import misfit
from engines.rewrites.precision.scales import loud_probes, unit_probes
from engines.rules import Constraint, Facts
from engines.text import format_shape, quote
from engines.verification.accuracy.draws import Draws, Shapes

_MOST_WORK = 1e11  # For all runs at other shapes, as `cost` counts it.
_MOST_WORK_TO_CONFIRM = 1e12  # For one run at a shape that the rules say the new version refuses.
_SIZES = {*range(1, 130), *(2**power + step for power in range(7, 21) for step in (0, 1))}
_MARGIN = 32  # How many times louder an input the live version must bear for a scale to count.
_GROWING = RESIZES | ops("ConstantOfShape Expand OneHot Pad Range Tile")
_MOST_BAD_ROWS = 3


class Edge(NamedTuple):
    """One request to put to both versions.

    Attributes:
        title: The request, as the object of a sentence.
        inputs: None if a run costs too much, and the rules show that the live version takes them.
        refusal: Why the new version's graph cannot run these shapes, if the rules know.
        harsher: The edge counts only if the live version is finite on all of these too.
    """

    title: str
    inputs: dict[str, Array] | None
    refusal: str | None = None
    harsher: Sequence[dict[str, Array]] = ()


class Edges:
    """`live` is None if that version's graph is not at hand. `style` suits the live version."""

    def __init__(self, new: Draws, live: Draws | None, style: Style) -> None:
        self._new, self._live, self._style = new, live, style
        self._draws = live or new
        self._signature = new.signatures[1]
        self._profiles = self._signature.profiles or [{}]

    def small(self) -> Edge | None:
        """A request with two of everything, if that is cheap enough to run with many values."""
        shapes = self._shapes(self._profiles[0], {}, least=2)
        is_cheap = self._draws.work(shapes) <= _MOST_WORK / 10
        return self._edge(shapes, self._profiles[0]) if is_cheap else None

    def of_shapes(self) -> Iterator[Edge]:
        """The shapes that the new graph rules out, and then the cheapest corners."""
        for profile in self._profiles:
            yield from self._refused(profile)
        tried = {
            str(shapes): (self._draws.work(shapes), shapes, profile)
            for profile in self._profiles
            for shapes in self._corners(profile)
            if self._live_takes(shapes)
        }
        left = _MOST_WORK
        for work, shapes, profile in sorted(tried.values(), key=lambda each: each[0]):
            if (left := left - work) >= 0:
                yield self._edge(shapes, profile)

    def of_values(self, usual: dict[str, Array]) -> Iterator[Edge]:
        """Copies of inputs that both versions answer, with some of them changed."""
        for value in self._new.model.graph.inputs:
            if (name := name_of(value)) in usual and usual[name].dtype.kind in "iu":
                for index in self._indices(name, np.iinfo(usual[name].dtype).max):
                    inputs = usual | {name: np.full_like(usual[name], index)}
                    yield Edge(f"the value {index} in input {quote(name)}", inputs)
        if _grows_with_values(self._new) or _grows_with_values(self._draws):
            return
        given = self._new.model, self._new.facts, self._new.signatures[0].default_inputs() | usual
        # An exponential is finite on loud inputs only by the luck of its weights. It overflows on
        # louder ones of one sign or the other, and a sound graph does not.
        factors = (_MARGIN, -_MARGIN) if self._style is STYLES[0] else (_MARGIN,)
        for probe in chain(unit_probes(*given), loud_probes(*given)):
            changed = {name: x for name in usual if (x := probe.inputs[name]) is not usual[name]}
            if changed and probe.is_likely:
                harsher = [usual | {n: _times(x, k) for n, x in changed.items()} for k in factors]
                yield Edge(probe.title, usual | changed, harsher=harsher)

    def _indices(self, name: str, largest: int) -> list[int]:
        """The first and the last that the live version takes, and the rows that have gone bad."""
        limit, bad = _table(self._new, name)
        live_limit, was_bad = _table(self._live, name) if self._live else (limit, set())
        # A live graph without a limit may clamp or hash the index that the new one first refuses.
        if (last := live_limit - 1 if live_limit else limit) is None:
            return []
        last = min(last, largest)
        rows = sorted(row for row in bad - was_bad if 0 < row < last)
        return [*dict.fromkeys([0, last, *rows[:_MOST_BAD_ROWS]])]

    def _corners(self, profile: Profile) -> Iterator[Shapes]:
        """The smallest shapes, and then each size alone at 1, odd, and at the top of its range."""
        yield self._shapes(profile, {}, least=1)
        for symbol, (low, high) in self._ranges(profile).items():
            yield self._shapes(profile, {symbol: 1}, least=2)
            yield self._shapes(profile, {symbol: max(low, 2) + 1}, least=2)
            yield self._shapes(profile, {symbol: high}, least=1)

    def _refused(self, profile: Profile) -> Iterator[Edge]:
        """For each of the new graph's constraints, the first size of the live one to break it."""
        for symbol, (low, high) in self._ranges(profile).items() if self._new.constraints else ():
            longest = search({symbol: Wish(max(_SIZES), 1, LARGEST_SIZE)}, self._live_constraints)
            seen: list[Constraint] = []
            for size in sorted({low, high, *_SIZES, *longest.values()}):
                shapes = self._shapes(profile, {symbol: size}, least=2)
                broken = self._new.broken_by(shapes)
                if not broken or broken in seen or not self._live_takes(shapes):
                    continue
                seen.append(broken)
                refusal = f"At {broken.node.op_type} {quote(broken.node.name)}, {broken.reason}."
                # The live graph may have the same limit in a form that the rules do not see.
                if self._draws.work(shapes) <= _MOST_WORK_TO_CONFIRM:
                    yield self._edge(shapes, profile)._replace(refusal=refusal)
                elif self._live and self._signature.needs.is_bounded:
                    yield Edge(self._title(shapes), None, refusal)

    @property
    def _live_constraints(self) -> list[Constraint]:
        return self._live.constraints if self._live else []

    def _live_takes(self, shapes: Shapes) -> bool:
        sent, axes = {n: tuple(s) for n, s in shapes.items()}, self._signature.bounded_axes
        is_outside = all(misfit(each, sent, axes=axes) for each in self._profiles)
        return not is_outside and not (self._live and self._live.broken_by(shapes))

    def _ranges(self, profile: Profile) -> dict[str, tuple[int, int]]:
        return {
            symbol: (profile[name].min[axis], profile[name].max[axis])
            for (name, axis), symbol in self._draws.symbols.items()
            if name in profile and axis < len(profile[name].min)
        }

    def _shapes(self, profile: Profile, fixed: Sizes, least: int) -> Shapes:
        """The sizes that are not fixed are as small as the live version allows, down to `least`."""
        wishes = {
            symbol: Wish(max(low, min(least, high)), low, LARGEST_SIZE)
            for symbol, (low, high) in self._ranges(profile).items()
        } | {symbol: Wish(size, size, size) for symbol, size in fixed.items()}
        sizes = {symbol: wish.size for symbol, wish in wishes.items()}
        sizes |= search(wishes, self._live_constraints, usual=True)
        shapes = {}
        for name in map(name_of, self._draws.model.graph.inputs):
            ranged = profile.get(name) or (self._new.signatures[0].profiles or [{}])[0].get(name)
            shapes[name] = [
                sizes.get(self._draws.symbols.get((name, axis), ""), size)
                for axis, size in enumerate(ranged.min if ranged else [1])
            ]
        return shapes

    def _edge(self, shapes: Shapes, profile: Profile) -> Edge:
        rng = np.random.default_rng(0)
        inputs = self._draws.draw(shapes, (profile, profile), rng, self._style)
        return Edge(self._title(shapes), inputs)

    def _title(self, shapes: Mapping[str, list[int]]) -> str:
        free = [*dict.fromkeys(name for name, _ in self._draws.symbols)]
        named = [f"{quote(name)} of shape {format_shape(shapes[name])}" for name in free[:3]]
        return " with ".join(named) or "generated inputs"


def _times(array: Array, factor: int) -> Array:
    """As far as its type allows. NumPy has no limits for BF16, whose range is wide enough."""
    scaled = array.astype(np.float64) * factor
    if (kind := array.dtype.kind) in "iuf":
        limits = np.finfo(array.dtype) if kind == "f" else np.iinfo(array.dtype)
        scaled = scaled.clip(float(limits.min), float(limits.max))
    return scaled.astype(array.dtype)


def _grows_with_values(draws: Draws) -> bool:
    """Whether a value may be a length or a count of steps, as with the speed of a voice."""
    has_loop = any(node.op_type == "Loop" for node in draws.model.graph.all_nodes())
    return has_loop or not _GROWING.isdisjoint(map(op_of, draws.facts.data_dependent.values()))


def _table(draws: Draws, name: str) -> tuple[int | None, set[int]]:
    """How many values of an input find a row, and which of them find one that is not finite."""
    limits, bad = [], set[int]()
    inputs = [value for value in draws.model.graph.inputs if value.name == name]
    for node, offset in _lookups(inputs, draws.facts):
        data, is_nd = node.inputs[0], node.op_type.endswith("ND")
        dims, axis = draws.facts[data].shape or (), node.attributes.get_int("axis", 0)
        limits += [dim - offset for dim in (dims if is_nd else dims[axis:][:1]) if type(dim) is int]
        while data and (maker := data.producer()) and op_of(maker) in {*CASTS, "Identity"}:
            data = maker.inputs[0]
        tensor = ir.convenience.get_const_tensor(data) if data else None
        if tensor is not None and tensor.dtype.is_floating_point():
            table = np.moveaxis(tensor.numpy(), axis, 0)
            with np.errstate(all="ignore"):
                sums = table.sum(tuple(range(1, table.ndim)), np.float64)
            bad.update((np.flatnonzero(~np.isfinite(sums)) - offset).tolist())
    return min((limit for limit in limits if limit > 0), default=None), bad


def _lookups(inputs: list[ir.Value], facts: Facts) -> Iterator[tuple[ir.Node, int]]:
    """The nodes that take these values for indices, each with the most that is added on the way."""
    pending, seen = [(value, 0) for value in inputs], set(inputs)
    while pending:
        value, offset = pending.pop()
        for node, position in value.uses():
            op, shift = op_of(node), None
            if op in GATHERS | SCATTERS and position == 1:
                yield node, offset
            elif op in ("Concat", "Where") or (op in MOVES | CASTS and not position):
                shift = 0
            elif op == "Add" or (op == "Sub" and not position):
                term = facts[node.inputs[1 - position]].constant
                if term is not None and term.size and term.dtype.kind in "iu":
                    shift = int(term.max()) if op == "Add" else -int(term.min())
            if shift is not None:
                pending += [(each, offset + shift) for each in node.outputs if each not in seen]
                seen.update(node.outputs)
