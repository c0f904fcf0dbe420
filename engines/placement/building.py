"""Turns a placement into what the builder needs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from engines.datatypes import datatype_name
from engines.placement.edges import cut, fringes
from engines.placement.lowering import lower
from engines.records.report import Placement, Profile
from engines.records.targets import Target


@dataclass(frozen=True)
class Edge:
    """An input or output as the file has it, where the engine has another type or shape."""

    datatype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class DlaBuild:
    """The model to build, with the file's names for its inputs, outputs and nodes."""

    model: ir.Model
    dynamic_ranges: dict[str, float] = field(default_factory=dict)
    edges: dict[str, Edge] = field(default_factory=dict)


def prepare_build(
    model: ir.Model, target: Target, placement: Placement, profiles: Sequence[Profile]
) -> DlaBuild:
    """`placement` is what `place` made of this model. Without the DLA, the model stays as it is."""
    if not placement.dla_subgraphs:
        return DlaBuild(model)
    lowered = lower(model, target, profiles)
    scene, edges = lowered.scene, {}
    ranges = dict(scene.ranges) if lowered.dynamic_ranges else {}
    for fringe in fringes(scene):
        if placement.nodes[fringe.nodes[0].name or ""].device != "none":
            continue
        fact = scene.facts[fringe.port]
        assert fact.dtype is not None
        assert fact.static_shape is not None
        edges[fringe.port.name or ""] = Edge(datatype_name(fact.dtype.name), fact.static_shape)
        if fringe.inner in ranges:
            ranges[fringe.port] = ranges[fringe.inner]
        cut(fringe, scene)
    graph = scene.model.graph
    kept = (*graph.inputs, *(value for node in graph for value in node.outputs))
    return DlaBuild(scene.model, {v.name or "": ranges[v] for v in kept if v in ranges}, edges)
