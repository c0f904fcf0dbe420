"""The commands and their flags."""

from pathlib import Path
from typing import Any

import click

from engines import startup
from service.cli import flags
from service.cli.exits import Commands
from service.cli.remote import commands as remote

_DESTINATION = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.group(
    cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="tensorgate", prog_name="tensorgate")
def main() -> None:
    """Check, build, verify and serve ONNX models with TensorRT.

    Exit status: 0 for yes, 1 for no, 2 for a wrong call, a file that is not ONNX or a server that
    cannot be asked. Keys are read from TENSORGATE_ADMIN_KEY and TENSORGATE_INFER_KEY.
    """


@main.command(context_settings={"show_default": True})
@flags.server
def serve(**settings: Any) -> None:
    """Run the server. Each flag is also a variable, such as TENSORGATE_PORT."""
    from service import server
    from service.settings import Settings

    server.serve(Settings.from_flags(settings))


@main.command()
@flags.model
@click.option("--html", type=_DESTINATION, help="Also write the report and the graph as one page.")
@flags.as_json
def check(model: Path, html: Path | None, as_json: bool, **options: Any) -> None:
    """Say whether a target takes MODEL, and what to fix. Needs no TensorRT."""
    startup.hasten()
    from service.cli import check

    check.run(flags.submission(model, options), html, as_json)


@main.command()
@click.option("-o", "--output", required=True, type=_DESTINATION, help="Where to write the graph.")
@flags.model
@flags.as_json
def export(model: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Write MODEL as a builder gets it: repaired and converted. Needs no TensorRT."""
    startup.hasten()
    from service.cli import export

    export.run(flags.submission(model, options), output, as_json)


@main.command()
@click.option("-o", "--output", required=True, type=_DESTINATION, help="Where to write the plan.")
@flags.model
@flags.machine
@flags.as_json
def build(model: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Build a TensorRT plan for MODEL."""
    from service.cli import produce
    from service.settings import MachineSettings

    machine = MachineSettings.from_flags(options)
    produce.build(flags.submission(model, options), machine, output, as_json)


@main.command()
@flags.model
@flags.verification
@flags.machine
@click.option("--trace", is_flag=True, help="Show every node's range and error.")
@flags.as_json
def verify(model: Path, trace: bool, as_json: bool, **options: Any) -> None:
    """Compare what would serve MODEL here with the reference."""
    from service.cli import produce
    from service.settings import MachineSettings

    machine = MachineSettings.from_flags(options)
    produce.verify(flags.submission(model, options), machine, trace, as_json)


for command in remote.ALL:
    main.add_command(command)


@main.command()
@flags.gpu
@click.option("--test", is_flag=True, help="Build, verify and run built-in models on each device.")
@flags.as_json
def doctor(gpu: int | None, test: bool, as_json: bool) -> None:
    """Say what this machine can do, and what to install for more."""
    from service.cli import doctor

    doctor.run(gpu, test, as_json)
