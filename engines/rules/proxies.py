"""Proxies: what rules speak about. Each slot is unknown at first, and is filled at most once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from engines.datatypes import Array
from engines.rules import values
from engines.rules.dims import Dim, Expr
from engines.rules.facts import Fact

MOST_AXES = 64  # NumPy's limit too.

# The node that computed something, or a phrase such as `graph input "x"`.
Origin = ir.Node | str
Size: TypeAlias = "Slot | Sum | Dim"


class Conflict(Exception):
    """A node contradicts itself or its inputs. The culprits are described in the finding."""

    def __init__(self, reason: str, *culprits: object, code: str = "shape-conflict") -> None:
        super().__init__(reason)
        self.reason, self.culprits, self.code = reason, culprits, code


class BadAttribute(Conflict):
    """An attribute, or an input that stands for one, has a value that makes no sense."""

    def __init__(self, reason: str, *culprits: object) -> None:
        super().__init__(reason, *culprits, code="bad-attribute")


class Linear:
    """Sums and integer multiples of sizes, which a rule can solve for any one unknown."""

    __slots__ = ()

    def __add__(self, other: Size) -> "Sum":
        return Sum([(1, self), (1, other)])

    def __sub__(self, other: Size) -> "Sum":
        return Sum([(1, self), (-1, other)])

    def __mul__(self, factor: int) -> "Sum":
        return Sum([(factor, self)])


class Slot(Linear):
    """One thing to know of a tensor: its `dtype`, `rank` or `value`, or the size of an axis."""

    __slots__ = ("field", "known", "origin", "tensor", "waiting")

    def __init__(self, tensor: "Proxy", field: str | int) -> None:
        self.tensor, self.field = tensor, field
        self.known: Any = None
        self.origin: Origin = ""
        self.waiting: list[tuple[Any, Callable[[], None]]] = []

    def get(self) -> Any:
        return self.known

    def blocker(self) -> "Slot":
        return self


class ValueSlot(Slot):
    """Reads a weight only when a rule asks for it."""

    __slots__ = ()

    def get(self) -> Array | None:
        if self.known is not None and not isinstance(self.known, np.ndarray):
            self.known = values.read(self.known)
        return self.known


class Sum(Linear):
    __slots__ = ("offset", "terms")

    def __init__(self, terms: Sequence[tuple[int, "Linear | Dim"]]) -> None:
        self.terms: list[tuple[int, Slot]] = []
        self.offset: Dim = 0
        for factor, term in terms:
            if isinstance(term, Sum):
                self.terms += [(factor * inner, slot) for inner, slot in term.terms]
                self.offset += factor * term.offset
            elif isinstance(term, Slot):
                self.terms.append((factor, term))
            elif isinstance(term, int | Expr):
                self.offset += factor * term


class Shape:
    """The sizes of a tensor's axes. To index or iterate over it, the rank must be known."""

    __slots__ = ("axes", "rank")

    def __init__(self, rank: Slot) -> None:
        self.rank = rank
        self.axes: list[Slot] = []

    def __getitem__(self, axis: int) -> Slot:
        return self.axes[self.index(axis)]

    def __iter__(self) -> Iterator[Slot]:
        return iter(self.axes)

    def index(self, axis: int) -> int:
        """Count an axis from the front."""
        rank = self.rank.known
        if not -rank <= axis < rank:
            raise BadAttribute(f"axis {axis} is out of range for rank {rank}", self.rank)
        return int(axis % rank)

    def get(self) -> tuple[Dim, ...] | None:
        sizes = tuple(axis.known for axis in self.axes)
        return None if self.rank.known is None or None in sizes else sizes

    def blocker(self) -> Slot:
        return next((axis for axis in self.axes if axis.known is None), self.rank)


class Proxy:
    """A tensor, as far as it is known.

    Attributes:
        from_data: Whether the elements depend on those of an input, and not just on its shape.
        largest: The largest element, for positions that come from a Range of symbolic length.
        columns: The same for each place of the last axis, where such positions were joined.
        fraction: Symbolic sizes, with the numerators and denominators that scale them to this.
        container: The type of a value that is no tensor, such as a sequence.
    """

    __slots__ = (
        "columns",
        "container",
        "dtype",
        "fraction",
        "from_data",
        "largest",
        "name",
        "rank",
        "shape",
        "value",
    )

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.dtype = Slot(self, "dtype")
        self.rank = Slot(self, "rank")
        self.value = ValueSlot(self, "value")
        self.shape = Shape(self.rank)
        self.from_data = True
        self.largest: Dim | None = None
        self.columns: Sequence[Dim | None] = ()
        self.fraction: tuple[Array, Array, Array] | None = None
        self.container: onnx.TypeProto | None = None

    @classmethod
    def of(cls, fact: Fact, name: str | None, origin: Origin) -> "Proxy":
        proxy = cls(name)
        proxy.dtype.known, proxy.value.known = fact.dtype, fact.source
        if fact.shape is not None and len(fact.shape) <= MOST_AXES:
            proxy.rank.known = len(fact.shape)
            proxy.make_axes()
            for axis, size in zip(proxy.shape, fact.shape, strict=True):
                axis.known = size
        for slot in proxy.slots():
            slot.origin = origin
        return proxy

    @classmethod
    def holding(cls, attribute: str, value: Any, dtype: type = np.int64) -> "Proxy":
        """An attribute as the input that a later opset turned it into."""
        array: Array = np.asarray(value, dtype)
        fact = Fact(ir.DataType.from_numpy(array.dtype), array.shape, array)
        return cls.of(fact, attribute, "the attribute")

    def make_axes(self) -> None:
        self.shape.axes = [Slot(self, axis) for axis in range(self.rank.known)]

    def slots(self) -> list[Slot]:
        return [self.dtype, self.rank, self.value, *self.shape]

    def copy(self) -> "Proxy":
        copy = Proxy.of(self.fact(), self.name, "")
        copy.container, copy.largest, copy.from_data = self.container, self.largest, self.from_data
        copy.columns = self.columns
        for new, old in zip(copy.slots(), self.slots(), strict=True):
            new.origin = old.origin
        return copy

    def fact(self) -> Fact:
        shape = None if self.rank.known is None else tuple(axis.known for axis in self.shape)
        return Fact(self.dtype.known, shape, self.value.known)


def value_of(optional: Proxy | None) -> Slot | None:
    """For `given`, which hands None on for an input that is omitted."""
    return None if optional is None else optional.value


def total(sizes: Sequence[Size]) -> Sum:
    return Sum([(1, size) for size in sizes])
