"""Takes one model through check, build and verification, and decides what serves it."""

import asyncio
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from engines.backends.host import Host
from engines.backends.loading import Loadable
from engines.backends.stages import StoredStage
from engines.errors import ModelRefused
from engines.records.progress import Progress
from engines.records.report import LEAST_GPU_SHARE, Batching, Finding, Refusal, Report
from engines.records.submission import Submission
from engines.sandbox.parent import Crashed, LimitExceeded, Sandbox
from engines.sandbox.steps import Measurement, Prepare, Prepared, Verified, Verify, WantedPlan
from service.lifecycle.building.plans import obtain_plan
from service.lifecycle.building.reduction import Reducer, all_nodes, stopped_build
from service.lifecycle.records import State
from service.store.artifacts import Obtained, Outcome
from service.store.store import Store

_MOST_REFUSALS = 8  # After so many, a refused stage leaves the target whole.
_MOST_BLOCKERS = 20
OnChange = Callable[[State, Outcome, Progress | None], None]


class BuildRun:
    """The server and the command line both go through here, so they cannot disagree."""

    def __init__(
        self,
        submission: Submission,
        host: Host,
        store: Store,
        sandbox: Sandbox,
        on_change: OnChange,
    ) -> None:
        self.outcome = Outcome()
        self.report: Report | None = None
        self._submission, self._host, self._store = submission, host, store
        self._sandbox, self._on_change = sandbox, on_change

    async def run(self, *, trace: bool = False) -> Outcome:
        """Return what came of the model. Bad options, and faults of the machine, are raised."""
        try:
            prepared = await self.build(serve=True)
            self._choose_stages(prepared)
            await self._verify(prepared, trace)
        except ModelRefused as error:
            self._note_limits(error)
            self._update(error=str(error), stages=[], spare=None)
        return self.outcome

    async def build(self, *, serve: bool = False) -> Prepared:
        """Check the model, and obtain its plans where this host can build.

        The nodes that the builder refuses are blockers in the next round, which cuts around them.
        """
        host, folder = self._host, self._sandbox.folder
        target = host.target(self._submission.options.target)
        reducer = Reducer(self._sandbox, host, target, self._show_build)
        refusals: list[Refusal] = []
        self._enter("checking")
        while True:
            step = Prepare(
                submission=self._submission,
                host=host,
                folder=folder,
                serve=serve,
                refusals=refusals,
            )
            prepared = await self._sandbox.run(step, partial(self._enter, "checking"))
            refused = [each for each in self.outcome.plans if not each.plan.blob]
            self._update(signature=prepared.signature, plans=refused)
            await self._publish(prepared.report)
            news = []
            for wanted in prepared.plans:
                if findings := await self._obtain(wanted):
                    refusal = await reducer.explain(wanted.buildable, findings)
                    if len(refusals) >= _MOST_REFUSALS:
                        refusal = refusal.model_copy(update={"nodes": all_nodes(wanted.buildable)})
                    news.append(refusal)
            if not news:
                await self._confirm(prepared)
                return prepared
            if all(each in refusals for each in news):
                await self._publish(prepared.report.adding(news[0].findings))
                return prepared.model_copy(update={"stages": []})
            refusals = refusals + news

    async def _obtain(self, wanted: WantedPlan) -> list[Finding]:
        """Add a plan to the outcome, or return what is in its way."""
        self._enter("building")
        try:
            obtained = await obtain_plan(
                self._store, self._sandbox, wanted, self._host.machine, self._show_build
            )
        except (Crashed, LimitExceeded) as error:
            self._note_limits(error)
            return [stopped_build(error)]
        self._update(plans=[*self.outcome.plans, obtained])
        return [] if obtained.plan.blob else obtained.plan.result.findings

    async def _confirm(self, prepared: Prepared) -> None:
        """Put into the report what the builder made of each plan."""
        if not prepared.plans:
            return
        results = [each.plan.result for each in self.outcome.built]
        placed = [
            (wanted.work_share, result.placement)
            for wanted, result in zip(prepared.plans, results, strict=True)
            if result.placement
        ]
        findings = [finding for result in results for finding in result.findings]
        placement = prepared.report.placement.joined(placed)
        self._update(dla_work_share=None if placement.policy == "gpu" else placement.dla_work_share)
        await self._publish(prepared.report.adding(findings, placement))

    def _choose_stages(self, prepared: Prepared) -> None:
        assert self.report
        if not prepared.stages:
            raise ModelRefused(_refusal(self.report, prepared.gpu_share))
        assert prepared.signature
        prepared.signature.check_servable()
        stages, core = list(prepared.stages), self._submission.options.dla_core
        for wanted, obtained in zip(prepared.plans, self.outcome.built, strict=True):
            blob, placement = obtained.plan.blob, obtained.plan.result.placement
            if self._host.runs_plans and blob and placement:
                index = wanted.stage or 0
                stages[index] = stages[index].with_plan(blob, placement.dla_subgraphs, core)
        self._update(stages=stages, spare=prepared.spare)

    async def _verify(self, prepared: Prepared, trace: bool) -> None:
        self._enter("verifying")
        folder, outcome = self._sandbox.folder, self.outcome

        def of(stages: Sequence[StoredStage]) -> Loadable:
            return _loadable(stages, outcome, self._host, self._store, graphs=folder)

        step = Verify(
            submission=self._submission,
            prepared=prepared,
            folder=folder,
            loadable=of(outcome.stages),
            spare=of([outcome.spare]) if outcome.spare else None,
            rival=of([prepared.rival]) if prepared.rival else None,
            trace=trace,
        )
        verified = await self._sandbox.run(step)
        measurement = verified.measurement or Measurement()
        self._update(
            verified=verified.model_copy(update={"measurement": None}),
            accuracy=measurement.accuracy,
            not_measured=measurement.not_measured,
            plans=[self._as_run(each, verified) for each in outcome.plans],
        )
        if verified.failure and self._submission.options.verify == "require":
            raise ModelRefused(
                f"Verification failed: {verified.failure.reason} To serve it all the same, set "
                f"rtol and atol, or verify=warn."
            )
        if measurement.shortfall:
            raise ModelRefused(measurement.shortfall)
        if prepared.rival and verified.served_graph == "float":
            self._update(stages=[prepared.rival])
        if verified.choice:
            assert self.report
            message = f"The {verified.served_graph} graph serves. {verified.choice}"
            note = Finding(severity="note", code="served-graph", message=message)
            await self._publish(self.report.adding([note]))
        if verified.batching:
            await self._settle_batching(verified.batching, prepared.batchable)
        if verified.pads_to:
            self._allow_padding(verified.pads_to)
        if why := verified.spare_failure:
            assert self.report
            self._update(spare=None)
            await self._publish(self.report.adding([_no_spare(why)]))
        graphs = [stage for stage in self.outcome.all_stages if stage.weights]
        for digest in dict.fromkeys(digest for stage in graphs for digest in stage.blobs):
            await asyncio.to_thread(self._store.storage.add_blob, folder / digest, digest)

    def _as_run(self, obtained: Obtained, verified: Verified) -> Obtained:
        if all(stage.file != obtained.plan.blob for stage in self.outcome.stages):
            return obtained
        return obtained.noting(verification=verified.verification)

    async def _settle_batching(self, batching: Batching, inputs: list[str]) -> None:
        assert self.report
        assert self.outcome.signature
        await self._publish(self.report.model_copy(update={"batching": batching}))
        if batching.confirmed:
            signature = self.outcome.signature.model_copy(update={"batched_inputs": inputs})
            self._update(signature=signature)

    def _allow_padding(self, tokens: int) -> None:
        signature = self.outcome.signature
        assert signature
        assert signature.adapter
        assert signature.adapter.texts
        texts = signature.adapter.texts.model_copy(update={"pads_to": tokens})
        adapter = signature.adapter.model_copy(update={"texts": texts})
        self._update(signature=signature.model_copy(update={"adapter": adapter}))

    async def _publish(self, report: Report) -> None:
        def keep() -> str:
            path = self._sandbox.folder / "report"
            path.write_bytes(report.dump())
            return self._store.storage.add_blob(path)

        self.report = report
        blockers = report.blockers[:_MOST_BLOCKERS]
        self._update(
            report=await asyncio.to_thread(keep), verdict=report.verdict, blockers=blockers
        )

    def _note_limits(self, error: Exception) -> None:
        if isinstance(error, LimitExceeded):
            self._update(stopped_by=self._sandbox.limits)

    def _update(self, **fields: Any) -> None:
        self.outcome = self.outcome.model_copy(update=fields)

    def _show_build(self, progress: Progress) -> None:
        self._enter("building", progress)

    def _enter(self, state: State, progress: Progress | None = None) -> None:
        self._on_change(state, self.outcome, progress)


def loadables(outcome: Outcome, host: Host, store: Store) -> tuple[Loadable, Loadable | None]:
    """What serves, and the spare that answers beyond its ranges."""
    spare = _loadable([outcome.spare], outcome, host, store) if outcome.spare else None
    return _loadable(outcome.stages, outcome, host, store), spare


def _loadable(
    stages: Sequence[StoredStage],
    outcome: Outcome,
    host: Host,
    store: Store,
    graphs: Path | None = None,
) -> Loadable:
    """What to load for some stages. `graphs` is where graphs lie until they are in the store."""
    assert outcome.signature
    paths = [
        graphs / stage.file if graphs and stage.weights else store.storage.blob(stage.file)
        for stage in stages
    ]
    return Loadable(
        stages=list(stages),
        paths=paths,
        signature=outcome.signature,
        host=host,
        caches=store.kernels,
    )


def _no_spare(why: str) -> Finding:
    return Finding(
        severity="warning",
        code="ranges-are-limits",
        message=f"ONNX Runtime cannot answer beyond the plans' ranges, so nothing does. {why}",
        fix="Give ranges that hold every request, with dim or profiles.",
    )


def _refusal(report: Report, gpu_share: float | None) -> str:
    count = len(report.blockers)
    if not count:
        return f"No part of the model can run on the DLA. {report.stages[0].reason or ''}".strip()
    verdict = "invalid" if report.verdict == "invalid" else f"refused for {report.target}"
    blockers = f", with {count} blockers" if count > 1 else ""
    text = f"The model is {verdict}{blockers}. {report.blockers[0].located}"
    if gpu_share is not None:
        text += (
            f" In stages, {math.floor(gpu_share * 1000) / 1000:.1%} of its work would stay on the "
            f"GPU, and fallback=auto asks for {LEAST_GPU_SHARE:.0%}."
        )
    return text
