"""What the API shows of models and versions."""

from engines.text import quote, quote_all
from service.errors import NotFound
from service.models.records import EngineRecord, ModelList, ModelRecord, VersionRecord
from service.models.registry import Registry
from service.models.store.artifacts import Outcome
from service.models.version import Version


def model_list(registry: Registry) -> ModelList:
    names = registry.names()
    refused = {
        name.encode(errors="replace").decode(): reason  # A folder's name need not be UTF-8.
        for name, reason in sorted(registry.refusals.items())
        if name not in names
    }
    models = [model_record(registry, name) for name in names]
    return ModelList(models=models, refused=refused or None)


def model_record(registry: Registry, name: str) -> ModelRecord:
    model = registry.model(name)
    return ModelRecord(
        name=name,
        default_version=registry.default_version(name),
        pinned_version=model.pinned.number if model.pinned else None,
        unloaded=model.intent.unloaded,
        read_only=registry.is_mounted(name),
        versions=[version_record(registry, version) for version in registry.versions(name)],
    )


def version_record(registry: Registry, version: Version) -> VersionRecord:
    outcome, source, verified = version.outcome, version.stored.source, version.outcome.verified
    return VersionRecord(
        name=version.name,
        version=version.number,
        state=version.state,
        sha256=source.model,
        created=version.stored.created,
        options=source.options,
        verdict=outcome.verdict,
        blockers=outcome.blockers,
        backend=outcome.backend,
        engines=[engine for engine, _ in _plans(registry, version)],
        verification=verified.verification if verified else None,
        rounding=verified.rounding if verified else None,
        progress=version.progress,
        error=outcome.error,
    )


def report_blob(version: Version) -> str:
    if version.outcome.report is None:
        raise NotFound(f"There is no report, as the version is {version.standing}")
    return version.outcome.report


def plan_blob(registry: Registry, version: Version, engine_id: str | None) -> str:
    built = {engine.id: blob for engine, blob in _plans(registry, version) if blob}
    own = version.outcome.engine
    if blob := built.get(engine_id or (own.id if own else "")):
        return blob
    if engine_id:
        raise NotFound(f"Unknown plan {quote(engine_id)}; the plans are: {quote_all(built)}.")
    if version.outcome.blockers:
        raise NotFound(f"There is no plan. {version.outcome.blockers[0].located}")
    if version.state == "ready":
        raise NotFound("There is no plan, as this server builds none for this model's target.")
    raise NotFound(f"There is no plan, as the version is {version.standing}")


def _plans(registry: Registry, version: Version) -> list[tuple[EngineRecord, str | None]]:
    """Each plan once, with its blob: this server's first, then those of other kinds of host."""
    outcomes: list[Outcome] = [version.outcome]
    outcomes += registry.store.artifacts.outcomes(version.source_key)
    plans: dict[str, tuple[EngineRecord, str | None]] = {}
    for outcome in outcomes:
        if (engine := outcome.engine) and outcome.plan:
            found = engine.model_copy(update={"cached": True}), outcome.plan.blob
            known, blob = plans.get(engine.id, found)
            if outcome is version.outcome:
                known = engine
            elif engine.verification and not known.verification:
                known = engine.model_copy(update={"cached": known.cached})
            plans[engine.id] = known, blob
    return list(plans.values())
