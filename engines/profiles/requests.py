"""Reads the profile options against a model's inputs."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import onnx_ir as ir

from engines.datatypes import datatype_name
from engines.errors import BadOptions
from engines.profiles.defaults import Shapes
from engines.records.options import (
    OPEN,
    Options,
    RequestedRange,
    RequestedValues,
    parse_dim,
    parse_shapes,
)
from engines.records.report import Range
from engines.rules import Facts
from engines.text import format_shape, quote, quote_all

Corner = Literal["min", "opt", "max"]
CORNERS: tuple[Corner, ...] = ("min", "opt", "max")
Asked = Mapping[str, RequestedRange]


@dataclass
class Demand:
    """What a user has asked of one profile. `sizes` goes by symbol."""

    sizes: dict[str, dict[Corner, int]] = field(default_factory=dict)
    values: dict[str, Range] = field(default_factory=dict)

    def bounds(self, symbol: str) -> bool:
        """Whether the user gave a min or a max. An opt alone rules nothing out."""
        return bool(self.sizes.get(symbol, {}).keys() - {"opt"})


def asked_ranges(options: Options, model: ir.Model) -> list[Asked]:
    """The shapes that the options name, profile by profile."""
    texts = options.min_shapes, options.opt_shapes, options.max_shapes
    low, usual, high = (parse_shapes(text or "") for text in texts)
    profiles = options.profiles or [
        {
            name: RequestedRange(min=low.get(name), opt=usual.get(name), max=high.get(name))
            for name in low | usual | high
        }
    ]
    inputs = [value.name for value in model.graph.inputs]
    for name in itertools.chain(*profiles):
        if name not in inputs:
            raise BadOptions(
                f"A range is given for {quote(name)}, but the inputs are {quote_all(inputs)}."
            )
    return list(profiles)


def read_request(
    asked: Asked, options: Options, model: ir.Model, facts: Facts, shapes: Shapes
) -> Demand:
    """Raises BadOptions where the options contradict the inputs or each other."""
    reader = _Reader(facts, shapes)
    for text in options.dim:
        reader.add_dim(*parse_dim(text))
    for value in model.graph.inputs:
        if (name := value.name or "") in asked:
            reader.add_input(value, asked[name])
    reader.check_order()
    return reader.request


class _Reader:
    def __init__(self, facts: Facts, shapes: Shapes) -> None:
        self.request = Demand()
        self._facts, self._shapes = facts, shapes
        self._sources: dict[tuple[str, Corner], str] = {}

    def add_dim(self, name: str, sizes: tuple[int, int, int]) -> None:
        symbols = [dim for shape in self._shapes.values() for dim in shape if isinstance(dim, str)]
        known = {self._facts.symbols.get(symbol, symbol): symbol for symbol in symbols}
        symbol = known.get(name, name)
        if symbol not in symbols:
            dynamic = f"the dynamic dims are {quote_all(known)}" if known else "no dim is dynamic"
            raise BadOptions(f"Option dim names {quote(name)}, but {dynamic}.")
        for corner, size in zip(CORNERS, sizes, strict=True):
            self._set(symbol, corner, size, f"dim {quote(name)}")

    def add_input(self, value: ir.Value, asked: RequestedRange) -> None:
        name = value.name or ""
        if name not in self._shapes:
            raise BadOptions(f"Input {quote(name)} has no tensor shape that a range could bound.")
        for corner in CORNERS:
            if (sizes := getattr(asked, corner)) is not None:
                self._add_shape(name, corner, sizes)
        if asked.values:
            self.request.values[name] = self._values(value, asked.values)

    def check_order(self) -> None:
        for dim, sizes in self.request.sizes.items():
            given = [corner for corner in CORNERS if corner in sizes]
            for low, high in itertools.pairwise(given):
                if sizes[low] > sizes[high]:
                    raise BadOptions(
                        f"Expected min <= opt <= max, but {self._sources[dim, low]} has {low} "
                        f"{sizes[low]} and {self._sources[dim, high]} has {high} {sizes[high]}."
                    )

    def _add_shape(self, name: str, corner: Corner, sizes: list[int]) -> None:
        shape = self._shapes[name]
        mismatch = f"Input {quote(name)} is {format_shape(shape)}, but its {corner} is {sizes}"
        if len(sizes) != len(shape):
            raise BadOptions(f"{mismatch}: expected {len(shape)} axes, and got {len(sizes)}.")
        for axis, (dim, size) in enumerate(zip(shape, sizes, strict=True)):
            if size == OPEN:
                continue
            if isinstance(dim, str):
                self._set(dim, corner, size, f"axis {axis} of {quote(name)}")
            elif dim != size:
                raise BadOptions(f"{mismatch}: axis {axis} is fixed at {dim}.")

    def _set(self, dim: str, corner: Corner, size: int, source: str) -> None:
        earlier = self.request.sizes.setdefault(dim, {}).setdefault(corner, size)
        first = self._sources.setdefault((dim, corner), source)
        if earlier != size:
            raise BadOptions(
                f"The dim {quote(self._facts.symbols.get(dim, dim))} has one size in all inputs, "
                f"but its {corner} is {earlier} for {first} and {size} for {source}."
            )

    def _values(self, value: ir.Value, asked: RequestedValues) -> Range:
        fact, lead = self._facts[value], f"Values are given for {quote(value.name)}"
        if fact.dtype not in (ir.DataType.INT32, ir.DataType.INT64) or fact.static_shape is None:
            datatype = datatype_name(fact.dtype.name) if fact.dtype else "untyped"
            raise BadOptions(
                f"{lead}, which is {datatype} {format_shape(fact.shape or ())}, but only an INT32 "
                f"or INT64 input of a fixed shape can have them."
            )
        count, limits = math.prod(fact.static_shape), np.iinfo(fact.dtype.numpy())
        for corner in CORNERS:
            given = getattr(asked, corner)
            if len(given) != count:
                raise BadOptions(f"{lead}: expected {count} in {corner}, but got {len(given)}.")
            if not all(limits.min <= element <= limits.max for element in given):
                raise BadOptions(f"{lead}, but those of {corner} do not fit in {fact.dtype.name}.")
        for low, usual, high in zip(asked.min, asked.opt, asked.max, strict=True):
            if not low <= usual <= high:
                raise BadOptions(
                    f"{lead}: expected min <= opt <= max, but got {low}, {usual} and {high}."
                )
        return Range(min=asked.min, opt=asked.opt, max=asked.max)
