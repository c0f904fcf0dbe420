"""What a report says of stages."""

from collections.abc import Collection, Sequence

import onnx_ir as ir

from engines.graph.editing import origin
from engines.graph.topology import nested, reads
from engines.records.report import LEAST_GPU_SHARE, Finding, NodePlacement, Placement, Stage
from engines.records.targets import Target
from engines.staging.parts import Part
from engines.text import quote_all

FP64_REASON = "It computes in FP64, which TensorRT would round to FP32."
# Options or the machine cause these, and their own fixes are the better ones.
_NOT_THE_NODES_FAULT = "profile-does-not-fit", "profile-refused", "dla-", "no-dla"


def describe_stages(uploaded: ir.Model, parts: Sequence[Part]) -> list[Stage]:
    """ONNX Runtime's are predicted for the CPU. Each uploaded node is listed once."""
    stages: dict[str, int] = {}
    for index, part in enumerate(parts):
        for node in part.model.graph:
            stages.setdefault(origin(node), index)
    # What was folded away or is never used counts to the first node that reads it.
    for node in reversed(uploaded.graph):
        stage = stages.setdefault(str(node.name), 0)
        for producer in filter(None, (value.producer() for value in reads(node))):
            stages.setdefault(str(producer.name), stage)
    return [
        Stage(
            backend="tensorrt" if part.on_target else "onnxruntime",
            device="gpu" if part.on_target else "cpu",
            nodes=[str(node.name) for node in uploaded.graph if stages[str(node.name)] == index],
            work_share=round(part.work_share, 6),
            reason=part.reason,
        )
        for index, part in enumerate(parts)
    ]


def staged_placement(
    whole: Placement, parts: Sequence[Part], left_out: dict[str, str]
) -> Placement:
    """The placement of each stage in place of that of the whole graph."""
    placed = [(part.work_share, part.placed.placement) for part in parts if part.placed]
    moved = {
        name: NodePlacement(device="cpu", reason=why)
        for part in parts
        for node in part.model.graph
        if not part.on_target and (why := left_out.get(str(node.name)))
        for inner in nested(node)
        for name in (str(inner.name), origin(inner))
    }
    joined = whole.joined(placed)
    return joined.model_copy(update={"nodes": joined.nodes | moved})


def offering_fallback(
    finding: Finding, unloadable: Collection[str | None], gpu_share: float
) -> Finding:
    """A blocker with one more fix, if ONNX Runtime can run what it is about."""
    is_loadable = finding.node not in unloadable if finding.node else not unloadable
    if (
        finding.severity != "error"
        or not is_loadable
        or finding.code.startswith(_NOT_THE_NODES_FAULT)
    ):
        return finding
    offer = (
        "let ONNX Runtime run it beside the plans, as fallback=auto does by default."
        if gpu_share >= LEAST_GPU_SHARE
        else "serve the model with fallback=cpu."
    )
    fix = f"{finding.fix} Or {offer}" if finding.fix else offer[0].upper() + offer[1:]
    return finding.model_copy(update={"fix": fix})


def fp64_kept(nodes: Sequence[ir.Node], target: Target) -> Finding:
    return Finding(
        severity="warning",
        code="fp64-kept",
        message=(
            f"{target.title} would compute FP64 as FP32, so ONNX Runtime runs "
            f"{quote_all(dict.fromkeys(map(origin, nodes)))}."
        ),
        fix="If FP32 is exact enough, precision=fp32 puts them into the plan.",
    )
