"""What the metrics say about this process's versions."""

import math
from collections.abc import Iterable, Iterator, Sequence

from engines.backends.host import Host
from engines.records.verification import Verification
from service.lifecycle.directory import Directory
from service.lifecycle.version import Version
from service.metrics.totals import Level
from service.metrics.traffic import Traffic
from service.serving.budget import Amount, Budget
from service.serving.ensemble import ENSEMBLE


def read_traffic(models: Directory) -> Iterator[tuple[str, str, Traffic]]:
    yield from ((name, "", traffic) for name, traffic in models.refused_traffic.items())
    for name in models.names():
        model = models.model(name)
        for number, traffic in model.traffic.items():
            version = model.versions.get(number)
            if (version and version.endpoint) or any(traffic.duration.counts):
                yield name, number, traffic


def read_levels(models: Directory, host: Host, budget: Budget) -> Iterator[Level]:
    versions = models.all_versions()
    yield "tensorgate_workers", [], 1
    yield from _by_device("tensorgate_memory_budget_bytes", budget.total, budget)
    uses = {"models": budget.models, "runs": budget.runs, "answers": Amount(budget.answers)}
    for use, amount in uses.items():
        yield from _by_device("tensorgate_memory_used_bytes", amount, budget, after=[use])
    yield "tensorgate_builds_in_progress", [], sum(not each.is_settled for each in versions)
    for name in models.names():
        if (number := models.default_version(name)) is not None:
            yield "tensorgate_model_default_version", [name], number
    for version in versions:
        labels, outcome = [version.name, str(version.number)], version.outcome
        backend = traits.backend if (traits := outcome.traits) else ""
        backend = ENSEMBLE if version.config.ensemble else backend
        yield "tensorgate_model_info", [*labels, version.state, backend], 1
        if version.held:
            yield "tensorgate_model_held", labels, 1
        if version.endpoint:
            yield "tensorgate_queue_length", labels, version.traffic.waiting
            yield "tensorgate_model_resident", labels, int(version.endpoint.is_resident)
            yield from _by_device(
                "tensorgate_model_memory_bytes", version.endpoint.size, budget, labels
            )
            yield from _placement(version, labels, host)
        if verified := outcome.verified:
            yield from _verification(verified.failure or verified.verification, labels)


def _by_device(
    name: str, amount: Amount, budget: Budget, before: Sequence[str] = (), after: Sequence[str] = ()
) -> Iterator[Level]:
    yield name, [*before, "cpu", *after], amount.cpu
    if budget.total.gpu:
        yield name, [*before, "gpu", *after], amount.gpu


def _placement(version: Version, labels: list[str], host: Host) -> Iterator[Level]:
    outcome = version.outcome
    if (traits := outcome.traits) is None:  # It serves on while it is made anew.
        return
    device = "dla" if any(stage.setup.dla_loadables for stage in outcome.stages) else traits.device
    wants_gpu = host.has_gpu and version.stored.source.options.get("target") != "cpu"
    fell_back = wants_gpu and device == "cpu"
    yield "tensorgate_model_device", [*labels, device, "true" if fell_back else "false"], 1
    if traits.bound_to_ranges and outcome.dla_work_share is not None:
        yield "tensorgate_model_dla_work_ratio", labels, outcome.dla_work_share
    for index, stage in enumerate(each.summary for each in outcome.stages):
        where = [*labels, str(index), stage.backend, stage.device]
        yield "tensorgate_model_stage_work_ratio", where, stage.work_share


def _verification(verification: Verification, labels: list[str]) -> Iterator[Level]:
    if verification.passed is not None:
        yield "tensorgate_verification_passed", labels, int(verification.passed)
    if errors := [*verification.outputs.values(), *verification.inner.values()]:
        absolute = _worst(error.max_abs_error for error in errors)
        relative = _worst(error.max_rel_error for error in errors)
        yield "tensorgate_verification_max_abs_error", labels, absolute
        yield "tensorgate_verification_max_rel_error", labels, relative


def _worst(errors: Iterable[float | None]) -> float:
    return max(math.inf if error is None else error for error in errors)
