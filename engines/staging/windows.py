"""A run of a graph's nodes as a model of its own, to narrow down what a builder refuses."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from engines.graph.topology import upstream
from engines.placement import place
from engines.records.report import Profile, has_errors
from engines.records.targets import Target
from engines.rules import infer
from engines.staging.extraction import as_model, excerpt
from engines.staging.outline import Outline
from engines.staging.parts import Part
from engines.staging.ranges import InnerRanges
from engines.support import check_support, shape_tensor_inputs


@dataclass(frozen=True)
class Window:
    """There is no `part` where cutting it out is itself a reason to refuse it."""

    nodes: list[ir.Node]
    total: int
    part: Part | None = None


def window(
    model: ir.Model, profiles: Sequence[Profile], target: Target, span: slice, *, only_last: bool
) -> Window:
    """With `only_last`, just those nodes of the span that its last one depends on."""
    outline = Outline(model, infer(model))
    nodes, total = outline.nodes[span], len(outline.nodes)
    if only_last and nodes:
        nodes = list(filter(upstream(nodes[-1].outputs).__contains__, nodes))
    inside = set(nodes)
    wanted = {v for node in outline.nodes if node not in inside for v in outline.needs(node)}
    wanted.update(model.graph.outputs)
    makers = nodes[-1:] if only_last else nodes
    outputs = [value for node in makers for value in node.outputs if value in wanted]
    taken = excerpt(outline, nodes)
    ranges = InnerRanges(model, outline.facts, profiles)
    if not outputs or not all(map(ranges.has_range, taken.inputs)):
        return Window(nodes, total)
    cut = as_model(outline, taken, outputs)
    facts = infer(cut)
    deciding = shape_tensor_inputs(cut, facts)
    own = ranges.profiles(taken.inputs, list(deciding))
    if has_errors([*facts.findings, *check_support(cut, facts, target, own)]) or not all(
        profile[name].values for profile in own for name in deciding
    ):
        return Window(nodes, total)
    placed = place(cut, facts, target, "gpu", own)
    return Window(nodes, total, Part(cut, facts, profiles=own, placed=placed))
