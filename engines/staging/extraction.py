"""Makes a model of its own out of some nodes of another. Names stay, and weights are shared."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from engines.graph.topology import nested, reads
from engines.operators.traits import MEASURES, op_of
from engines.rules import Facts
from engines.staging.outline import Outline


@dataclass(frozen=True)
class Excerpt:
    """What some nodes need in order to run alone, as objects of the whole model."""

    nodes: list[ir.Node]  # With those that each stage repeats.
    inputs: list[ir.Value]
    constants: list[ir.Value]


def excerpt(outline: Outline, own: Collection[ir.Node]) -> Excerpt:
    nodes, pending = set(own), [value for node in own for value in reads(node)]
    inputs: set[ir.Value] = set()
    constants: set[ir.Value] = set()
    at_hand = {value for node in own for value in outline.needs(node)}
    while pending:
        value = pending.pop()
        producer = value.producer()
        if producer in nodes:
            continue
        if value.is_initializer() or value in outline.known:
            constants.add(value)
        elif producer and (producer in outline.repeated or _measures(producer, at_hand)):
            nodes.add(producer)
            pending += reads(producer)
        else:
            inputs.add(value)
    ordered = [node for node in outline.model.graph if node in nodes]
    read = dict.fromkeys(value for node in ordered for value in reads(node))
    return Excerpt(
        ordered,
        [value for value in read if value in inputs],
        [value for value in read if value in constants and value.producer() not in nodes],
    )


def as_model(outline: Outline, part: Excerpt, outputs: Sequence[ir.Value]) -> ir.Model:
    whole, facts = outline.model, outline.facts
    stored = [value for value in outputs if value.is_initializer()]
    constants = list(dict.fromkeys([*part.constants, *stored]))
    domains = {"", *(inner.domain for node in part.nodes for inner in nested(node))}
    graph = ir.GraphView(
        [*part.inputs, *constants],
        outputs,
        nodes=part.nodes,
        opset_imports={d: version for d, version in whole.opset_imports.items() if d in domains},
        name=whole.graph.name,
    ).clone()
    for value, twin in zip([*part.inputs, *constants], list(graph.inputs), strict=True):
        if not value.is_graph_input():
            _declare(twin, value, facts)
        if value in outline.known:
            known, dtype = facts[value].constant, facts[value].dtype
            assert known is not None
            assert dtype
            twin.const_value = ir.tensor(known.astype(dtype.numpy()), name=twin.name)
        if value in outline.known or value.is_initializer():
            graph.inputs.remove(twin)
            graph.register_initializer(twin)
    for value, twin in zip(outputs, graph.outputs, strict=True):
        if not value.is_graph_output():
            _declare(twin, value, facts)
    return ir.Model(graph, ir_version=whole.ir_version)


def _measures(node: ir.Node, tensors: Collection[ir.Value]) -> bool:
    """A stage that has the tensor anyway reads its shape itself, which a builder sees through."""
    return op_of(node) in MEASURES and node.inputs[0] in tensors


def _declare(twin: ir.Value, value: ir.Value, facts: Facts) -> None:
    """Sizes are named by their expressions, so that a builder knows which of them are equal."""
    fact = facts[value]
    if fact.dtype:
        twin.type = ir.TensorType(fact.dtype)
    dims = [dim if dim is None or isinstance(dim, int) else str(dim) for dim in fact.shape or ()]
    twin.shape = None if fact.shape is None else ir.Shape(dims)
