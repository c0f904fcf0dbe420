"""`tensorgate build` and `tensorgate verify`: the server's own steps, on a temporary store."""

import asyncio
import json
import shutil
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from engines.errors import BadOptions, MachineFault
from engines.graph.reading import files_read
from engines.host import Host
from engines.jobs.worker import Limits, Worker
from engines.submission import Submission
from engines.text import quote
from service.cli.exits import NO
from service.cli.progress import ProgressLine
from service.cli.reports import format_report, one_line
from service.cli.verifications import format_verified
from service.models.production import Production
from service.models.store.store import Store
from service.settings import MachineSettings


def build(submission: Submission, machine: MachineSettings, output: Path, as_json: bool) -> None:
    host = machine.find_host()
    if not output.absolute().parent.is_dir():
        raise BadOptions(f"There is no folder {quote(output.parent)} to write the plan in.")
    if output.exists() and output.resolve() in {*files_read(submission.files), submission.sample}:
        raise BadOptions("The plan would overwrite the model or its data; give -o another name.")
    if submission.options.target == "cpu" or host.choice == "onnxruntime":
        raise BadOptions("Only TensorRT has plans, but the CPU was asked for.")
    if not host.builds_plans:
        raise MachineFault(f"This machine cannot build plans. {host.machine.advice}")

    with _temporary_store() as store:
        production = _produce(submission, host, machine.limits, store, Production.build)
        report, engine, plan = production.report, production.outcome.engine, production.outcome.plan
        if plan and plan.blob:
            _deliver(store.storage.blob(plan.blob), output)
    assert report
    if as_json:
        _print_json(report=report, engine=engine)
    else:
        click.echo(format_report(submission.files.model.name, report))
    if not engine or engine.state != "built":
        sys.exit(NO)
    if not as_json:
        size, name = f"{engine.bytes / 1e6:,.1f} MB", one_line(str(output))
        click.echo(
            f"\nWrote {name}: {size} for {host.machine.plan_binding}, in {engine.seconds:.1f} s."
        )


def verify(submission: Submission, machine: MachineSettings, trace: bool, as_json: bool) -> None:
    host = machine.find_host()
    with _temporary_store() as store:
        production = _produce(submission, host, machine.limits, store, lambda p: p.run(trace=trace))
    outcome, name = production.outcome, submission.files.model.name
    if as_json:
        verified = outcome.verified.model_dump(mode="json") if outcome.verified else {}
        passed = {"verdict": outcome.verdict, "blockers": outcome.blockers, "error": outcome.error}
        _print_json(**{"verification": None} | verified | passed)
    elif outcome.verified:
        click.echo(format_verified(name, outcome.verified))
    else:
        if production.report and production.report.blockers:
            click.echo(format_report(name, production.report))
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
    steps: Callable[[Production], Awaitable[object]],
) -> Production:
    async def run() -> Production:
        with store.storage.scratch() as folder, ProgressLine() as line:
            async with Worker(folder, limits) as worker:
                production = Production(submission, host, store, worker, line.show)
                await steps(production)
        return production

    host.check_buildable(submission.options.target)
    return asyncio.run(run())


def _deliver(plan: Path, output: Path) -> None:
    """An earlier plan of that name stays whole until the new one is."""
    if output.exists() and not output.is_file():  # Such as /dev/null.
        output.write_bytes(plan.read_bytes())
        return
    partial = output.with_name(f".{output.name}.partial")
    try:
        shutil.copyfile(plan, partial)
        partial.replace(output)
    finally:
        partial.unlink(missing_ok=True)


def _print_json(**fields: object) -> None:
    click.echo(json.dumps(fields, indent=2, default=lambda record: record.model_dump(mode="json")))
