"""Assigns each node to a device under a policy."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from engines.graph.editing import is_added, origin
from engines.operators.traits import QDQ, op_of
from engines.placement import advice
from engines.placement.edges import fringes
from engines.placement.eligibility import Ruling, judge
from engines.placement.islands import Island, find_islands, give_back
from engines.placement.lowering import Lowered, lower
from engines.placement.quantization import multiplies_int8
from engines.placement.sites import DlaSite
from engines.placement.work import WorkEstimate
from engines.records.report import Finding, NodePlacement, Placement, Policy, Profile
from engines.records.targets import Target
from engines.rules import Facts

_AT_THE_EDGE = "The backend does this on the host, since it is at the graph's edge."
_FOLDED = "Its result is known when the engine is built, or is not needed."
_AS_A_RANGE = "Its scale is given to the builder as a dynamic range, or folded into weights."


@dataclass(frozen=True)
class Placed:
    """`work` has each node's share of the model's work, under a DLA policy."""

    placement: Placement
    findings: list[Finding]
    work: dict[str, float] = field(default_factory=dict)


def place(
    model: ir.Model,
    facts: Facts,
    target: Target,
    policy: Policy,
    profiles: Sequence[Profile],
    uploaded: Iterable[ir.Node] = (),
) -> Placed:
    """Predict where each node runs. The result depends on the arguments alone.

    The `uploaded` nodes get a place too, even where rewrites have left none of their name.
    """
    if policy != "gpu" and target.has_dla:
        placed = _with_dla(model, lower(model, target, profiles), policy, profiles)
    else:
        placed = _on_one_device(model, target, policy)
    nodes, in_int8 = placed.placement.nodes, placed.placement.int8_work_share
    if not placed.placement.dla_subgraphs:
        layers = [node for node in model.graph if multiplies_int8(node, facts)]
        nodes, in_int8 = _marking_int8(nodes, layers), _share_of(layers, model, facts, profiles)
    removed = NodePlacement(device="none", reason="A rewrite removed it.")
    gone = {node.name or "": removed for node in uploaded if node.name not in nodes}
    nodes = nodes | gone | _expanded(model, nodes)
    changes = {"nodes": nodes, "int8_work_share": round(in_int8, 6)}
    return replace(placed, placement=placed.placement.model_copy(update=changes))


def meant_for_dla(
    model: ir.Model, target: Target, policy: Policy, profiles: Sequence[Profile]
) -> set[str]:
    """The nodes that the DLA would get, whatever their precision is now."""
    if policy == "gpu" or not target.has_dla:
        return set()
    lowered = lower(model, target, profiles)
    lowered = replace(lowered, scene=replace(lowered.scene, narrows_fp32=True))
    places = _with_dla(model, lowered, policy, profiles).placement.nodes
    return {name for name, place in places.items() if place.device == "dla"}


def _marking_int8(
    nodes: dict[str, NodePlacement], in_int8: list[ir.Node]
) -> dict[str, NodePlacement]:
    names = {node.name for node in in_int8}
    return {
        name: place.model_copy(update={"int8": name in names or None})
        for name, place in nodes.items()
    }


def _share_of(
    layers: list[ir.Node], model: ir.Model, facts: Facts, profiles: Sequence[Profile]
) -> float:
    if not layers:
        return 0
    work = WorkEstimate(model, facts, profiles).work
    return sum(map(work, layers)) / (sum(map(work, model.graph)) or 1)


def _expanded(model: ir.Model, nodes: dict[str, NodePlacement]) -> dict[str, NodePlacement]:
    """A node that gave way to several is on the DLA only if all that compute are."""
    parts = defaultdict(list)
    for node in model.graph.all_nodes():
        if is_added(node) and origin(node) not in nodes:
            parts[origin(node)].append(nodes[node.name or ""])
    return {
        name: min(
            places,
            key=lambda place: (place.device == "none", place.device == "dla", not place.int8),
        )
        for name, places in parts.items()
    }


def _on_one_device(model: ir.Model, target: Target, policy: Policy) -> Placed:
    if not target.is_tensorrt:
        everywhere = NodePlacement(device="cpu", reason="The target is the CPU.")
    else:
        reason = "The policy is gpu." if policy == "gpu" else f"{target.title} has no DLA."
        everywhere = NodePlacement(device="gpu", reason=reason)
    nodes = {node.name or "": everywhere for node in model.graph.all_nodes()}
    findings = [] if policy == "gpu" else [advice.no_dla(target, policy)]
    return Placed(Placement(policy=policy, nodes=nodes), findings)


def _with_dla(
    model: ir.Model, lowered: Lowered, policy: Policy, profiles: Sequence[Profile]
) -> Placed:
    scene = lowered.scene
    edges, estimate = fringes(scene), WorkEstimate(scene.model, scene.facts, profiles)
    rulings = {n: judge(n, scene) for n in scene.model.graph if not scene.constants.computes(n)}
    # A fringe is cut off only for the DLA's sake: beside GPU nodes, the GPU does it faster.
    outer = {node for fringe in edges for node in fringe.nodes}
    working = [node for node in rulings if node not in outer]
    work = {node: estimate.work(node) for node in working}

    islands = find_islands(working, {n for n in working if rulings[n].eligible}, scene)
    if policy == "dla-prefer":
        returned = give_back(islands, work, estimate)
        rulings |= {node: Ruling(False, reason) for node, reason in returned.items()}
        islands = [island for island in islands if island.nodes[0] not in returned]
    on_dla = {node for island in islands for node in island.nodes}
    hosted = {n for f in edges if not on_dla.isdisjoint(f.neighbours) for n in f.nodes}
    rulings |= {node: _beside_the_gpu(rulings[node]) for node in outer - hosted}
    rulings = {node: ruling for node, ruling in rulings.items() if node not in hosted}

    total = sum(work.values()) or 1
    in_int8 = [
        node
        for node in working
        if (rulings[node].in_int8 if node in on_dla else multiplies_int8(node, scene.facts))
        or (node not in on_dla and lowered.dynamic_ranges and DlaSite(node, scene).in_int8)
    ]
    placement = Placement(
        policy=policy,
        dla_subgraphs=len(islands),
        dla_work_share=round(sum(work[node] for node in on_dla) / total, 6),
        int8_work_share=sum(work[node] for node in in_int8) / total,
        nodes=_marking_int8(_devices(model, rulings, hosted, islands), in_int8),
    )
    findings = advice.on_placement(policy, lowered, rulings, islands, work)
    return Placed(placement, findings, {n.name or "": w / total for n, w in work.items()})


def _beside_the_gpu(ruling: Ruling) -> Ruling:
    reason = "It is at the graph's edge, with no DLA node beside it."
    return Ruling(False, reason) if ruling.eligible else ruling


def _devices(
    model: ir.Model, rulings: dict[ir.Node, Ruling], hosted: set[ir.Node], islands: list[Island]
) -> dict[str, NodePlacement]:
    """Go by name, since the rulings are on the lowered copy."""
    known = {node.name: NodePlacement(device="none", reason=_AT_THE_EDGE) for node in hosted}
    for node, ruling in rulings.items():
        known[node.name] = NodePlacement(
            device="dla" if ruling.eligible else "gpu", reason=ruling.reason
        )

    def of_the_rest(node: ir.Node) -> NodePlacement:
        if node.graph is not model.graph:
            return NodePlacement(device="gpu", reason="The DLA has no control flow.")
        if not islands:  # The model is then built as it stands.
            return NodePlacement(device="gpu", reason="No part of the model runs on the DLA.")
        reason = _AS_A_RANGE if op_of(node) in QDQ and ranged else _FOLDED
        return NodePlacement(device="none", reason=reason)

    ranged = not any(op_of(node) in QDQ for node in rulings)
    return {n.name or "": known.get(n.name) or of_the_rest(n) for n in model.graph.all_nodes()}
