"""Which nodes and tensors depend on which. A node reads whatever its subgraphs capture."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from engines.operators.traits import MEASURES, op_of


def named_subgraphs(node: ir.Node) -> dict[str, ir.Graph]:
    return {
        name: attribute.value
        for name, attribute in node.attributes.items()
        if attribute.type == ir.AttributeType.GRAPH
    }


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    """The bodies and branches that a node holds itself."""
    return list(named_subgraphs(node).values())


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    """None for an optional input that is left out, whether in the middle or at the end."""
    return node.inputs[index] if index < len(node.inputs) else None


@dataclass(frozen=True)
class NodeView:
    """One node, with its inputs by position and its attributes as plain values."""

    node: ir.Node

    def input(self, index: int) -> ir.Value | None:
        return input_at(self.node, index)

    def attribute(self, name: str, default: Any = None) -> Any:
        attribute = self.node.attributes.get(name)
        return default if attribute is None else attribute.value


def nested(node: ir.Node) -> Iterator[ir.Node]:
    """The node itself, and every node in its subgraphs."""
    yield node
    for graph in subgraphs(node):
        yield from graph.all_nodes()


def reads(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, and what its subgraphs take from outside."""
    values = [value for value in node.inputs if value is not None]
    for graph in subgraphs(node):
        used = [*graph.outputs, *(value for inner in graph for value in reads(inner))]
        own = {*graph.inputs, *graph.initializers.values()}
        own.update(value for inner in graph for value in inner.outputs)
        values += [value for value in used if value not in own]
    return values


def upstream(values: Iterable[ir.Value], depth: int | None = None) -> set[ir.Node]:
    """The nodes that the values are computed from, at most `depth` steps back."""
    found: set[ir.Node] = set()
    level, steps = list(values), 0
    while level and steps != depth:
        nodes = {node for value in level if (node := value.producer()) is not None} - found
        found |= nodes
        level, steps = [value for node in nodes for value in reads(node)], steps + 1
    return found


def downstream(graph: ir.Graph, sources: Iterable[ir.Node]) -> dict[ir.Value, ir.Node]:
    """Each value of the graph that a source affects, with the first source that does."""
    rank = {node: index for index, node in enumerate(sources)}
    affected: dict[ir.Value, ir.Node] = {}
    for node in graph if rank else ():
        causes = [affected[value] for value in reads(node) if value in affected]
        causes += [inner for inner in nested(node) if inner in rank]
        if causes:
            affected.update(dict.fromkeys(node.outputs, min(causes, key=rank.__getitem__)))
    return affected


def data_dependent(graph: ir.Graph) -> set[ir.Value]:
    """The values that change with the elements of the inputs, and not just with their shapes."""
    varying = set(graph.inputs)
    for node in graph.all_nodes():
        for inner in subgraphs(node):
            varying.update(inner.inputs)
        if op_of(node) not in MEASURES and not varying.isdisjoint(reads(node)):
            varying.update(node.outputs)
    return varying


def name_of(item: ir.Value | ir.Node) -> str:
    return item.name or ""
