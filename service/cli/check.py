"""`tensorgate check`."""

import sys
from functools import partial
from pathlib import Path

import click

from engines import pipeline
from engines.backends.tensorrt.machine import installed_target
from engines.graph.reading import files_read
from engines.records.submission import Submission
from engines.records.targets import choose_target
from service.cli.exits import NO
from service.cli.output import check_destination, one_line, replacing
from service.cli.progress import ProgressLine
from service.cli.reports import format_report
from service.frontends.console.standalone import render


def run(submission: Submission, page: Path | None, as_json: bool) -> None:
    name, title = submission.options.target, submission.files.model.name
    target = choose_target(name, installed_target())
    if page:
        check_destination(page, "page", [*files_read(submission.files), *submission.other_files])
    with ProgressLine() as line:
        report = pipeline.check(submission, target, (), partial(line.show, "checking")).report
    if page:
        with replacing(page) as file:
            file.write(render(report, one_line(title)).encode())
    if as_json:
        click.echo(report.model_dump_json(indent=2, ensure_ascii=True))
    else:
        click.echo(format_report(title, report))
        if page:
            click.echo(f"\nWrote {one_line(str(page))}.")
    if report.verdict != "supported":
        sys.exit(NO)
