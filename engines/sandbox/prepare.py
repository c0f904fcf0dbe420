"""Judges a model, and saves the graphs that the host will build or serve."""

import onnx_ir as ir

from engines import pipeline
from engines.backends.assigning import Saver, assign
from engines.backends.stages import StoredStage
from engines.needs import find_needs
from engines.records.progress import OnProgress
from engines.sandbox import handover
from engines.sandbox.lineup import Lineup
from engines.sandbox.steps import Prepare, Prepared, WantedPlan


def run(step: Prepare, on_progress: OnProgress) -> Prepared:
    options, host = step.submission.options, step.host
    target = host.target(options.target)
    checked = pipeline.check(step.submission, target, step.refusals, on_progress)
    if (graphs := checked.graphs) is None:
        return Prepared(report=checked.report)
    lineup, saver = (
        Lineup(checked.report, graphs, options, host, target),
        _Saver(step.folder, target),
    )
    if step.serve and not lineup.may_serve:
        return Prepared(
            report=lineup.report, signature=graphs.signature, gpu_share=lineup.gpu_share
        )

    plans: list[WantedPlan] = []
    planned: dict[int, StoredStage] = {}
    if host.builds_plans and (step.serve or lineup.is_whole):
        for index, part in lineup.for_target.items():
            planned[index], buildable = saver.stage(assign(part, host))
            assert buildable
            place = None if lineup.is_whole else index
            plans.append(WantedPlan(buildable=buildable, stage=place, work_share=part.work_share))
    if not step.serve:
        return Prepared(report=checked.report, signature=graphs.signature, plans=plans)

    stages = [
        planned[index] if each.part.on_target else saver.stage(each)[0]
        for index, each in enumerate(lineup.serving)
    ]
    rewrites = list(dict.fromkeys(checked.report.rewrites + saver.rewrites))
    standard, final, first = graphs.standard, graphs.final.model, stages[0]
    serves_final = lineup.runs_plans or lineup.serving[0].part.model is final
    serves_final |= final is standard.model  # Which is what the reference runs in any case.
    needs = find_needs(standard.model, standard.facts)
    prepared = Prepared(
        report=lineup.report.model_copy(update={"rewrites": rewrites}),
        signature=graphs.signature.model_copy(update={"needs": needs}),
        plans=plans,
        stages=stages,
        spare=saver.stage(lineup.all_on_one)[0] if lineup.needs_spare else None,
        served=saver.graph(final).model if lineup.runs_plans else first.file,
        left_out=None if lineup.is_whole else graphs.staged.left_out,
        converted=saver.graph(final).model if lineup.for_target and not serves_final else None,
        batchable=graphs.batchable,
        quantized=saver.graph(graphs.quantized.model).model if graphs.quantized else None,
        rival=saver.stage(lineup.rival)[0] if lineup.rival else None,
    )
    left = handover.Uploaded(standard, saver.file_of(standard.model))
    handover.leave(step.folder, step.submission, left)
    return prepared


class _Saver(Saver):
    def file_of(self, model: ir.Model) -> str | None:
        """None if it was not saved as it is."""
        return self._saved[model].model if model in self._saved else None
