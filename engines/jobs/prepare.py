"""Judges a model, and saves the graphs that the host will build or serve."""

from pathlib import Path

from engines import pipeline
from engines.backends.tensorrt.plans import BuildRequest
from engines.graph.division import guard_divisions
from engines.graph.editing import origin, origin_op
from engines.graph.files import SavedGraph
from engines.graph.repairs import adapt_for_onnxruntime
from engines.graph.saving import save_by_hash
from engines.host import Host
from engines.jobs.steps import Buildable, OnProgress, Prepare, Prepared
from engines.options import Options
from engines.placement import prepare_build
from engines.report import Report
from engines.support.targets import Target


def run(step: Prepare, _: OnProgress) -> Prepared:
    options, host, folder = step.submission.options, step.host, step.folder
    target = host.target(options.target)
    checked = pipeline.check(step.submission, target)
    report, graphs = checked.report, checked.graphs
    if graphs is None:
        return Prepared(report=report)

    for_cpu = for_target = for_builder = None
    if target.is_tensorrt and report.verdict == "supported":
        if host.builds_plans or graphs.final is not graphs.repaired:
            for_target = save_by_hash(graphs.final, folder)
        if host.builds_plans:
            assert for_target
            for_builder = _buildable(graphs, for_target, report, target, folder)
    if step.serve and _cpu_may_serve(host, options):
        # A CPU computes FP16 no faster than FP32, so it converts only where it is the target.
        source = graphs.repaired if target.is_tensorrt else graphs.final
        adapted, rewrites = adapt_for_onnxruntime(source)
        adapted, guards = guard_divisions(adapted)
        for_cpu = for_target if for_target and adapted is graphs.final else None
        for_cpu = for_cpu or save_by_hash(adapted, folder)
        report = report.model_copy(update={"rewrites": report.rewrites + rewrites + guards})
    return Prepared(
        report=report,
        signature=graphs.signature,
        for_cpu=for_cpu,
        for_target=for_target,
        for_builder=for_builder,
        converted=graphs.final is not graphs.repaired,
        batchable=graphs.batchable,
    )


def _cpu_may_serve(host: Host, options: Options) -> bool:
    if options.fallback == "cpu" or options.target == "cpu":
        return True
    return not host.runs_plans and options.placement != "dla-only"


def _buildable(
    graphs: pipeline.Graphs, saved: SavedGraph, report: Report, target: Target, folder: Path
) -> Buildable:
    build = prepare_build(graphs.final, target, report.placement, report.profiles)
    nodes = {str(node.name): node for node in build.model.graph.all_nodes()}
    request = BuildRequest(
        profiles=report.profiles,
        placement=report.placement,
        dynamic_ranges=build.dynamic_ranges,
        work=dict(graphs.work),
        operators={name: node.op_type for name, node in nodes.items()},
        origins={name: (origin(node), origin_op(node)) for name, node in nodes.items()},
    )
    return Buildable(
        graph=saved if build.model is graphs.final else save_by_hash(build.model, folder),
        request=request,
        edges={name: edge.shape for name, edge in build.edges.items()},
    )
