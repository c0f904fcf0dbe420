"""If, Loop and Scan. All rows must take the same path, and a state must keep its layout."""

from collections.abc import Sequence

import onnx_ir as ir

from engines.batching.registry import rule
from engines.batching.site import Site, Tensor
from engines.batching.states import SHARED, SIZES, Fault, Rows, State, Unproved
from engines.text import quote


def _same_path(*conditions: Tensor | None) -> None:
    for condition in conditions:
        if condition and condition.state is not SHARED:
            raise Unproved(f"takes its path by {condition}, which depends on the batch")


def _passed_on(s: Site, state: State) -> State:
    """Outside its subgraph, inference no longer knows the elements."""
    return Fault(s.node, "passes the batch size on as a value") if state is SIZES else state


def _either(s: Site, a: State, b: State, why: str) -> State:
    if a == b:
        return _passed_on(s, a)
    return next((state for state in (a, b) if isinstance(state, Fault)), Fault(s.node, why))


@rule("If")
def if_(s: Site, condition: Tensor, *, then_branch: ir.Graph, else_branch: ir.Graph) -> list[State]:
    _same_path(condition)
    branches = [then_branch, else_branch]
    if condition.fact.constant is not None:
        branches = [then_branch if any(condition.integers) else else_branch]
    results = [s.scope.follow(branch, []) for branch in branches]
    why = "has branches that lay out the rows differently"
    return [_either(s, a, b, why) for a, b in zip(results[0], results[-1], strict=True)]


def _iterate(s: Site, body: ir.Graph, inputs: Sequence[State], kept: slice, at: int) -> list[State]:
    """The body's results, which hold for every trip if `inputs[kept]` come back as they went in."""
    s.require_shared(x for x in s.inputs if x and not isinstance(x.state, Rows))
    s.explain(*s.inputs)
    results = s.scope.follow(body, inputs)
    for value, state in zip([*body.inputs, *body.outputs], [*inputs, *results], strict=True):
        # Inference ignores what a body declares, but a runtime may hold it to that.
        if isinstance(state, Rows) and value.shape and value.shape.is_static(state.axis):
            raise Unproved(f"declares a fixed number of rows for {quote(value.name)}")
    for before, after in zip(inputs[kept], results[at:], strict=False):
        state = _either(s, before, after, "has a state whose rows change from trip to trip")
        if isinstance(state, Fault):
            return [state] * len(results)
    return results


def _stacked(s: Site, element: State, axis: int) -> State:
    if isinstance(element, Rows):
        return Rows(element.axis + (axis <= element.axis), element.outer)
    return _passed_on(s, element)


@rule("Loop")
def loop(
    s: Site, trips: Tensor | None, condition: Tensor | None, *states: Tensor, body: ir.Graph
) -> list[State]:
    _same_path(trips, condition)
    inputs = [SHARED, SHARED, *(x.state for x in states)]
    goes_on, *results = _iterate(s, body, inputs, kept=slice(2, None), at=1)
    if goes_on is not SHARED:
        fault = _either(s, goes_on, SHARED, "stops on a condition that depends on the batch")
        return [fault] * len(results)
    return [*results[: len(states)], *(_stacked(s, x, 0) for x in results[len(states) :])]


@rule("Scan", since=9)
def scan(
    s: Site,
    *inputs: Tensor,
    body: ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
) -> list[State]:
    count = len(inputs) - num_scan_inputs
    axes = scan_input_axes or [0] * num_scan_inputs
    steps = [_step(s, x, axis) for x, axis in zip(inputs[count:], axes, strict=True)]
    given = [*(x.state for x in inputs[:count]), *steps]
    results = _iterate(s, body, given, kept=slice(count), at=0)
    for index, output in enumerate(s.node.outputs[count:]):
        axis = s.scope.tensor(output).index(scan_output_axes[index] if scan_output_axes else 0)
        results[count + index] = _stacked(s, results[count + index], axis)
    return results


def _step(s: Site, x: Tensor, axis: int) -> State:
    if x.state is SHARED:
        return SHARED
    rows = s.carry((x, x.across(axis)))
    return Rows(rows.axis - (x.index(axis) < rows.axis), rows.outer)
