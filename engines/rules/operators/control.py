"""If, Loop and Scan. Branches may differ and state may grow, so only what they share is kept."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from engines.records.report import Finding
from engines.rules.analysis import Analysis, declared_proxy
from engines.rules.dims import Dim
from engines.rules.facts import Fact
from engines.rules.operators.common import counted
from engines.rules.ordering import maximum
from engines.rules.proxies import BadAttribute, Conflict, Proxy, Slot
from engines.rules.registry import rule
from engines.rules.solver import Solver
from engines.rules.sources import without_shapes
from engines.rules.values import as_dims
from engines.text import quote

Dims: TypeAlias = "tuple[Dim | None, ...] | None"

# Each round solves the body again, so the cost would grow exponentially with nesting.
_MOST_ROUNDS = 3
_DEEPEST_WITH_ROUNDS = 2
_DEPENDS_ON_SHAPES = "shape-conflict", "bad-attribute"


def _graph_of(s: Solver) -> Analysis:
    assert isinstance(s.scope, Analysis)
    return s.scope


def _shared(a: Dims, b: Dims) -> Dims:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(left if left == right else None for left, right in zip(a, b, strict=True))


def _signature(name: str, graph: ir.Graph, inputs: int, outputs: int) -> None:
    if (len(graph.inputs), len(graph.outputs)) != (inputs, outputs):
        raise Conflict(
            f"expected {name} to take {inputs} inputs and give {outputs} outputs, "
            f"but it takes {len(graph.inputs)} and gives {len(graph.outputs)}",
            code="bad-arity",
        )


def _adopt(s: Solver, inner: Analysis) -> None:
    _graph_of(s).adopt(inner)
    s.vague = s.vague or bool(inner.without_rule or inner.findings)


def _set(s: Solver, out: Proxy, like: Proxy, dims: Dims) -> None:
    out.container = like.container and without_shapes(like.container)
    if like.dtype.known is not None:
        s.equals(out.dtype, like.dtype)
    if dims is not None:
        s.equals(out.shape, dims)


def _same_type(s: Solver, a: Proxy, b: Proxy, why: str) -> None:
    if a.dtype.known is not None and b.dtype.known is not None:
        s.equals(a.dtype, b.dtype, why)


def _only_element(x: Proxy | None) -> "Dim | None":
    value = None if x is None else x.value.get()
    return as_dims(value)[0] if value is not None and value.size == 1 else None


@rule("If")
def if_(
    s: Solver, condition: Proxy, outs: list[Proxy], *, then_branch: ir.Graph, else_branch: ir.Graph
) -> None:
    _signature("then_branch", then_branch, 0, len(outs))
    _signature("else_branch", else_branch, 0, len(outs))

    @s.at_last
    def _() -> None:
        truth = _only_element(condition)
        if truth is None:
            _either_branch(s, outs, then_branch, else_branch, guarded=not condition.from_data)
        else:
            _known_branch(s, outs, *[then_branch, else_branch][:: 1 if truth else -1])


def _known_branch(s: Solver, outs: list[Proxy], taken: ir.Graph, dead: ir.Graph) -> None:
    skipped = _graph_of(s).subgraph(dead, [], certain=False)
    skipped.findings = [f for f in skipped.findings if f.code not in _DEPENDS_ON_SHAPES]
    skipped.if_run = []
    _graph_of(s).adopt(skipped)
    inner = _graph_of(s).subgraph(taken, [], certain=True)
    _adopt(s, inner)
    for out, result in zip(outs, inner.outputs(), strict=True):
        _set(s, out, result, result.fact().shape)
        s.fold(out, lambda value: value, result)


def _either_branch(s: Solver, outs: list[Proxy], *graphs: ir.Graph, guarded: bool) -> None:
    branches = [_graph_of(s).subgraph(graph, [], certain=False) for graph in graphs]
    one_can_run = any(all(f.severity != "error" for f in b.findings) for b in branches)
    for branch in branches:
        if one_can_run:
            branch.findings = [_unless_avoided(finding) for finding in branch.findings]
        if guarded:
            branch.if_run = [replace(each, guarded=True) for each in branch.if_run]
        _adopt(s, branch)
    for out, a, b in zip(outs, *(branch.outputs() for branch in branches), strict=True):
        _same_type(s, a, b, "both branches must give the same type")
        _set(s, out, a if a.dtype.known else b, _shared(a.fact().shape, b.fact().shape))


def _unless_avoided(finding: Finding) -> Finding:
    if finding.severity != "error" or finding.code not in _DEPENDS_ON_SHAPES:
        return finding
    message = f"{finding.message}\nOnly a run that takes this branch of the If fails."
    return finding.model_copy(update={"severity": "warning", "message": message})


def _body_input(value: ir.Value, like: Proxy, dims: Dims) -> Proxy:
    declared = declared_proxy(value)
    fact = Fact(like.dtype.known or declared.dtype.known, dims)
    proxy = Proxy.of(fact, value.name, f"subgraph input {quote(value.name)}")
    proxy.container = declared.container or (like.container and without_shapes(like.container))
    return proxy


def _iterate(
    s: Solver,
    body: ir.Graph,
    initial: Sequence[Proxy],
    inputs: Callable[[list[Dims]], list[Proxy]],
    first_state: int,
) -> tuple[list[Dims], list[Proxy]]:
    """Forget parts of the states' shapes until the body keeps the rest. Also gives its outputs."""
    graph = _graph_of(s)
    shapes = [state.fact().shape for state in initial]
    rounds = _MOST_ROUNDS if graph.depth <= _DEEPEST_WITH_ROUNDS else 0
    for round_ in range(rounds + 1):
        if round_ == rounds:
            shapes = [None] * len(initial)
        inner = graph.subgraph(body, inputs(shapes), certain=False)
        states = inner.outputs()[first_state:][: len(initial)]
        kept = [_shared(dims, x.fact().shape) for dims, x in zip(shapes, states, strict=True)]
        if kept == shapes or any(finding.severity == "error" for finding in inner.findings):
            break
        shapes = kept
    _adopt(s, inner)
    for before, after in zip(initial, states, strict=True):
        _same_type(s, before, after, "a state must keep its type")
    return kept, inner.outputs()


def _stacked(s: Solver, out: Proxy, element: Proxy, axis: int, length: "Slot | Dim | None") -> None:
    _set(s, out, element, None)
    if (dims := element.fact().shape) is not None:
        s.equals(out.rank, len(dims) + 1)
        index = out.shape.index(axis)
        s.equals(out.shape, [*dims[:index], length, *dims[index:]])


@rule("Loop")
def loop(
    s: Solver,
    trips: Proxy | None,
    condition: Proxy | None,
    inputs: list[Proxy],
    outs: list[Proxy],
    *,
    body: ir.Graph,
) -> None:
    _signature("body", body, 2 + len(inputs), 1 + max(len(outs), len(inputs)))

    def body_inputs(shapes: list[Dims]) -> list[Proxy]:
        counter, running, *states = body.inputs
        return [
            _loop_scalar(counter, ir.DataType.INT64, None),
            _loop_scalar(running, ir.DataType.BOOL, True),
            *map(_body_input, states, inputs, shapes),
        ]

    @s.at_last
    def _() -> None:
        shapes, (goes_on, *results) = _iterate(s, body, inputs, body_inputs, first_state=1)
        never_breaks = _only_element(goes_on) and (condition is None or _only_element(condition))
        count = _only_element(trips) if never_breaks else None
        for out, state, dims in zip(outs, inputs, shapes, strict=False):
            _set(s, out, state, dims)
        for out, element in zip(outs[len(inputs) :], results[len(inputs) :], strict=True):
            _stacked(s, out, element, 0, None if count is None else maximum(count, 0))


def _loop_scalar(value: ir.Value, dtype: ir.DataType, content: bool | None) -> Proxy:
    # Runtimes hand over a vector of one element to a body that declares one.
    dims = (1,) if value.shape else ()
    source = None if content is None else np.full(dims, content)
    return Proxy.of(Fact(dtype, dims, source), value.name, f"subgraph input {quote(value.name)}")


@rule("Scan", since=8)
def batched_scan(
    s: Solver,
    lengths: Proxy | None,
    inputs: list[Proxy],
    outs: list[Proxy],
    *,
    body: ir.Graph,
    num_scan_inputs: int,
) -> None:
    """At opset 8, every input and output has a batch axis in front."""
    rows_in, rows_out = ([Proxy(x.name) for x in side] for side in (inputs, outs))
    batch = Proxy(inputs[0].name)
    s.equals(batch.rank, 1)

    def relate(whole: Proxy, row: Proxy) -> None:
        s.equals(whole.dtype, row.dtype)
        s.equals(whole.rank, row.rank + 1)
        s.given(whole.rank, row.rank)(lambda *_: s.equals(whole.shape, [*batch.shape, *row.shape]))

    for pair in zip((*inputs, *outs), (*rows_in, *rows_out), strict=True):
        relate(*pair)
    scan(s, rows_in, rows_out, body=body, num_scan_inputs=num_scan_inputs)


@rule("Scan", since=9)
def scan(
    s: Solver,
    inputs: list[Proxy],
    outs: list[Proxy],
    *,
    body: ir.Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
) -> None:
    if not 0 < num_scan_inputs <= len(inputs):
        raise BadAttribute(f"num_scan_inputs must be 1 to {len(inputs)}, but is {num_scan_inputs}")
    states, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    _signature("body", body, len(inputs), max(len(outs), len(states)))
    stacks = outs[len(states) :]
    axes_in, axes_out = scan_input_axes or [0] * len(scanned), scan_output_axes or [0] * len(stacks)
    counted("scan_input_axes", axes_in, len(scanned))
    counted("scan_output_axes", axes_out, len(stacks))

    def body_inputs(shapes: list[Dims]) -> list[Proxy]:
        return list(
            map(_body_input, body.inputs, inputs, shapes + list(map(_step, scanned, axes_in)))
        )

    @s.at_last
    def _() -> None:
        steps = [
            x.shape[axis]
            for x, axis in zip(scanned, axes_in, strict=True)
            if x.rank.known is not None
        ]
        s.equals_all(steps, "the scanned axes must be equally long")
        shapes, results = _iterate(s, body, states, body_inputs, first_state=0)
        for out, state, dims in zip(outs, states, shapes, strict=False):
            _set(s, out, state, dims)
        for out, element, axis in zip(stacks, results[len(states) :], axes_out, strict=True):
            _stacked(s, out, element, axis, steps[0] if steps else None)


def _step(scanned: Proxy, axis: int) -> Dims:
    if (dims := scanned.fact().shape) is None:
        return None
    index = scanned.shape.index(axis)
    return dims[:index] + dims[index + 1 :]
