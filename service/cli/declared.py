"""Makes a flag of each declared setting and option."""

from collections.abc import Iterator
from typing import Any

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from engines.records.options import Options, Shown, value_type
from service.limits import variable_of


class _LeftToSettings(click.Option):
    """Is None unless the flag is given, so that pydantic-settings can read its variable."""

    def resolve_envvar_value(self, ctx: click.Context) -> None:
        return None

    def process_value(self, ctx: click.Context, value: Any) -> Any:
        assert self.name
        is_given = ctx.get_parameter_source(self.name) is click.core.ParameterSource.COMMANDLINE
        return super().process_value(ctx, value) if is_given else None


def options(step: str) -> Iterator[click.Option]:
    for name, field in Options.model_fields.items():
        if Shown.of(field).step == step:
            yield _flag(click.Option, name, field)


def settings(group: type[BaseModel], *, read_here: bool = False) -> Iterator[click.Option]:
    """With `read_here`, click reads the variables, for a command that makes no `group`."""
    for name, field in group.model_fields.items():
        if isinstance(inner := value_type(field)[0], type) and issubclass(inner, BaseModel):
            yield from settings(inner)
        elif field.repr:
            name = field.alias or name
            kind = click.Option if read_here else _LeftToSettings
            yield _flag(kind, name, field, envvar=variable_of(name))


def _flag(kind: type[click.Option], name: str, field: FieldInfo, **details: Any) -> click.Option:
    flag = name.replace("_", "-")
    value, repeats = value_type(field)
    if value is bool:
        flag += "" if field.default is False else f"/--no-{flag}"
        details["is_flag"] = True
    else:
        details |= {"type": _type_of(field, value), "metavar": Shown.of(field).metavar}
    details |= {"default": field.default, "help": field.description, "multiple": repeats}
    return kind([f"--{flag}"], **details)


def _type_of(field: FieldInfo, kind: Any) -> Any:
    if choices := Shown.of(field).choices:
        return click.Choice(choices, case_sensitive=False)
    ge, gt, le = (
        next((getattr(each, bound) for each in field.metadata if hasattr(each, bound)), None)
        for bound in ("ge", "gt", "le")
    )
    if (ge, gt, le) == (None, None, None):
        return kind if kind in (int, float) else str
    numbers = click.IntRange if kind is int else click.FloatRange
    return numbers(ge if gt is None else gt, le, min_open=gt is not None)
