"""Operators that compute each element from the elements at the same place."""

from engines.batching.registry import rule
from engines.batching.site import Site, Tensor
from engines.batching.states import SHARED, Rows, State, Unproved
from engines.operators.opsets import BY_TRAIT
from engines.operators.traits import BROADCASTING, ELEMENTWISE


@rule(*ELEMENTWISE, since=BY_TRAIT)
def of_one(s: Site, x: Tensor) -> Rows:
    return s.rows_of(x)


@rule(*BROADCASTING, since=BY_TRAIT)
@rule("PRelu", since=7)
def of_several(s: Site, *inputs: Tensor, axis: int | None = None) -> Rows:
    rank = s.out.rank
    axes = [x.aligned(rank) for x in inputs]
    if axis is not None:  # Before opset 7, this said where the second operand begins.
        axes[1] = range(axis % rank, axis % rank + inputs[1].rank)
    return s.carry(*zip(inputs, axes, strict=True), broadcasts=True)


@rule("CastLike")
def cast_like(s: Site, x: Tensor, like: Tensor) -> State:
    s.explain(like)  # Only its type is read.
    return SHARED if x.state is SHARED else s.rows_of(x)


@rule("QuantizeLinear", "DequantizeLinear")
def quantize(
    s: Site, x: Tensor, scale: Tensor, zero: Tensor | None, *, axis: int = 1, block_size: int = 0
) -> Rows:
    if block_size:
        return s.carry(*((each, x.across(axis)) for each in (x, scale, zero)))
    factors = [(f, [x.index(axis)] if f.rank else []) for f in (scale, zero) if f]
    return s.carry((x, x.across()), *factors, broadcasts=True)


@rule("DynamicQuantizeLinear")
def dynamic_quantize(s: Site, x: Tensor) -> Rows:
    raise Unproved(f"takes one scale from all the rows of {x}")
