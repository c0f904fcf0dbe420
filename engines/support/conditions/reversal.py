"""Conditions on a Slice that goes backwards, as `flip` is exported."""

from collections.abc import Iterator

import onnx_ir as ir

from engines.graph.topology import input_at
from engines.rules import Dim, Facts, symbols_of
from engines.support.survey import TargetSite

LEAST_END = -(2**63)


def _reversed(node: ir.Node, facts: Facts) -> Iterator[tuple["Dim | None", int]]:
    """The length and the end of each axis that has a negative step."""
    shape = facts[node.inputs[0]].shape
    ends, axes, steps = (facts[input_at(node, index)].constant for index in (2, 3, 4))
    if not shape or ends is None or steps is None or (axes is None and input_at(node, 3)):
        return
    places = range(ends.size) if axes is None else axes.ravel().tolist()
    for axis, end, step in zip(places, ends.ravel().tolist(), steps.ravel().tolist(), strict=False):
        if step < 0 and -len(shape) <= axis < len(shape):
            yield shape[axis], end


def overflows(node: ir.Node, facts: Facts) -> bool:
    """The builder's own sum of the least INT64 and a length such as `n - 1` wraps around."""
    return any(
        end == LEAST_END and not isinstance(length, int) and {str(length)} != symbols_of(length)
        for length, end in _reversed(node, facts)
    )


def least_end(site: TargetSite) -> str | None:
    if not overflows(site.node, site.survey.facts):
        return None
    return (
        f"It reverses an axis of computed length, up to the least INT64. That can overflow in "
        f"{site.target}, which then takes the result for empty."
    )


def empty_axis(site: TargetSite) -> str | None:
    if all(length != 0 for length, _ in _reversed(site.node, site.survey.facts)):
        return None
    return f"It reverses an empty axis of {site.name(0)}, which {site.target} refuses."
