"""The findings that go with a placement."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from engines.graph.editing import is_added, origin, origin_op
from engines.operators.traits import CONVOLUTIONS, MATRIX_PRODUCTS, op_of
from engines.placement import limits
from engines.placement.eligibility import Ruling, tensor_bytes
from engines.placement.islands import Island
from engines.placement.lowering import Lowered
from engines.placement.sites import DlaSite, Doubt, Scene
from engines.records.report import Finding, Policy, Severity
from engines.records.targets import LOADABLES_PER_CORE, TARGETS, Target
from engines.text import quote_all

_PREFER = "use placement=dla-prefer, which runs such nodes on the GPU"
_CONFIRM = "Build on the device, which confirms or corrects the placement."
_LEAST_SLOW_SHARE = 0.005
_MULTIPLYING = CONVOLUTIONS | MATRIX_PRODUCTS
_NEED_ONE_RANGE = limits.EQUAL_INPUT_RANGES | limits.EQUAL_RANGES


def no_dla(target: Target, policy: Policy) -> Finding:
    others = " or ".join(name for name, other in TARGETS.items() if other.has_dla)
    return Finding(
        severity="error" if policy == "dla-only" else "warning",
        code="no-dla",
        message=f"{target.title} has no DLA"
        + (", and dla-only needs one." if policy == "dla-only" else ", so dla-prefer uses none."),
        fix=f"Use the target {others}, or placement=gpu.",
    )


def on_placement(
    policy: Policy,
    lowered: Lowered,
    rulings: Mapping[ir.Node, Ruling],
    islands: Sequence[Island],
    work: Mapping[ir.Node, int],
) -> list[Finding]:
    findings = list(_in_the_way(rulings, islands)) if policy == "dla-only" else []
    if not islands:
        return findings or [_unused(rulings)]
    findings += _doubts(rulings)
    findings += [finding for island in islands for finding in _memory(island, lowered.scene)]
    findings += _slow_in_fp16(rulings, work)
    findings += _unaligned(rulings, lowered.scene)
    if count := len(lowered.dynamic_ranges):
        message = (
            f"This DLA takes no Q/DQ nodes, so the engine is built without them, with dynamic "
            f"ranges for {count} tensors. TensorRT quantizes the weights anew."
        )
        findings.append(_finding("note", "dla-dynamic-ranges", None, message))
    if policy == "dla-only":
        message = "The GPU still reformats the inputs and outputs, to and from the DLA's layout."
        findings.append(_finding("note", "dla-boundary-reformats", None, message))
    return findings


def _in_the_way(rulings: Mapping[ir.Node, Ruling], islands: Sequence[Island]) -> Iterator[Finding]:
    refused = [node for node, ruling in rulings.items() if not ruling.eligible]
    # The casts of a conversion are on the GPU for the sake of the nodes beside them.
    causes = [node for node in refused if node.op_type != "Cast" or not is_added(node)]
    first: dict[str, ir.Node] = {}
    for node in causes or refused:
        first.setdefault(origin(node), node)
    for node in first.values():
        ruling = rulings[node]
        is_rewritten = is_added(node) or node.op_type != origin_op(node)
        message = f"Its rewritten form has a {node.op_type} node. " * is_rewritten + ruling.reason
        change = (
            "Give each dynamic dim one size, as in dim=NAME:1"
            if ruling.is_dynamic
            else "Change the model here"
        )
        yield _finding("error", "not-on-dla", node, message, f"{change}, or {_PREFER}.")
    if not refused and len(islands) > LOADABLES_PER_CORE:
        message = (
            f"The model falls into {len(islands)} separate subgraphs, but a DLA core holds "
            f"{LOADABLES_PER_CORE}."
        )
        yield _finding("error", "dla-too-many-subgraphs", None, message, f"Split it, or {_PREFER}.")


def _doubts(rulings: Mapping[ir.Node, Ruling]) -> Iterator[Finding]:
    """Each doubt once, on the first node that raises it."""
    raised: dict[Doubt, dict[str, ir.Node]] = defaultdict(dict)
    for node, ruling in rulings.items():
        for doubt in ruling.doubts:
            raised[doubt].setdefault(origin(node), node)
    for doubt, nodes in raised.items():
        first, *others = nodes.values()
        also = f" The same goes for {quote_all(map(origin, others))}." if others else ""
        yield _finding("warning", doubt.code, first, doubt.message + also, _CONFIRM)


def _unused(rulings: Mapping[ir.Node, Ruling]) -> Finding:
    fix = None
    if any(ruling.is_dynamic for ruling in rulings.values()):
        fix = "The DLA needs static shapes: give each dynamic dim one size, as in dim=NAME:1."
    message = "No node runs on the DLA. The placement has the reason for each."
    return _finding("warning", "dla-unused", None, message, fix)


def _memory(island: Island, scene: Scene) -> Iterator[Finding]:
    inner = {value for node in island.nodes for value in node.outputs}
    weights = {v for node in island.nodes for v in node.inputs if v and v in scene.constants}
    for kind, values, most in (
        ("tensors", inner, limits.TENSOR_BYTES),
        ("weights", weights, limits.WEIGHT_BYTES),
    ):
        if (size := sum(tensor_bytes(value, scene) for value in values)) >= most:
            message = (
                f"The {kind} of the DLA subgraph that starts here add up to {size >> 20:,} MiB, "
                f"and it has {most >> 20:,} MiB for them. TensorRT may split it or use the GPU."
            )
            yield _finding("warning", "dla-memory", island.nodes[0], message, _CONFIRM)


def _slow_in_fp16(
    rulings: Mapping[ir.Node, Ruling], work: Mapping[ir.Node, int]
) -> Iterator[Finding]:
    on_dla = [node for node, ruling in rulings.items() if ruling.eligible]
    halves = [node for node in on_dla if not rulings[node].in_int8]
    if len(halves) == len(on_dla) or any(op_of(node) in _MULTIPLYING for node in halves):
        share = sum(work[node] for node in halves) / (sum(work[node] for node in on_dla) or 1)
        if share < _LEAST_SLOW_SHARE:
            return
        message = (
            f"The DLA does {share:.0%} of its work in FP16, where it is slow: a user measured "
            f"ResNet-50 on an AGX Orin at 17.7 ms in FP16, 1.3 ms in INT8, and 1.0 ms on the GPU."
        )
        fix = "Give the float model precision=int8, with 64 or so typical inputs as samples."
        if share < 1:
            fix += " There, a lower min_agreement leaves fewer layers in FP16."
        yield _finding("warning", "dla-fp16", None, message, fix)


def _unaligned(rulings: Mapping[ir.Node, Ruling], scene: Scene) -> Iterator[Finding]:
    nodes = [
        node
        for node, ruling in rulings.items()
        if ruling.eligible and not ruling.in_int8 and op_of(node) in _NEED_ONE_RANGE
        if DlaSite(node, scene).touches_int8
    ]
    if nodes:
        message = (
            f"The DLA leaves INT8 for {quote_all(dict.fromkeys(map(origin, nodes)))}, since the "
            f"tensors there do not all have one scale."
        )
        fix = (
            "Give the float model precision=int8, which aligns them. In a model with Q/DQ nodes, "
            "they are aligned only if samples show that this costs no accuracy."
        )
        yield _finding("warning", "dla-unaligned-scales", nodes[0], message, fix)


def _finding(
    severity: Severity, code: str, node: ir.Node | None, message: str, fix: str | None = None
) -> Finding:
    name, op = (origin(node), origin_op(node)) if node else (None, None)
    return Finding(severity=severity, code=code, node=name, op=op, message=message, fix=fix)
