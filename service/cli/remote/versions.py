"""A version's record as text."""

import json
from collections.abc import Iterator
from datetime import datetime, timezone

import click

from engines.records.options import REPEATABLE
from engines.records.report import Report
from engines.records.targets import TARGETS
from engines.records.verification import Verification
from engines.text import quote
from service.cli.accuracy import accuracy_facts
from service.cli.output import Styled, counted, facts, one_line, size, styled
from service.cli.remote.client import Client, Refusal, model_path
from service.cli.reports import runs_with, share_of_work
from service.lifecycle.records import WORKING, StepRecord, VersionRecord
from service.store.artifacts import EngineRecord

_COLOURS = dict.fromkeys(WORKING, "cyan") | {"ready": "green", "unloaded": "yellow"}
_TAKES = {
    "text": 'sentences, as the input "text"',
    "image": 'JPEG, PNG and WebP files, as the input "image"',
    None: "",
}
_AGES = (86400, "day"), (3600, "hour"), (60, "minute")


def find_report(client: Client, record: VersionRecord) -> Report | None:
    try:
        return client.get(f"{model_path(record.name, record.version)}/report", Report)
    except Refusal as refusal:
        if refusal.code != 404:
            raise
        return None


def state_of(record: VersionRecord) -> Styled:
    text: str = record.state
    if progress := record.progress:
        text += f" {progress.done / (progress.total or 1):.0%}"
    if record.held and record.state == "ready":
        return styled("ready, held", "yellow")
    return styled(text, _COLOURS.get(record.state, "red"))


def verdict_of(record: VersionRecord) -> Styled:
    is_refused = record.verdict in ("unsupported", "invalid")
    return styled(record.verdict or "-", "red" if is_refused else None)


def options_of(record: VersionRecord) -> str:
    return " ".join(
        f"{name}={each if isinstance(each, str) else json.dumps(each)}"
        for name, value in record.options.items()
        for each in (value if name in REPEATABLE else [value])
    )


def age_of(record: VersionRecord) -> str:
    seconds = int((datetime.now(timezone.utc) - record.created).total_seconds())
    ages = (f"{counted(seconds // unit, name)} ago" for unit, name in _AGES if seconds >= unit)
    return next(ages, "just now")


def format_version(client: Client, record: VersionRecord, *, is_default: bool) -> str:
    title = click.style(one_line(f"{record.name} version {record.version}"), bold=True)
    number = None if is_default else record.version
    endpoint = f"{client.url}{model_path(record.name, number, '/v2')}/infer"
    is_ready = record.state == "ready"
    rows = [
        ("Cause", record.error or ""),
        ("Held", record.held or ""),
        ("Warning", record.warning or ""),
        ("Verdict", _verdict(record)),
        ("Takes", _TAKES[record.adapter]),
        ("Steps", ", ".join(map(_step, record.steps or ()))),
        ("Options", options_of(record)),
        *(("Plan", _plan(engine)) for engine in record.engines),
        ("Verified", _verification(record.verification)),
        ("Rounding", _verification(record.rounding)),
        ("Serves", f"the {record.served_graph} graph" if record.served_graph else ""),
        *accuracy_facts(record.accuracy, record.not_measured, record.verification),
        *(_stages(record) if is_ready else ()),
        ("Endpoint", endpoint if is_ready else ""),
    ]
    return "\n".join([f"{title}: {state_of(record)}", *facts(rows)])


def _verdict(record: VersionRecord) -> str:
    if record.verdict != "unsupported" or record.state != "ready":
        return record.verdict or ""
    if len(record.stages) > 1:
        return "unsupported as a whole, so it runs in stages"
    return f"unsupported, so the {str(record.device).upper()} serves it with no plan"


def _step(step: StepRecord) -> str:
    return f"{step.model} version {step.version}" if step.version else step.model


def _stages(record: VersionRecord) -> Iterator[tuple[str, str]]:
    for index, stage in enumerate(record.stages):
        if len(record.stages) == 1:
            yield "Runs with", ". ".join(filter(None, [runs_with(stage), stage.reason]))
        else:
            text = f"{runs_with(stage)}, {share_of_work(stage)}. {stage.reason or ''}"
            yield f"Stage {index}", text.strip()


def _plan(engine: EngineRecord) -> str:
    target = TARGETS[engine.target].title if engine.target in TARGETS else engine.target
    if engine.state == "refused":
        return f"refused by {target}"
    origin = "from the store" if engine.cached else f"built in {engine.seconds:.1f} s"
    use = f"run on {engine.device}" if engine.verification else "no GPU has run it yet"
    stage = "" if engine.stage is None else f"stage {engine.stage}: "
    return f"{stage}{size(engine.bytes)} for {target}, {origin}; {use}"


def _verification(verification: Verification | None) -> str:
    if verification is None:
        return ""
    if verification.passed is None:
        return f"not compared. {verification.reason or ''}"
    compared = verification.outputs | verification.inner
    errors = [error.max_abs_error for error in compared.values()]
    finite = [error for error in errors if error is not None]
    text = f"{'passed' if verification.passed else 'failed'} on {verification.backend}"
    if errors:
        text += f", largest error {max(finite):.2g}" if finite == errors else ", error unbounded"
    if node := verification.first_divergence:
        text += f", first at {quote(node)}"
    return text
