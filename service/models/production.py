"""Takes one model through check, build and verification, and decides what serves it."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from engines.backends.loading import Loadable, PlanSetup
from engines.errors import ModelRefused
from engines.host import Host
from engines.jobs.steps import Prepare, Prepared, Progress, Verify
from engines.jobs.worker import Crashed, LimitExceeded, Worker
from engines.report import Batching, Finding, Report
from engines.submission import Submission
from service.models.plans import obtain_plan
from service.models.records import State
from service.models.store.artifacts import Outcome
from service.models.store.store import Store

_MOST_BLOCKERS = 20
OnChange = Callable[[State, Outcome, Progress | None], None]


class Production:
    """The server and the command line both go through here, so they cannot disagree."""

    def __init__(
        self, submission: Submission, host: Host, store: Store, worker: Worker, on_change: OnChange
    ) -> None:
        self.outcome = Outcome()
        self.report: Report | None = None
        self._submission, self._host, self._store = submission, host, store
        self._worker, self._on_change = worker, on_change

    async def run(self, *, trace: bool = False) -> Outcome:
        """Return what came of the model. Bad options, and faults of the machine, are raised."""
        try:
            prepared = await self.build(serve=True)
            self._choose_backend(prepared)
            await self._verify(prepared, trace)
        except ModelRefused as error:
            self._note_limits(error)
            self._update(error=str(error), backend=None, graph=None)
        return self.outcome

    async def build(self, *, serve: bool = False) -> Prepared:
        """Check the model, and obtain a plan where it is supported and this host can build."""
        self._enter("checking")
        folder = self._worker.folder
        step = Prepare(submission=self._submission, host=self._host, folder=folder, serve=serve)
        prepared = await self._worker.run(step)
        self._update(signature=prepared.signature)
        await self._publish(prepared.report)
        if prepared.for_builder is None:
            return prepared

        self._enter("building")
        try:
            engine, plan = await obtain_plan(
                self._store,
                self._worker,
                prepared.for_builder,
                self._host.machine,
                lambda progress: self._enter("building", progress),
            )
        except (Crashed, LimitExceeded) as error:
            self._note_limits(error)
            await self._publish(prepared.report.adding([_stopped_build(error)]))
        else:
            self._update(engine=engine, plan=plan)
            await self._publish(prepared.report.adding(plan.result.findings, plan.result.placement))
        return prepared

    def _choose_backend(self, prepared: Prepared) -> None:
        assert self.report
        plan = self.outcome.plan
        if self._host.runs_plans and prepared.for_builder and plan and plan.result.placement:
            setup = PlanSetup(
                edges=prepared.for_builder.edges,
                dla_loadables=plan.result.placement.dla_subgraphs,
                dla_core=self._submission.options.dla_core,
            )
            self._update(backend="tensorrt", setup=setup)
        elif graph := prepared.for_cpu:
            self._update(backend="onnxruntime", graph=graph)
        else:
            raise ModelRefused(_refusal(self.report))
        assert prepared.signature
        prepared.signature.check_servable()

    async def _verify(self, prepared: Prepared, trace: bool) -> None:
        self._enter("verifying")
        folder = self._worker.folder
        step = Verify(
            submission=self._submission,
            prepared=prepared,
            folder=folder,
            loadable=loadable(self.outcome, self._host, self._store, graphs=folder),
            trace=trace,
        )
        verified = await self._worker.run(step)
        self._update(verified=verified)
        if self.outcome.backend == "tensorrt" and (engine := self.outcome.engine):
            self._update(engine=engine.model_copy(update={"verification": verified.verification}))
        if verified.failure and self._submission.options.verify == "require":
            raise ModelRefused(
                f"Verification failed: {verified.failure.reason} To serve it all the same, set "
                f"rtol and atol, or verify=warn."
            )
        if verified.batching:
            await self._settle_batching(verified.batching, prepared.batchable)
        if graph := self.outcome.graph:
            for digest in graph.weights, graph.model:
                await asyncio.to_thread(self._store.storage.add_blob, folder / digest, digest)

    async def _settle_batching(self, batching: Batching, inputs: list[str]) -> None:
        assert self.report
        assert self.outcome.signature
        await self._publish(self.report.model_copy(update={"batching": batching}))
        if batching.confirmed:
            signature = self.outcome.signature.model_copy(update={"batched_inputs": inputs})
            self._update(signature=signature)

    async def _publish(self, report: Report) -> None:
        def keep() -> str:
            path = self._worker.folder / "report"
            path.write_bytes(report.dump())
            return self._store.storage.add_blob(path)

        self.report = report
        blockers = report.blockers[:_MOST_BLOCKERS]
        self._update(
            report=await asyncio.to_thread(keep), verdict=report.verdict, blockers=blockers
        )

    def _note_limits(self, error: Exception) -> None:
        if isinstance(error, LimitExceeded):
            self._update(stopped_by=self._worker.limits)

    def _update(self, **fields: Any) -> None:
        self.outcome = self.outcome.model_copy(update=fields)

    def _enter(self, state: State, progress: Progress | None = None) -> None:
        self._on_change(state, self.outcome, progress)


def loadable(outcome: Outcome, host: Host, store: Store, graphs: Path | None = None) -> Loadable:
    """What to load for an outcome. `graphs` is where its graph lies until it is in the store."""
    assert outcome.signature
    if graph := outcome.graph:
        path = graphs / graph.model if graphs else store.storage.blob(graph.model)
        return Loadable(backend="onnxruntime", path=path, signature=outcome.signature, host=host)
    assert outcome.plan
    assert outcome.plan.blob
    path = store.storage.blob(outcome.plan.blob)
    return Loadable(
        backend="tensorrt", path=path, signature=outcome.signature, host=host, setup=outcome.setup
    )


def _stopped_build(error: ModelRefused) -> Finding:
    if isinstance(error, Crashed):
        code, fix = "builder-crashed", "Try another TensorRT release, or serve with fallback=cpu."
    else:
        code, fix = "build-limit", "Raise that limit, or give smaller ranges."
    return Finding(severity="error", code=code, message=str(error), fix=fix)


def _refusal(report: Report) -> str:
    count = len(report.blockers)
    verdict = "invalid" if report.verdict == "invalid" else f"refused for {report.target}"
    blockers = f", with {count} blockers" if count > 1 else ""
    return f"The model is {verdict}{blockers}. {report.blockers[0].located}"
