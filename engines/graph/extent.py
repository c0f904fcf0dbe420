"""How large and how deep a graph is once its functions are inlined, found without inlining them.

Thirty functions that each call the next twice take a few kilobytes, and inline to a billion nodes.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import onnx

from engines.records.files import GraphLimits

_Identifier = tuple[str, str, str]


class _Extent(NamedTuple):
    nodes: int = 0
    depth: int = 0


def check_extent(model: onnx.ModelProto, limits: GraphLimits) -> None:
    """Raises UnreadableModel. A call counts as a node too, since inlining it is work."""
    measurer = _Measurer(model, limits)
    try:
        extent = measurer.of_nodes(model.graph.node, level=0)
        for identifier in measurer.functions:  # Even those that nothing calls are read.
            measurer.of_function(identifier, level=0)
    except RecursionError:
        raise limits.too_deep() from None
    if extent.depth > limits.nesting:
        raise limits.too_deep()
    if extent.nodes > limits.nodes:
        raise limits.too_large(inlined=extent.nodes)


class _Measurer:
    """Visits each node of the file once."""

    def __init__(self, model: onnx.ModelProto, limits: GraphLimits) -> None:
        self.functions = {_identify(f.domain, f.name, f.overload): f for f in model.functions}
        self._limits, self._visited = limits, 0
        self._known: dict[_Identifier, _Extent] = {}

    def of_nodes(self, nodes: Iterable[onnx.NodeProto], level: int) -> _Extent:
        if level > self._limits.nesting:
            raise self._limits.too_deep()
        count = depth = 0
        for node in nodes:
            count, self._visited = count + 1, self._visited + 1
            if self._visited > self._limits.nodes:
                raise self._limits.too_large()
            for inner in self._inside(node, level + 1):
                count, depth = count + inner.nodes, max(depth, inner.depth + 1)
        return _Extent(count, depth)

    def of_function(self, identifier: _Identifier, level: int) -> _Extent:
        if identifier not in self._known:
            self._known[identifier] = _Extent()  # If it calls itself, inlining will say so.
            self._known[identifier] = self.of_nodes(self.functions[identifier].node, level)
        return self._known[identifier]

    def _inside(self, node: onnx.NodeProto, level: int) -> Iterator[_Extent]:
        for attribute in node.attribute:
            for graph in [attribute.g, *attribute.graphs]:
                if graph.node:
                    yield self.of_nodes(graph.node, level)
        if (called := _identify(node.domain, node.op_type, node.overload)) in self.functions:
            yield self.of_function(called, level)


def _identify(domain: str, name: str, overload: str) -> _Identifier:
    return "" if domain == "ai.onnx" else domain, name, overload
