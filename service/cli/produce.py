"""`tensorgate build` and `tensorgate verify`: the server's own steps, on a temporary store."""

import asyncio
import shutil
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from engines.backends.host import Host
from engines.errors import BadOptions, MachineFault
from engines.graph.reading import files_read
from engines.records.submission import Submission
from engines.sandbox.parent import Limits, Sandbox
from service.cli.exits import NO
from service.cli.output import check_destination, one_line, print_json, replacing, size
from service.cli.progress import ProgressLine
from service.cli.reports import format_report
from service.cli.verifications import format_verified
from service.lifecycle.building import BuildRun
from service.settings import MachineSettings
from service.store.store import Store


def build(submission: Submission, machine: MachineSettings, output: Path, as_json: bool) -> None:
    host = machine.find_host()
    check_destination(output, "plan", [*files_read(submission.files), *submission.other_files])
    if submission.options.target == "cpu" or not host.wants_plans:
        asked = "the CPU" if submission.options.target == "cpu" or not host.has_gpu else "CUDA"
        raise BadOptions(f"Only TensorRT has plans, but {asked} was asked for.")
    if not host.builds_plans:
        raise MachineFault(f"This machine cannot build plans. {host.machine.advice}")

    with _temporary_store() as store:
        build_run = _produce(submission, host, machine.limits, store, BuildRun.build)
        report, last = build_run.report, next(reversed(build_run.outcome.plans), None)
        engine = last.engine if last else None
        if last and last.plan.blob:
            with store.storage.blob(last.plan.blob).open("rb") as built, replacing(output) as file:
                shutil.copyfileobj(built, file)
    assert report
    if as_json:
        print_json({"report": report, "engine": engine})
    else:
        click.echo(format_report(submission.files.model.name, report))
    if not engine or engine.state != "built":
        if not as_json and len(report.stages) > (report.verdict != "supported"):
            click.echo("\nNo one plan can hold this model. `tensorgate push` serves it in stages.")
            if any(finding.code == "fp64-kept" for finding in report.findings):
                click.echo("`--precision fp32` narrows its FP64 nodes, so that a plan takes them.")
        sys.exit(NO)
    if not as_json:
        made = f"{size(engine.bytes)} for {host.machine.plan_binding}, in {engine.seconds:.1f} s"
        click.echo(f"\nWrote {one_line(str(output))}: {made}.")


def verify(submission: Submission, machine: MachineSettings, trace: bool, as_json: bool) -> None:
    host = machine.find_host()
    with _temporary_store() as store:
        build_run = _produce(submission, host, machine.limits, store, lambda p: p.run(trace=trace))
    outcome, name = build_run.outcome, submission.files.model.name
    if as_json:
        verified = outcome.verified.model_dump(mode="json") if outcome.verified else {}
        passed = {"verdict": outcome.verdict, "blockers": outcome.blockers, "error": outcome.error}
        measured = {"accuracy": outcome.accuracy, "not_measured": outcome.not_measured}
        print_json({"verification": None} | verified | measured | passed)
    elif outcome.verified:
        click.echo(format_verified(name, outcome.verified, outcome.accuracy, outcome.not_measured))
        if outcome.error and not outcome.verified.failure:
            click.echo(one_line(f"Error: {outcome.error}"), err=True)
    else:
        if build_run.report and build_run.report.blockers:
            click.echo(format_report(name, build_run.report))
        click.echo(one_line(f"Error: {outcome.error}"), err=True)
    if outcome.error:
        sys.exit(NO)


@contextmanager
def _temporary_store() -> Iterator[Store]:
    for ending in signal.SIGTERM, signal.SIGHUP:  # By default they would skip the clean-up.
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="tensorgate-") as root:
        store = Store(Path(root))
        try:
            yield store
        finally:
            store.storage.close()


def _produce(
    submission: Submission,
    host: Host,
    limits: Limits,
    store: Store,
    steps: Callable[[BuildRun], Awaitable[object]],
) -> BuildRun:
    async def run() -> BuildRun:
        with store.storage.scratch() as folder, ProgressLine() as line:
            async with Sandbox(folder, limits) as sandbox:
                build_run = BuildRun(
                    submission, host, store, sandbox, lambda state, _, at: line.show(state, at)
                )
                await steps(build_run)
        return build_run

    host.check_buildable(submission.options.target)
    return asyncio.run(run())
