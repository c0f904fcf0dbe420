"""What the API shows of models and versions."""

import asyncio
from typing import Literal

from engines.records.report import Report
from engines.text import quote, quote_all
from service.errors import NotFound
from service.lifecycle.parts import Lifecycle
from service.lifecycle.records import ModelList, ModelRecord, StepRecord, VersionRecord
from service.lifecycle.version import Version
from service.serving.ensemble import ENSEMBLE, EnsembleEndpoint
from service.store.artifacts import EngineRecord, Obtained
from service.store.catalog import Decision


def model_list(lifecycle: Lifecycle) -> ModelList:
    names = lifecycle.models.names()
    refused = {
        name.encode(errors="replace").decode(): reason  # A folder's name need not be UTF-8.
        for name, reason in sorted(lifecycle.models.refusals().items())
    }
    models = [model_record(lifecycle, name) for name in names]
    return ModelList(models=models, refused=refused or None)


def model_record(lifecycle: Lifecycle, name: str) -> ModelRecord:
    model = lifecycle.models.model(name)
    return ModelRecord(
        name=name,
        default_version=lifecycle.models.default_version(name),
        pinned_version=model.pinned.number if model.pinned else None,
        unloaded=model.intent.unloaded,
        read_only=lifecycle.models.is_mounted(name),
        error=model.doubt,
        refused=lifecycle.models.refused_reload(name),
        versions=[
            version_record(lifecycle, version) for version in lifecycle.models.versions(name)
        ],
    )


def version_record(lifecycle: Lifecycle, version: Version) -> VersionRecord:
    outcome, source, verified = version.outcome, version.stored.source, version.outcome.verified
    traits, decision = outcome.traits, version.decision or Decision(held=None)
    steps = None
    if ensemble := version.config.ensemble:
        steps = [StepRecord(model=step.model, version=step.version) for step in ensemble.steps]
        traits = version.endpoint.traits if version.endpoint else None
    return VersionRecord(
        name=version.name,
        version=version.number,
        state=version.state,
        sha256=source.model,
        created=version.stored.created,
        options=source.options,
        verdict=outcome.verdict,
        blockers=outcome.blockers,
        backend=ENSEMBLE if steps else traits.backend if traits else None,
        device=traits.device if traits else None,
        stages=[stage.summary for stage in outcome.stages],
        adapter=_adapter_kind(lifecycle, version),
        steps=steps,
        resident=bool(version.endpoint and version.endpoint.is_resident),
        engines=[each.engine for each in _plans(lifecycle, version)],
        verification=verified.verification if verified else None,
        accuracy=outcome.accuracy + decision.accuracy,
        not_measured=outcome.not_measured + decision.not_measured,
        served_graph=verified.served_graph if verified else None,
        held=version.held,
        warning=outcome.warning,
        rounding=verified.rounding if verified else None,
        progress=version.progress,
        error=outcome.error,
    )


def _adapter_kind(lifecycle: Lifecycle, version: Version) -> Literal["text", "image"] | None:
    """An ensemble has that of the step that reads its only input, if one item can fill that."""
    ensemble, endpoint = version.config.ensemble, version.endpoint
    if not (ensemble and isinstance(endpoint, EnsembleEndpoint)):
        adapter = version.outcome.signature and version.outcome.signature.adapter
        return adapter.kind if adapter else None
    sizes = [size for port in ensemble.inputs for size in port.shape or ()]
    if len(ensemble.inputs) != 1 or any(isinstance(size, int) and size > 1 for size in sizes):
        return None
    kinds = (
        _adapter_kind(lifecycle, each)
        for step, reader in zip(ensemble.steps, endpoint.steps, strict=True)
        if ensemble.inputs[0].name in step.inputs.values()
        for each in lifecycle.models.listed(step.model)
        if each.endpoint is reader
    )
    return next(filter(None, kinds), None)


def report_blob(version: Version) -> str:
    if version.config.ensemble:
        raise NotFound("An ensemble has no report and no plan. The models of its steps have.")
    if version.outcome.report is None:
        raise NotFound(f"There is no report, as the version is {version.standing}")
    return version.outcome.report


async def plan_blob(lifecycle: Lifecycle, version: Version, engine_id: str | None) -> str:
    if version.config.ensemble:
        report_blob(version)  # Says why there is neither.
    built = {p.engine.id: p.plan.blob for p in _plans(lifecycle, version) if p.plan.blob}
    own = [each.engine for each in version.outcome.built]
    if blob := built.get(engine_id or (own[0].id if own and own[0].stage is None else "")):
        return blob
    if engine_id:
        raise NotFound(f"Unknown plan {quote(engine_id)}; the plans are: {quote_all(built)}.")
    if not own and version.outcome.blockers:
        raise NotFound(f"There is no plan. {version.outcome.blockers[0].located}")
    if not own and (version.state not in ("ready", "unloaded") or not version.outcome.report):
        raise NotFound(f"There is no plan, as the version is {version.standing}")
    path = await lifecycle.registry.intact_file(version, report_blob(version))
    report = await asyncio.to_thread(lambda: Report.model_validate_json(path.read_bytes()))
    raise NotFound(_why_no_whole_plan(report, own, builds=lifecycle.host.builds_plans))


def _why_no_whole_plan(report: Report, own: list[EngineRecord], *, builds: bool) -> str:
    ids = quote_all(engine.id for engine in own)
    if own and len(report.stages) > 1:
        return (
            f"No plan holds the whole model, which is cut into stages. Ask for a stage's plan "
            f"with ?engine=ID; they are: {ids}."
        )
    if own:
        return (
            f"No plan holds the whole model, as its only stage leaves out a part of the graph. "
            f"Ask for that stage's plan with ?engine=ID; it is {ids}."
        )
    if builds and report.target != "cpu":
        reason = report.stages[0].reason or ""
        return f"There is no plan, as ONNX Runtime runs the whole model. {reason}".strip()
    return "There is no plan, as this server builds none for this model's target."


def _plans(lifecycle: Lifecycle, version: Version) -> list[Obtained]:
    """Each plan once: this server's first, then those of other kinds of machine.

    A refusal is shown only where nothing was built after it. What this kind of machine made
    before an upgrade is shown only until the version has been checked again.
    """
    own, maker = version.outcome, lifecycle.builder.maker
    plans = {each.engine.id: each for each in own.built or own.plans[-1:]}
    for host, outcome in lifecycle.store.artifacts.outcomes(version.source_key).items():
        if own.verdict and maker.replaces(host, outcome):
            continue
        for each in outcome.built or outcome.plans[-1:]:
            known = plans.setdefault(each.engine.id, each.noting(cached=True))
            if each.engine.verification and not known.engine.verification:
                plans[each.engine.id] = each.noting(cached=known.engine.cached)
    return list(plans.values())
