"""Replaces an If or a Loop by the nodes that it is known to run."""

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch, prune
from engines.graph.names import Names
from engines.graph.topology import input_at, nested
from engines.operators.traits import RESHAPES, op_of
from engines.rewrites.repairs.axes import stack
from engines.rules import Dim, Expr, Facts, evaluate, symbols_of

# The sizes that each symbol can have.
Sizes = Mapping[str, range]

_MOST_TRIPS, _MOST_NODES = 64, 16384
_MOST_SIZES_TRIED = 2**14
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}


def has_room(node: ir.Node, copies: int) -> bool:
    """Whether its graph stays of a size that can be checked, with that many copies of the node."""
    return len(node.graph or ()) + copies * len(list(nested(node))) <= _MOST_NODES


def inline(graph: ir.Graph, arguments: Sequence[ir.Value | None], patch: Patch) -> list[ir.Value]:
    """Add a copy of a subgraph's nodes, and return its results."""
    copy = graph.clone(allow_outer_scope_values=True)
    nodes, results = list(copy), list(copy.outputs)
    given = dict(zip(copy.inputs, arguments, strict=True))
    given |= {v: patch.constant(v.const_value) for v in copy.initializers.values() if v.const_value}
    copy.outputs.clear()
    copy.remove(nodes)
    for stand_in, value in given.items():
        for reader, index in list(stand_in.uses()):
            reader.replace_input_with(index, value)
    for node in nodes:
        for value in node.outputs:
            value.shape = None  # It may have held for one trip only.
        patch.adopt(node)
    return [given.get(value) or value for value in results]


def replace_by(node: ir.Node, results: Sequence[ir.Value], patch: Patch) -> None:
    """Remove a node that has subgraphs, and whatever only it needed."""
    copies = [patch.add("Identity", value) for value in results[: len(node.outputs)]]
    for old, new in zip(node.outputs, copies, strict=True):
        patch.hand_over(old, new)
    prune([*node.outputs, *results, *copies])


def taken_branch(node: ir.Node, facts: Facts, sizes: Sizes) -> str | None:
    """The attribute with the only branch that an If can take."""
    truth = _truth(node.inputs[0], facts, sizes) if op_of(node) == "If" else None
    return None if truth is None else "then_branch" if truth else "else_branch"


def inline_branch(node: ir.Node, branch: str, names: Names) -> str:
    patch = Patch(node, names)
    replace_by(node, inline(node.attributes[branch].as_graph(), [], patch), patch)
    return f"It always takes its {branch}, whose nodes stand in its place."


def known_trips(node: ir.Node, facts: Facts) -> int | None:
    """How often a Loop runs its body, if that is always the same and few enough to write out."""
    if op_of(node) != "Loop":
        return None
    trips, first = _element(node.inputs[0], facts), input_at(node, 1)
    goes_on = _element(node.attributes["body"].as_graph().outputs[0], facts)
    if not isinstance(trips, int) or goes_on != 1 or (first and _element(first, facts) != 1):
        return None
    return trips if 0 < trips <= _MOST_TRIPS and has_room(node, trips) else None


def unroll(node: ir.Node, trips: int, opset: int, names: Names) -> str:
    patch, body = Patch(node, names), node.attributes["body"].as_graph()
    states, scanned, conditions = [value for value in node.inputs[2:] if value], [], []
    for trip in range(trips):
        counters = [
            patch.constant(np.full((1,) if declared.shape else (), number))
            for declared, number in zip(body.inputs, (np.int64(trip), np.True_), strict=False)
        ]
        condition, *results = inline(body, [*counters, *states], patch)
        conditions += [condition, *counters]
        scanned.append(results[len(states) :])
        states = results[: len(states)]
    stacks = [stack(pieces, 0, opset, patch) for pieces in zip(*scanned, strict=True)]
    replace_by(node, [*states, *stacks], patch)
    prune(conditions)
    return f"Its {trips} trips were written out."


def _element(value: ir.Value | None, facts: Facts) -> "Dim | None":
    known = facts[value].value
    element = known.item() if known is not None and known.size == 1 else None
    return element if isinstance(element, int | Expr) else None


def _truth(value: ir.Value | None, facts: Facts, sizes: Sizes) -> bool | None:
    if isinstance(known := _element(value, facts), int):
        return bool(known)
    if value is None or (node := value.producer()) is None or not sizes:
        return None
    op = op_of(node)
    if op in _COMPARISONS:
        left, right = (_element(each, facts) for each in node.inputs)
        return None if left is None or right is None else _compare(op, left, right, sizes)
    if op in ("And", "Or"):
        truths, decisive = {_truth(each, facts, sizes) for each in node.inputs}, op == "Or"
        return decisive if decisive in truths else None if None in truths else not decisive
    if op in RESHAPES | {"Cast", "Not"} and facts[node.inputs[0]].dtype == ir.DataType.BOOL:
        truth = _truth(node.inputs[0], facts, sizes)
        return None if truth is None else truth != (op == "Not")
    if op == "Cast" and (number := _element(node.inputs[0], facts)) is not None:
        is_zero = _compare("Equal", number, 0, sizes)
        return None if is_zero is None else not is_zero
    return None


def _compare(op: str, left: Dim, right: Dim, sizes: Sizes) -> bool | None:
    """The result, if it is the same at all sizes."""
    gap = left - right
    symbols = sorted(symbols_of(gap))
    if not sizes.keys() >= set(symbols):
        return None
    ranges = [sizes[symbol] for symbol in symbols]
    if math.prod(map(len, ranges)) > _MOST_SIZES_TRIED:
        return None
    gaps = {evaluate(gap, dict(zip(symbols, at, strict=True))) for at in itertools.product(*ranges)}
    truths = {None if each is None else _COMPARISONS[op](each, 0) for each in gaps}
    return truths.pop() if len(truths) == 1 else None
