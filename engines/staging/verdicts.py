"""Adds stages to a report, from its blockers and from what a real builder has refused."""

from collections.abc import Sequence

import onnx_ir as ir

from engines.graph.editing import origin
from engines.records.options import Options
from engines.records.report import Refusal, Report
from engines.records.targets import TARGETS, Target
from engines.staging import fp64
from engines.staging.parts import Part, Staged, all_off_target, cut_stages
from engines.staging.reporting import (
    FP64_REASON,
    describe_stages,
    fp64_kept,
    offering_fallback,
    staged_placement,
)
from engines.support import check_support


def stage(
    report: Report,
    uploaded: ir.Model,
    whole: Part,
    target: Target,
    options: Options,
    refusals: Sequence[Refusal],
) -> tuple[Report, Staged]:
    """`whole` is the graph as the target would get it. No stages are reported if none can run."""
    model, facts = whole.model, whole.facts
    if not target.is_tensorrt:
        parts = [whole.off_target()]
        stages = [] if report.blockers else describe_stages(uploaded, parts)
        return report.model_copy(update={"stages": stages}), Staged(parts, {})

    report = report.adding([found for refusal in refusals for found in refusal.findings])
    exact = fp64.need_fp64(model, facts)
    if exact or options.precision == "fp32":
        others = [found for found in report.findings if found.code != "fp64-as-fp32"]
        report = report.model_copy(update={"findings": others})
        report = report.adding([fp64_kept(exact, target)] if exact else [])
    if not (report.blockers or exact or fp64.echoes_fp64(model, facts)):
        stages = describe_stages(uploaded, [whole])
        return report.model_copy(update={"stages": stages}), Staged([whole], {})

    left_out = {str(node.name): FP64_REASON for node in exact}
    left_out |= {name: each.findings[0].message for each in refusals for name in each.nodes}
    left_out |= {found.node: found.message for found in reversed(report.blockers) if found.node}
    if misfit := next((f for f in report.blockers if f.code == "profile-does-not-fit"), None):
        # No stage's range can follow from sizes that the graph does not take.
        staged = all_off_target(whole, misfit.located)
    else:
        staged = cut_stages(whole, target, options.placement, left_out)

    unloadable = _unloadable(whole)
    off_target = (n for p in staged.parts if not p.on_target for n in p.model.graph.all_nodes())
    can_run = unloadable.isdisjoint(node.name for node in off_target)
    gpu_share = sum(part.work_share for part in staged.parts if part.on_target)
    is_allowed = options.allows_fallback or not report.blockers
    is_automatic = is_allowed and options.placement != "dla-only"
    changes: dict[str, object] = {
        "findings": [
            offering_fallback(found, unloadable, gpu_share if is_automatic else 0)
            for found in report.findings
        ]
    }
    # Under dla-only, the placement is what explains the blockers.
    if can_run and (is_allowed or options.placement != "dla-only"):
        changes["stages"] = describe_stages(uploaded, staged.parts)
        changes["placement"] = staged_placement(report.placement, staged.parts, staged.left_out)
    return report.model_copy(update=changes), staged


def _unloadable(whole: Part) -> set[str | None]:
    """The nodes that ONNX Runtime has no kernel for, under both of their names."""
    findings = check_support(whole.model, whole.facts, TARGETS["cpu"], [])
    names = {found.node for found in findings if found.severity == "error"}
    return names | {origin(n) for n in whole.model.graph.all_nodes() if n.name in names}
