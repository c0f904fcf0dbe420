"""The graph as the builder gets it when the DLA is used. Placing and building start from it."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from engines.graph.editing import prune
from engines.graph.names import Names, all_values
from engines.operators.traits import MEASURES, op_of
from engines.placement.quantization import dynamic_ranges, strip_quantization
from engines.placement.sites import Scene
from engines.records.report import Profile
from engines.records.targets import Target
from engines.rewrites.repairs.constants import Constants, fold
from engines.rules import infer


@dataclass(frozen=True)
class Lowered:
    """`dynamic_ranges` is empty unless they have replaced the Q/DQ nodes."""

    scene: Scene
    dynamic_ranges: dict[str, float]


def static_shapes(profiles: Sequence[Profile]) -> dict[str, list[int]]:
    """The inputs to which the profiles leave only one shape."""
    return {
        name: first.opt
        for name, first in (profiles[0] if profiles else {}).items()
        if all(profile[name].min == profile[name].max == first.opt for profile in profiles)
    }


def lower(model: ir.Model, target: Target, profiles: Sequence[Profile]) -> Lowered:
    """A copy with static inputs, no dead nodes and, where the target needs that, no Q/DQ nodes."""
    model, shapes = model.clone(), static_shapes(profiles)
    for value in model.graph.inputs:
        if value.name in shapes:
            value.shape = ir.Shape(shapes[value.name])
    prune([value for node in model.graph for value in node.outputs])
    facts = infer(model)
    constants = Constants(model, facts)
    # With these gone, a tensor is read only for its contents, and may change its shape or type.
    readers = [node for node in model.graph if op_of(node) in MEASURES]
    known = {
        v: t
        for node in readers
        for v in node.outputs
        if v in constants
        if (t := constants.tensor(v))
    }
    if known:
        fold(known, Names.of(model))
        facts = infer(model)
    by_name = {} if target.strongly_typed else strip_quantization(model, facts)
    if by_name:
        facts = infer(model)
    constants = Constants(model, facts)
    if by_name:
        ranges = {v: by_name[v.name] for v in all_values(model) if v.name in by_name}
    else:
        ranges = dynamic_ranges(model, facts, constants) if target.strongly_typed else {}
    return Lowered(Scene(model, facts, constants, ranges, bool(by_name)), by_name)
