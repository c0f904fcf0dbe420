"""Reshapes and casts at the graph's very edge, which the backend can do on the host."""

from dataclasses import dataclass

import onnx_ir as ir

from engines.graph.editing import prune
from engines.operators.traits import RESHAPES, op_of
from engines.placement.quantization import FLOATS
from engines.placement.sites import DlaSite, Scene


@dataclass(frozen=True)
class Fringe:
    """The nodes between an input or output, `port`, and the tensor that could take its place."""

    port: ir.Value
    nodes: list[ir.Node]
    inner: ir.Value

    @property
    def neighbours(self) -> list[ir.Node]:
        if self.port.is_graph_input():
            return list(self.inner.consumers())
        return list(filter(None, [self.inner.producer()]))


def fringes(scene: Scene) -> list[Fringe]:
    graph = scene.model.graph
    found = [_after_input(value, scene) for value in graph.inputs]
    taken = {fringe.inner for fringe in found}
    for value in graph.outputs:
        fringe = _before_output(value, scene, taken)
        taken.add(fringe.inner)
        found.append(fringe)
    return [fringe for fringe in found if fringe.nodes]


def cut(fringe: Fringe, scene: Scene) -> None:
    """Remove the fringe. The inner tensor takes the port's name, and keeps its type and shape."""
    graph, port, inner = scene.model.graph, fringe.port, fringe.inner
    fact, name = scene.facts[inner], port.name
    assert fact.dtype is not None
    assert fact.static_shape is not None
    if port.is_graph_input():
        inner.replace_all_uses_with(port)
        prune([inner])
        kept = port
    else:
        graph.outputs[graph.outputs.index(port)] = inner
        prune([port])
        inner.name, kept = name, inner
    kept.type, kept.shape = ir.TensorType(fact.dtype), ir.Shape(fact.static_shape)


def _after_input(port: ir.Value, scene: Scene) -> Fringe:
    nodes, inner = [], port
    while len(inner.uses()) == 1 and not inner.is_graph_output():
        (node,) = inner.consumers()
        if not _is_host_work(node, scene) or node.outputs[0].is_graph_output():
            break
        nodes.append(node)
        inner = node.outputs[0]
    return Fringe(port, nodes, inner)


def _before_output(port: ir.Value, scene: Scene, taken: set[ir.Value]) -> Fringe:
    nodes: list[ir.Node] = []
    inner = port
    while len(inner.uses()) == min(len(nodes), 1) and (node := inner.producer()):
        source = node.inputs[0] if _is_host_work(node, scene) else None
        if source is None or source in taken or source.is_graph_output():
            break
        if scene.facts[source].dtype not in FLOATS:
            break
        nodes.append(node)
        inner = source
    return Fringe(port, nodes, inner)


def _is_host_work(node: ir.Node, scene: Scene) -> bool:
    if op_of(node) not in ("Cast", *RESHAPES) or node.graph is not scene.model.graph:
        return False
    ends, site = (node.inputs[0], node.outputs[0]), DlaSite(node, scene)
    return (
        site.data == [ends[0]]
        and all(value and scene.facts[value].static_shape is not None for value in ends)
        and (node.op_type != "Cast" or scene.facts[node.outputs[0]].dtype in FLOATS)
    )
