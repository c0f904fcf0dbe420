"""Groups of flags that several commands share.

Most flags are made from declarations, and only for the command that runs. So `tensorgate --help`
does not import pydantic, and `check` does not import pydantic-settings.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from engines.errors import BadOptions

if TYPE_CHECKING:
    from engines.records.adapters import Companion
    from engines.records.submission import Submission

_Function = TypeVar("_Function", bound=Callable[..., None])
_Flags = Callable[[], Iterable[click.Parameter]]
_COMPANIONS: dict["Companion", str] = {
    "tokenizer": "A Hugging Face tokenizer.json. The model then takes text.",
    "preprocessor": "A Hugging Face preprocessor_config.json. The model then takes images.",
    "labels": "The names of the classes: one a line, or a config.json that has id2label.",
}


class _Group(click.Option):
    """Holds the place of flags that have not been made yet."""

    def __init__(self, names: list[str], make: _Flags) -> None:
        super().__init__(names)
        self.make = make


class Command(click.Command):
    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        groups = [each.make() if isinstance(each, _Group) else [each] for each in self.params]
        self.params = [flag for group in groups for flag in group]
        return super().get_params(ctx)


def _group(make: _Flags) -> Callable[[_Function], _Function]:
    return click.option("--group", cls=_Group, make=make)


@_group
def server() -> Iterator[click.Parameter]:
    from service.cli import declared
    from service.settings import Settings

    return declared.settings(Settings)


@_group
def machine() -> Iterator[click.Parameter]:
    from service.cli import declared
    from service.settings import MachineSettings

    return declared.settings(MachineSettings)


@_group
def gpu() -> Iterator[click.Parameter]:
    from service.cli import declared
    from service.settings import MachineSettings

    flags = declared.settings(MachineSettings, read_here=True)
    return (flag for flag in flags if flag.name == "gpu")


@_group
def model() -> Iterator[click.Parameter]:
    from service.cli import declared
    from service.limits import GraphSettings

    yield click.Argument(["model"], type=click.Path(exists=True, dir_okay=False, path_type=Path))
    yield from declared.options("check")
    yield click.Option(
        ["--sample"],
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        help="Real inputs: an .npz, an .npy for a lone input, or a folder of them. With a "
        "preprocessor also images, and with a tokenizer a file of lines. May repeat.",
    )
    for name, meaning in _COMPANIONS.items():
        kind = click.Path(exists=True, dir_okay=False, path_type=Path)
        yield click.Option([f"--{name}"], type=kind, help=meaning)
    yield from declared.settings(GraphSettings, read_here=True)


@_group
def verification() -> Iterator[click.Parameter]:
    from service.cli import declared

    return declared.options("verify")


@_group
def serving() -> Iterator[click.Parameter]:
    from service.cli import declared

    return declared.options("serve")


def as_json(command: _Function) -> _Function:
    meaning = "Print JSON instead of text, for errors too."
    return click.option("--json", "as_json", is_flag=True, help=meaning)(command)


def client(command: _Function) -> _Function:
    return click.option(
        "--url",
        envvar="TENSORGATE_URL",
        default="http://127.0.0.1:8000",
        metavar="URL",
        help="The server's address.",
        show_default=True,
        show_envvar=True,
    )(as_json(command))


def submission(path: Path, flags: dict[str, Any]) -> "Submission":
    from engines.records.files import GraphLimits, ModelFiles
    from engines.records.options import IN_JSON, Options
    from engines.records.submission import Submission
    from service.cli.samples import sample_files

    companions = {name: flags[name].absolute() for name in _COMPANIONS if flags[name]}
    samples = sample_files(flags["sample"], companions)
    files = ModelFiles(
        path.absolute(), limits=GraphLimits(flags["max_nodes"], flags["max_nesting"])
    )
    options = {key: flags[key] for key in Options.model_fields if flags.get(key) not in (None, ())}
    for name in IN_JSON & options.keys():
        try:
            options[name] = json.loads(options[name])
        except (ValueError, RecursionError) as error:
            flag = name.replace("_", "-")
            raise BadOptions(f"--{flag} must be JSON, but is not: {error}.") from None
    return Submission(
        files=files, options=Options.parse(options), samples=samples, companions=companions
    )
