"""Rewrites what the DLA lacks into layers that it has, keeping the numbers."""

from collections.abc import Sequence

import onnx_ir as ir

from engines.graph.names import Names
from engines.placement.lowering import static_shapes
from engines.placement.repairs.heads import convolve_heads
from engines.placement.repairs.operators import respell_operators
from engines.placement.sites import Scene
from engines.records.report import Profile, Rewrite
from engines.records.targets import Target
from engines.rewrites.repairs.constants import Constants
from engines.rules import Facts, infer


def repair_for_dla(
    model: ir.Model, facts: Facts, target: Target, profiles: Sequence[Profile]
) -> list[Rewrite]:
    """Rewrite, in place, the nodes to which the profiles give static shapes that the DLA takes.

    The result takes any batch that the model took. It may rely on the other dims, so the inputs
    then declare them.
    """
    if not target.has_dla:
        return []
    shapes, names = static_shapes(profiles), Names.of(model)
    if any(v.name in shapes and facts[v].static_shape is None for v in model.graph.inputs):
        facts = infer(model, shapes)
    rewrites = respell_operators(Scene(model, facts, Constants(model, facts)), names)
    if rewrites:
        facts = infer(model, shapes)
    rewrites += convolve_heads(Scene(model, facts, Constants(model, facts)), names)
    for value in model.graph.inputs if rewrites else ():
        if value.shape and value.name in shapes:
            value.shape = ir.Shape([value.shape[0], *shapes[value.name][1:]])
    return rewrites
