"""`tensorgate export`."""

import shlex
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

from engines import pipeline
from engines.backends.tensorrt.machine import installed_target
from engines.exporting import calibration_cache, graph_for_target
from engines.graph.reading import files_read
from engines.graph.saving import needs_weights_file, write
from engines.records.submission import Submission
from engines.records.targets import choose_target
from service.cli.exits import NO
from service.cli.output import check_destination, one_line, print_json, replacing, size
from service.cli.progress import ProgressLine
from service.cli.reports import format_report


def run(submission: Submission, output: Path, as_json: bool) -> None:
    """A graph that the target refuses is written too. An invalid model has none."""
    target = choose_target(submission.options.target, installed_target())
    sources = [*files_read(submission.files), *submission.other_files]
    check_destination(output, "export", sources)
    with ProgressLine() as line:
        checked = pipeline.check(submission, target, (), partial(line.show, "checking"))
    report, files, command = checked.report, [], None
    if checked.graphs:
        model, rewrites, ranges = graph_for_target(checked.graphs, target)
        report = report.model_copy(update={"rewrites": report.rewrites + rewrites})
        with ExitStack() as stack:
            file, files = stack.enter_context(replacing(output)), [output]
            weights = None
            if needs_weights_file(model):
                real = output.resolve() if output.is_symlink() else output
                files.append(data := real.with_name(f"{real.name}.data"))
                check_destination(data, "export's data", sources)
                weights = data.name, stack.enter_context(replacing(data))
            write(model, file, weights)
            if ranges:
                files.append(cache := output.with_name(f"{output.name}.cache"))
                check_destination(cache, "calibration cache", sources)
                stack.enter_context(replacing(cache)).write(calibration_cache(ranges))
                command = ["trtexec", f"--onnx={output}", f"--calib={cache}", "--int8", "--fp16"]
                command.append(f"--useDLACore={submission.options.dla_core or 0}")
                command += ["--allowGPUFallback"] * (submission.options.placement == "dla-prefer")
    if as_json:
        print_json({"report": report, "files": list(map(str, files))})
    else:
        click.echo(format_report(submission.files.model.name, report))
        for path in files:
            click.echo(f"\nWrote {one_line(str(path))}: {size(path.stat().st_size)}.")
        if command:
            click.echo("\nThis DLA takes no Q/DQ nodes, so the scales are in the cache:")
            click.echo(f"  {one_line(shlex.join(command))}")
    if report.verdict != "supported":
        sys.exit(NO)
