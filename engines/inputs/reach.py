"""How much of a graph the reference can vouch for."""

from dataclasses import dataclass

import onnx_ir as ir

from engines.graph.topology import data_dependent, downstream, reads, upstream
from engines.inputs.cases import is_servable
from engines.operators.traits import RANDOM, op_of
from engines.records.verification import Omission
from engines.reference.evaluator import Evaluator
from engines.rules import Facts
from engines.text import quote


@dataclass(frozen=True)
class Reach:
    """The outputs that can be compared, and the last inner tensors on the way to the others."""

    outputs: list[ir.Value]
    frontier: list[ir.Value]
    omissions: list[Omission]


def find_reach(evaluator: Evaluator, facts: Facts, *, seeded: bool = False) -> Reach:
    """With `seeded`, the other side is the evaluator too, and draws the same random numbers."""
    graph, missing = evaluator.model.graph, set(evaluator.missing)
    barriers = [
        node
        for node in graph.all_nodes()
        if node in missing
        or _drops_at_random(node, facts)
        or (op_of(node) in RANDOM and not seeded)
    ]
    beyond = downstream(graph, barriers)
    outputs, omissions = [], []
    for value in dict.fromkeys(graph.outputs):
        if node := beyond.get(value):
            kind = "has no kernel in the reference" if node in missing else "is random"
            reason = f"It depends on {node.op_type} {quote(node.name)}, which {kind}."
        elif not _can_cross(value, facts):
            reason = "It has a type that no response can carry."
        else:
            outputs.append(value)
            continue
        omissions.append(Omission(what=f"output {quote(value.name)}", reason=reason))
    needed = upstream(value for value in graph.outputs if value in beyond)
    varying = data_dependent(graph) if needed else set()
    frontier = [
        value
        for node in graph
        if node in needed and not beyond.keys().isdisjoint(node.outputs)
        for value in reads(node)
        if value in varying and value.producer() and value not in beyond
        if not value.is_graph_output() and _can_cross(value, facts)
    ]
    return Reach(outputs, list(dict.fromkeys(frontier)), omissions)


def _can_cross(value: ir.Value, facts: Facts) -> bool:
    dtype = facts[value].dtype or value.dtype
    return isinstance(value.type, ir.TensorType | None) and (dtype is None or is_servable(dtype))


def _drops_at_random(node: ir.Node, facts: Facts) -> bool:
    training = node.inputs[2] if node.op_type == "Dropout" and len(node.inputs) > 2 else None
    if training is None:
        return False
    constant = facts[training].constant
    return constant is None or bool(constant.any())
