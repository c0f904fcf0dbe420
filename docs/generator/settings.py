"""docs/settings.md, from the definitions of the commands."""

from collections import defaultdict

import click

from docs.generator.markdown import page, table
from service.cli.main import main
from service.limits import variable_of
from service.settings import Settings

_INTRODUCTION = """
A flag wins over its variable. A variable for a flag that takes no value is `1` or `0`. Sizes are in
MiB, and times in seconds.
"""
# These have no flag. A test compares them with the variables that the code reads.
VARIABLES = {
    **{
        variable_of(name): field.description
        for name, field in Settings.model_fields.items()
        if not field.repr
    },
    "AWS_ACCESS_KEY_ID": "With the next two, the credentials for [a bucket](store.md#a-bucket). "
    "A profile or a role that boto3 finds will also do",
    "AWS_SECRET_ACCESS_KEY": "The secret of that key",
    "AWS_SESSION_TOKEN": "The token of temporary credentials",
    "AWS_REGION": "The bucket's region. It wins over `AWS_DEFAULT_REGION`",
    "AWS_ENDPOINT_URL": "The address of an S3 server other than Amazon's",
    "XDG_CACHE_HOME": "`--cache` is by default `tensorgate` in this folder, or in `~/.cache`",
    "NO_COLOR": "Any value turns colours off",
    "TERM": "`dumb` turns colours and progress bars off",
    "https_proxy": "With `http_proxy` and `no_proxy`, the proxy of the client commands. Loopback "
    "never goes through one",
    "SSL_CERT_FILE": "The authorities that the client commands trust, instead of the system's",
}


def render() -> str:
    blocks = []
    for names, options in _by_commands().items():
        has_variables = any(option.envvar for option in options)
        header = ["Flag", *["Variable"] * has_variables, "Default", "Meaning"]
        rows = [_row(option, has_variables) for option in options]
        blocks += [f"## {', '.join(f'`{name}`' for name in names)}", table(header, rows)]
    variables = [(f"`{name}`", meaning) for name, meaning in VARIABLES.items()]
    return page(
        "Settings",
        "service/settings.py, engines/records/options.py and service/cli/",
        _INTRODUCTION,
        "## Keys and other variables",
        "Keys have no flags, since every user of a machine can read a command line.",
        table(["Variable", "Meaning"], variables),
        *blocks,
    )


def _by_commands() -> dict[tuple[str, ...], list[click.Option]]:
    """Each flag once, with the others that the same commands take."""
    found: dict[tuple[str, str | None], tuple[click.Option, list[str]]] = {}
    for name, command in main.commands.items():
        for option in command.get_params(click.Context(command, help_option_names=[])):
            if isinstance(option, click.Option):
                found.setdefault((option.opts[0], option.help), (option, []))[1].append(name)
    groups = defaultdict(list)
    for option, names in found.values():
        groups[tuple(names)].append(option)
    return groups


def _row(option: click.Option, with_variable: bool) -> list[str]:
    usage = ", ".join(option.opts + option.secondary_opts)
    if isinstance(option.type, click.Choice):
        usage += " " + "|".join(option.type.choices)
    elif not option.is_flag:
        usage += f" {option.metavar or option.type.name.upper()}"
    variable = f"`{option.envvar}`" if option.envvar else ""
    return [f"`{usage}`", *[variable] * with_variable, _default(option), option.help or ""]


def _default(option: click.Option) -> str:
    value = option.default
    if option.is_flag:
        return "on" if value is True else "off"
    if isinstance(value, float):
        return f"`{value:g}`"
    return f"`{value}`" if isinstance(value, int | str) else "required" * option.required
