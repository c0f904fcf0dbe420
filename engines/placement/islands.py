"""Groups the nodes that the DLA can run into subgraphs, and weighs each against its transfers."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from engines.graph.topology import reads
from engines.operators.traits import CONVOLUTIONS, op_of
from engines.placement.sites import Scene
from engines.placement.work import WorkEstimate
from engines.records.targets import LOADABLES_PER_CORE

# These four are estimates, not measurements. Reformatting an element for the other device moves
# 4 bytes through memory, in which time an Orin's GPU does several hundred multiply-adds.
_WORK_PER_ELEMENT_MOVED = 512
# An island with this much of the model frees the GPU, which is what a user asks the DLA for. It
# need only do more than move data about.
_MAJOR_SHARE, _MAJOR_WORK_PER_ELEMENT = 0.25, 4
_LEAST_TOTAL_SHARE = 0.1


@dataclass(frozen=True)
class Island:
    """One loadable. `fed` and `feeds` are the tensors that it takes from and gives to the GPU."""

    nodes: list[ir.Node]
    fed: set[ir.Value]
    feeds: set[ir.Value]


def find_islands(working: Sequence[ir.Node], eligible: set[ir.Node], scene: Scene) -> list[Island]:
    """`working` has the nodes that need a device, sorted. No path leaves an island and returns."""
    stages: dict[ir.Node, int] = {}
    for node in working:
        sources = [source for value in reads(node) if (source := value.producer()) in stages]
        stages[node] = max(
            (stages[s] + (s in eligible and node not in eligible) for s in sources if s), default=0
        )
    touching = defaultdict(list)
    for node in filter(eligible.__contains__, working):
        for value in (*node.inputs, *node.outputs):
            if value is not None and value not in scene.constants:
                touching[value, stages[node]].append(node)
    leaders = _join([node for node in working if node in eligible], touching.values())
    groups = defaultdict(list)
    for node, leader in leaders.items():
        groups[leader].append(node)
    on_gpu = {node for node in working if node not in eligible}
    made = {value for node in on_gpu for value in node.outputs}
    wanted = {value for node in on_gpu for value in reads(node)}
    return [
        Island(
            nodes,
            made.intersection(value for node in nodes for value in node.inputs),
            wanted.intersection(value for node in nodes for value in node.outputs),
        )
        for nodes in groups.values()
    ]


def _join(nodes: list[ir.Node], ties: Iterable[list[ir.Node]]) -> dict[ir.Node, ir.Node]:
    """For each node, one that stands for all those that it is tied to."""
    parents = {node: node for node in nodes}

    def leader(node: ir.Node) -> ir.Node:
        while parents[node] is not node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for first, *others in ties:
        for other in others:
            parents[leader(other)] = leader(first)
    return {node: leader(node) for node in nodes}


def give_back(
    islands: Sequence[Island], work: Mapping[ir.Node, int], estimate: WorkEstimate
) -> dict[ir.Node, str]:
    """The nodes that had better run on the GPU after all, each with the reason."""
    total = sum(work.values()) or 1
    ranked = sorted(islands, key=lambda island: -sum(work[node] for node in island.nodes))
    reasons: dict[ir.Node, str] = {}
    kept: list[Island] = []
    for island in ranked:
        reason = _not_worth_it(island, sum(work[node] for node in island.nodes), total, estimate)
        if reason is None and len(kept) == LOADABLES_PER_CORE:
            reason = f"a core holds {len(kept)} subgraphs, and the others do more work"
        if reason is None:
            kept.append(island)
        else:
            reasons |= dict.fromkeys(island.nodes, reason)
    nodes = [node for island in kept for node in island.nodes]
    share = sum(work[node] for node in nodes) / total
    if share < _LEAST_TOTAL_SHARE:
        reasons |= dict.fromkeys(nodes, f"the DLA would do only {share:.1%} of the model's work")
    return {node: f"The DLA could run it, but {reason}." for node, reason in reasons.items()}


def _not_worth_it(island: Island, work: int, total: int, estimate: WorkEstimate) -> str | None:
    moved = sum(map(estimate.elements, island.fed | island.feeds))
    if work >= _MAJOR_SHARE * total and work >= _MAJOR_WORK_PER_ELEMENT * moved:
        return None
    if work < _WORK_PER_ELEMENT_MOVED * moved:
        return (
            f"its island is not worth the transfers: {work:,} operations for {moved:,} elements "
            f"to and from the GPU"
        )
    convolves = any(op_of(node) in CONVOLUTIONS for node in island.nodes)
    if island.fed and island.feeds and not convolves:
        return "its island has no convolution to make up for a switch from the GPU and one back"
    return None
