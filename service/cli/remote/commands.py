"""These commands and their flags."""

from pathlib import Path
from typing import Any

import click

from service.cli import flags

_NAME = click.argument("name")
_VERSION = click.argument("version", required=False, type=click.IntRange(min=1))


@click.command(cls=flags.Command)
@click.option("--name", metavar="NAME", help="The model's name. By default, the file's stem.")
@click.option("--wait/--no-wait", default=True, help="Follow the version until it has settled.")
@flags.model
@flags.verification
@flags.serving
@flags.client
def push(
    model: Path, name: str | None, wait: bool, url: str, as_json: bool, **options: Any
) -> None:
    """Upload MODEL as a new version, and follow its build.

    External data is found beside MODEL. The exit status is 0 if the version is live, or is held
    because --promote manual asked for that.
    """
    from service.cli.remote import push

    push.run(url, name, flags.submission(model, options), wait, as_json)


@click.command("list")
@flags.client
def list_models(url: str, as_json: bool) -> None:
    """List the server's models."""
    from service.cli.remote import models

    models.list_all(url, as_json)


@click.command()
@_NAME
@_VERSION
@flags.client
def show(name: str, version: int | None, url: str, as_json: bool) -> None:
    """Show a model's versions, and the report of one.

    Without VERSION, the report is the default version's, or else the newest one's.
    """
    from service.cli.remote import models

    models.show(url, name, version, as_json)


@click.command()
@_NAME
@click.argument("inputs", nargs=-1, metavar="[[INPUT=]SOURCE]...")
@click.option(
    "--version",
    type=click.IntRange(min=1),
    metavar="N",
    help="The version to ask, if not the default.",
)
@click.option("--shapes", metavar="SHAPES", help="The shapes to generate: input:1x3x224x224,...")
@click.option(
    "--seed", default=0, type=click.IntRange(0), metavar="N", help="The seed to generate with."
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    help="Save the outputs as .npz, .npy or .json.",
)
@flags.client
def infer(**arguments: Any) -> None:
    """Send one request to the model NAME.

    A SOURCE is an .npy, .npz or JSON file, JSON itself, or - for standard input. For a model with
    an adapter, it is also an image file, a sentence or a .txt file of them. With none, the inputs
    are generated.

    \b
      tensorgate infer resnet
      tensorgate infer resnet cat.npy -o scores.npy
      tensorgate infer resnet cat.jpg dog.png
      tensorgate infer minilm 'The cat sleeps.'
      tensorgate infer bert ids=ids.npy 'mask=[[1, 1, 0]]'
    """
    from service.cli.remote import infer

    infer.run(**arguments)


@click.command()
@_NAME
@_VERSION
@click.option("--previous", is_flag=True, help="Pin the ready version before the default one.")
@click.option("--newest", is_flag=True, help="End the pin, and follow the newest ready version.")
@flags.client
def promote(
    name: str, version: int | None, previous: bool, newest: bool, url: str, as_json: bool
) -> None:
    """Pin the version that answers by default: a held one, or to roll back."""
    if (version is not None) + previous + newest != 1:
        raise click.UsageError("Give one of VERSION, --previous and --newest.")
    from service.cli.remote import models

    models.promote(url, name, version, previous, as_json)


@click.command()
@_NAME
@_VERSION
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. Only a terminal is asked.")
@flags.client
def remove(name: str, version: int | None, yes: bool, url: str, as_json: bool) -> None:
    """Delete one version of a model, or all of them."""
    from service.cli.remote import models

    models.remove(url, name, version, yes, as_json)


ALL = push, list_models, show, infer, promote, remove
