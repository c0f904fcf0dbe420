"""Statements that several families of operators share."""

from collections.abc import Callable, Iterable, Sequence

import onnx_ir as ir

from engines.datatypes import Array
from engines.rules.constraints import Relation
from engines.rules.dims import Dim
from engines.rules.proxies import BadAttribute, Conflict, Proxy, Size, Slot, value_of
from engines.rules.schemas import has_schema
from engines.rules.solver import Callback, Solver
from engines.rules.values import NotFoldable, as_dims, as_integers
from engines.text import quote

Decorator = Callable[[Callback], None]


def dtype_of(code: int) -> ir.DataType:
    """The type that an attribute names."""
    if not 0 < code <= max(ir.DataType):
        raise BadAttribute(f"expected the number of an ONNX type, but got {code}")
    return ir.DataType(code)


def type_by_default(s: Solver, out: Proxy, x: Proxy) -> None:
    """The result has the type of `x`, unless the operator has a schema to state its types."""
    if not has_schema(s.node):
        s.equals(out.dtype, x.dtype)


def positive(**attributes: int | Iterable[int]) -> None:
    for name, value in attributes.items():
        for number in [value] if isinstance(value, int) else value:
            if number < 1:
                raise BadAttribute(f"{quote(name)} must be positive, but holds {number}")


def flag(value: int) -> bool:
    """Runtimes disagree on what a number other than 0 or 1 means, so it leaves sizes unknown."""
    if value not in (0, 1):
        raise NotFoldable
    return bool(value)


def counted(name: str, items: Sequence[object], expected: int, *culprits: object) -> None:
    if len(items) != expected:
        raise BadAttribute(f"expected {expected} {name}, but got {len(items)}", *culprits)


def distinct_axes(axes: Iterable[int], x: Proxy) -> list[int]:
    """Count axes of `x` from the front. None may repeat."""
    indices = [x.shape.index(axis) for axis in axes]
    if len(set(indices)) < len(indices):
        raise BadAttribute(f"an axis may be named once, but the axes are {indices}", x.rank)
    return indices


def with_axes(s: Solver, x: Proxy, least: int = 0) -> Decorator:
    """Call the decorated function with the axes of `x`, of which there are `least` or more."""

    def decorate(callback: Callback) -> None:
        @s.given(x.rank)
        def _(rank: int) -> None:
            if rank < least:
                raise Conflict(f"expected rank {least} or more, but got {rank}", x.rank)
            callback(list(x.shape))

    return decorate


def axes_of(s: Solver, x: Proxy, rank: int) -> list[Slot]:
    """State the rank of `x`, and return its axes."""
    s.equals(x.rank, rank)
    return list(x.shape)


def has_axis(s: Solver, x: Proxy, axis: int) -> None:
    s.given(x.rank)(lambda _: x.shape.index(axis))


def same_but(s: Solver, out: Proxy, x: Proxy, changes: "dict[int, Size | None]") -> None:
    """`out` has the shape of `x`, but for some axes. None leaves an axis to another statement."""
    s.equals(out.rank, x.rank)

    @s.given(x.rank, out.rank)
    def _(*_ranks: int) -> None:
        changed = {x.shape.index(axis): size for axis, size in changes.items()}
        s.equals(out.shape, [changed.get(axis, size) for axis, size in enumerate(x.shape)])


def with_number(s: Solver, x: Proxy) -> Decorator:
    """Call the decorated function with the one element of `x`, as a dim."""

    def decorate(callback: Callback) -> None:
        @s.given(x.value)
        def _(value: Array) -> None:
            if value.size != 1:
                raise Conflict(f"expected one element, but got {value.size}", x)
            callback(*as_dims(value))

    return decorate


def with_integers(s: Solver, x: Proxy | None) -> Decorator:
    """Call the decorated function with the elements of `x`, or with None if it is omitted."""
    return lambda callback: s.given(value_of(x))(
        lambda value: callback(None if value is None else as_integers(value))
    )


def sized_by(s: Solver, out: Proxy, shape: Proxy) -> None:
    """`shape` is a vector with one element for each axis of `out`."""
    (length,) = axes_of(s, shape, 1)
    s.given(length)(lambda rank: s.equals(out.rank, rank) if isinstance(rank, int) else None)


def divided(s: Solver, size: Slot, divisor: int, why: str) -> Slot:
    """A size that is exactly `size / divisor`."""
    (part,) = axes_of(s, Proxy(size.tensor.name), 1)
    s.equals(part * divisor, size, why)
    return part


def no_less(s: Solver, large: Slot, small: Slot, why: str) -> None:
    @s.given(large, small)
    def _(a: Dim, b: Dim) -> None:
        s.require(why, Relation(a, ">=", b), about=[large, small])
