"""Operators that read or write by index. An index must never be able to name another row."""

from engines.batching.positions import own_row, picks_own_row
from engines.batching.registry import rule
from engines.batching.site import Site, Tensor
from engines.batching.states import Fault, Rows


@rule("Gather")
def gather(s: Site, data: Tensor, indices: Tensor, *, axis: int = 0) -> Rows:
    axis = data.index(axis)
    if data.state == Rows(axis) and isinstance(indices.state, Fault):
        found = own_row(s, indices, s.batch_axis(data)[1])
        s.explain(data, indices)
        return Rows(axis + found)
    after = axis + indices.rank
    kept = [*range(axis), None, *range(after, s.out.rank)]
    return s.carry((data, kept), (indices, range(axis, after)))


@rule("GatherND")
def gather_nd(s: Site, data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Rows:
    if data.state == Rows(0) and not batch_dims and isinstance(indices.state, Fault):
        found = picks_own_row(s, indices, s.batch_axis(data)[1])
        s.explain(data, indices)
        return Rows(found)
    rest = range(indices.rank - 1, s.out.rank)
    kept = [*range(batch_dims), *[None] * (data.rank - batch_dims - len(rest)), *rest]
    return s.carry((data, kept), (indices, indices.across(-1)))


@rule("GatherElements")
def gather_elements(s: Site, data: Tensor, indices: Tensor, *, axis: int = 0) -> Rows:
    return s.carry((data, data.across(axis)), (indices, indices.across()))


@rule("OneHot")
def one_hot(s: Site, indices: Tensor, *, axis: int = -1) -> Rows:
    added = s.out.index(axis)
    return s.carry((indices, [other for other in range(s.out.rank) if other != added]))
