"""The commands and their flags."""

from pathlib import Path
from typing import Any

import click

from engines import startup
from service.cli import flags
from service.cli.exits import finish

_MODEL = click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="tensorgate", prog_name="tensorgate")
def main() -> None:
    """Check, build, verify and serve ONNX models with TensorRT.

    Exit status: 0 for yes, 1 for no, 2 for a wrong call or a file that is not ONNX.
    """


@main.command(context_settings={"show_default": True})
@flags.server
@flags.limits
@flags.machine
def serve(**settings: Any) -> None:
    """Run the server. Each flag is also a variable, such as TENSORGATE_PORT."""
    with finish():
        from service import server
        from service.settings import Settings

        server.serve(Settings.from_flags(settings))


@main.command()
@_MODEL
@flags.model
@_JSON
def check(model: Path, as_json: bool, **options: Any) -> None:
    """Say whether a target takes MODEL, and how to fix what it refuses. Needs no TensorRT."""
    with finish():
        startup.hasten()
        from service.cli import check

        check.run(flags.submission(model, options), as_json)


@main.command()
@_MODEL
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Where to write the plan.",
)
@flags.model
@flags.machine
@_JSON
def build(model: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Build a TensorRT plan for MODEL."""
    with finish():
        from service.cli import produce

        machine = flags.take_machine(options)
        produce.build(flags.submission(model, options), machine, output, as_json)


@main.command()
@_MODEL
@flags.model
@flags.verification
@flags.machine
@click.option("--trace", is_flag=True, help="Show every node's range and error.")
@_JSON
def verify(model: Path, trace: bool, as_json: bool, **options: Any) -> None:
    """Compare what would serve MODEL here with the reference evaluator."""
    with finish():
        from service.cli import produce

        machine = flags.take_machine(options)
        produce.verify(flags.submission(model, options), machine, trace, as_json)
