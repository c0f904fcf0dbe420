"""Operators that work across the axes that they are given, and along all others."""

from collections.abc import Sequence

from engines.batching.registry import rule
from engines.batching.site import Site, Tensor
from engines.batching.states import Rows
from engines.operators.traits import REDUCTIONS


def _reduced(s: Site, x: Tensor, axes: Sequence[int], keepdims: int) -> Rows:
    kept = x.across(*axes)
    if not keepdims:
        kept = [None if axis is None else axis - kept[:axis].count(None) for axis in kept]
    return s.carry((x, kept))


@rule(*REDUCTIONS)
def reduce(
    s: Site,
    x: Tensor,
    chosen: Tensor | None,
    *,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Rows:
    axes = chosen.integers if chosen else axes
    return _reduced(s, x, axes if axes or noop_with_empty_axes else range(x.rank), keepdims)


@rule("ArgMax", "ArgMin")
def arg_extreme(s: Site, x: Tensor, *, axis: int = 0, keepdims: int = 1) -> Rows:
    return _reduced(s, x, [axis], keepdims)


@rule("Softmax", "LogSoftmax", "Hardmax")
def flattening_softmax(s: Site, x: Tensor, *, axis: int = 1) -> Rows:
    return s.carry((x, x.leading(axis)))


@rule("Softmax", "LogSoftmax", "Hardmax", since=13)
@rule("LpNormalization", "TopK")
@rule("Split", axis=0)
def across_one_axis(s: Site, x: Tensor, *, axis: int = -1) -> Rows:
    return s.carry((x, x.across(axis)))


@rule("CumSum", "CumProd")
def cumulative(s: Site, x: Tensor, axis: Tensor) -> Rows:
    return s.carry((x, x.across(*axis.integers)))


@rule("CenterCropPad")
@rule("MeanVarianceNormalization", axes=(0, 2, 3))
def across_axes(s: Site, x: Tensor, *, axes: Sequence[int] = ()) -> Rows:
    return s.carry((x, x.across(*(axes or range(x.rank)))))


@rule("LayerNormalization", "RMSNormalization")
def normalize_layer(s: Site, x: Tensor, *factors: Tensor | None, axis: int = -1) -> Rows:
    s.rows_of(x)
    aligned = [(factor, factor.aligned(x.rank)) for factor in factors if factor]
    return s.carry((x, x.leading(axis)), *aligned, broadcasts=True)


@rule("DFT")
def fourier_by_attribute(s: Site, x: Tensor, *, axis: int = 1) -> Rows:
    return s.carry((x, x.across(axis, -1)))


@rule("DFT", since=20)
def fourier(s: Site, x: Tensor, length: Tensor | None, axis: Tensor | None) -> Rows:
    return s.carry((x, x.across(*(axis.integers if axis else [-2]), -1)))
