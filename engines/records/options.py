"""The options of a check, a build or an upload, and their syntax.

Each field of `Options` is one option. Its flag, its query parameter, its rows in the docs
and its control in the console follow from it.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from engines.errors import BadOptions
from engines.records.report import Policy, Record, unless_none
from engines.records.targets import TARGETS
from engines.text import quote

_SIZE = r"\d{1,10}"
_DIM = re.compile(rf"(.+):({_SIZE}):({_SIZE}):({_SIZE})|(.+):({_SIZE})", re.DOTALL | re.ASCII)
_AXIS = rf"(?:-1|{_SIZE})"
_SHAPE = re.compile(
    rf"\s*(.+?): *({_AXIS}(?:x{_AXIS})*|scalar)\s*(?:,|$)", re.DOTALL | re.ASCII | re.IGNORECASE
)

Precision = Literal["model", "fp32", "fp16", "bf16", "int8"]
OPEN = -1  # In a shape, an axis that is left to its default.
_Sizes = list[Annotated[int, Field(ge=OPEN, lt=2**63, strict=True)]]
_Values = list[Annotated[int, Field(ge=-(2**63), lt=2**63, strict=True)]]
_Tolerance = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Share = Annotated[float, Field(ge=0, le=1)]
_TARGETS = ("auto", *TARGETS)


@dataclass(frozen=True)
class Shown:
    """Annotates an option or a setting with what its type and its description do not say."""

    metavar: str | None = None  # What --help calls its value. "JSON" is parsed as JSON.
    choices: tuple[str, ...] = ()  # A Literal needs none.
    # `check`, `export` and `build` take the options of "check", `verify` adds its own, and `push`
    # takes all.
    step: Literal["check", "verify", "serve"] = "check"
    label: str | None = None  # In the console. By default the name, as words.
    hint: str | None = None  # What the console's empty field shows.

    @classmethod
    def of(cls, field: FieldInfo) -> "Shown":
        shown = next((each for each in field.metadata if isinstance(each, cls)), cls())
        kind, _ = value_type(field)
        return replace(shown, choices=get_args(kind)) if get_origin(kind) is Literal else shown


def value_type(field: FieldInfo) -> tuple[Any, bool]:
    """The X of `X | None` or `list[X]`, and whether the field takes several."""
    kind, repeats = field.annotation, False
    while (origin := get_origin(kind)) in (Annotated, Union, UnionType, list):
        kind, repeats = get_args(kind)[0], repeats or origin is list
    return kind, repeats and get_origin(kind) is not dict


def as_declared(field: FieldInfo, value: object) -> object:
    """A choice, a yes or a no, whatever its case and the spaces around it."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    return word if word in Shown.of(field).choices or value_type(field)[0] is bool else value


def one_of(choices: tuple[str, ...]) -> AfterValidator:
    """For choices that are computed, which a Literal cannot hold."""

    def check(name: str) -> str:
        if name not in choices:
            raise ValueError(f"expected {', '.join(choices)}, but got {quote(name)}")
        return name

    return AfterValidator(check)


_Shapes = Annotated[str | None, Shown("SHAPES", hint="input:1x3x224x224")]


def parse_dim(text: str) -> tuple[str, tuple[int, int, int]]:
    """Read `NAME:MIN:OPT:MAX` or `NAME:N` from the right, since a name may hold colons."""
    match = _DIM.fullmatch(text)
    if not match:
        raise ValueError(f"expected NAME:MIN:OPT:MAX or NAME:N, but got {quote(text)}")
    if match[5]:
        return match[5], (int(match[6]),) * 3
    low, usual, high = int(match[2]), int(match[3]), int(match[4])
    if not low <= usual <= high:
        raise ValueError(f"expected MIN <= OPT <= MAX, but got {quote(text)}")
    return match[1], (low, usual, high)


def parse_shapes(text: str) -> dict[str, list[int]]:
    """Read trtexec's `input:1x3x224x224,other:1x8`. A name may be in single quotes."""
    shapes: dict[str, list[int]] = {}
    for name, sizes in listed_shapes(text):
        if name in shapes:
            raise ValueError(f"{quote(name)} is given twice")
        shapes[name] = sizes
    return shapes


def listed_shapes(text: str) -> Iterator[tuple[str, list[int]]]:
    """The same in their order, where a name may repeat."""
    position = 0
    while position < len(text):
        match = _SHAPE.match(text, position)
        if not match:
            raise ValueError(f"expected NAME:1x3x224x224,... but got {quote(text[position:])}")
        name = match[1].removeprefix("'").removesuffix("'")
        yield name, [int(size) for size in re.findall(_AXIS, match[2])]
        position = match.end()


class _Strict(Record):
    model_config = ConfigDict(extra="forbid")


class RequestedValues(_Strict):
    """The values that a shape tensor may take."""

    min: _Values
    opt: _Values
    max: _Values


class RequestedRange(_Strict):
    """One input of a profile. What is left out follows from the rest, or from the defaults."""

    min: _Sizes | None = unless_none()
    opt: _Sizes | None = unless_none()
    max: _Sizes | None = unless_none()
    values: RequestedValues | None = unless_none()


class Options(_Strict):
    """How a model is to be judged, built and verified."""

    target: Annotated[str, Shown(choices=_TARGETS), one_of(_TARGETS)] = Field(
        "auto", description="auto is what this machine builds."
    )
    placement: Policy = Field("gpu", description="Where nodes run on a Jetson.")
    dla_core: Annotated[int | None, Shown("INDEX", label="DLA core", hint="the less loaded")] = (
        Field(None, ge=0, description="The DLA core. By default the less loaded one.")
    )
    precision: Precision = Field("model", description="model keeps the file's. int8 needs samples.")
    keep_fp32: Annotated[list[str], Shown("NODE", label="Keep in FP32", hint="node, /head/*")] = (
        Field(
            [], description="A node's name, or a glob, that precision leaves in FP32. May repeat."
        )
    )
    dim: Annotated[list[str], Shown("NAME:MIN:OPT:MAX")] = Field(
        [], description="The range of a symbolic dim, or NAME:N. May repeat."
    )
    min_shapes: _Shapes = Field(
        None, description="The smallest shapes, as for trtexec: input:1x3x224x224,..."
    )
    opt_shapes: _Shapes = Field(None, description="The shapes to tune for.")
    max_shapes: _Shapes = Field(None, description="The largest shapes.")
    profiles: Annotated[list[dict[str, RequestedRange]] | None, Shown("JSON")] = Field(
        None, min_length=1, max_length=32, description="Several profiles, or shape tensors' values."
    )
    repair: bool = Field(True, description="Rewrite what the target refuses.")
    pooling: Literal["mean", "cls"] | None = Field(
        None, description="With a tokenizer or a preprocessor, makes the one output embedding."
    )
    normalize: bool = Field(False, description="Gives that embedding a length of 1.")
    fallback: Annotated[Literal["auto", "cpu", "none"], Shown(step="verify")] = Field(
        "auto",
        description="auto serves a refused model in stages if 90% stays on the GPU; cpu always "
        "does.",
    )
    batching: Annotated[Literal["auto", "off"], Shown(step="serve")] = Field(
        "auto", description="auto joins requests where that is proved safe."
    )
    verify: Annotated[Literal["require", "warn", "off"], Shown(step="serve")] = Field(
        "require", description="warn serves a model that fails verification."
    )
    rtol: Annotated[
        _Tolerance | None,
        Shown("X", step="verify", label="Relative tolerance", hint="by precision"),
    ] = Field(None, description="The relative tolerance. By default it follows the precision.")
    atol: Annotated[
        _Tolerance | None,
        Shown("X", step="verify", label="Absolute tolerance", hint="by precision"),
    ] = Field(None, description="The absolute tolerance, likewise.")
    min_agreement: Annotated[
        _Share | None, Shown("SHARE", label="Least agreement", hint="from 0 to 1")
    ] = Field(
        None,
        description="The least agreement on the samples, with the float form and with the live "
        "version.",
    )
    promote: Annotated[Literal["auto", "manual", "force"], Shown(step="serve")] = Field(
        "auto", description="auto holds a version that would break or harm the live one's callers."
    )

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise BadOptions(" ".join(map(_explain, error.errors()[:5]))) from None

    @property
    def has_ranges(self) -> bool:
        return bool(self.profiles) or self._has_shorthand_ranges

    @property
    def allows_fallback(self) -> bool:
        """Whether ONNX Runtime may run what the target refuses. dla-only needs to be told so."""
        return self.fallback == "cpu" or (self.fallback == "auto" and self.placement != "dla-only")

    @property
    def _has_shorthand_ranges(self) -> bool:
        return bool(self.dim or self.min_shapes or self.opt_shapes or self.max_shapes)

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults, as JSON."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str) and info.field_name in REPEATABLE:
            return [value]
        return as_declared(cls.model_fields[str(info.field_name)], value)

    @field_validator("dim")
    @classmethod
    def _readable_dims(cls, dims: list[str]) -> list[str]:
        names = [parse_dim(text)[0] for text in dims]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{quote(repeated[0])} is given twice")
        return sorted(dims)

    @field_validator("keep_fp32")
    @classmethod
    def _in_any_order(cls, patterns: list[str]) -> list[str]:
        return sorted(set(patterns))

    @field_validator("min_shapes", "opt_shapes", "max_shapes")
    @classmethod
    def _readable_shapes(cls, text: str | None) -> str | None:
        if text is not None:
            parse_shapes(text)
        return text

    @model_validator(mode="after")
    def _consistent(self) -> "Options":
        if self.profiles and self._has_shorthand_ranges:
            raise ValueError("profiles cannot be combined with dim or the *_shapes options")
        if self.dla_core is not None and self.placement == "gpu":
            raise ValueError("dla_core needs placement=dla-prefer or placement=dla-only")
        return self


_FIELDS = Options.model_fields.items()
REPEATABLE = {name for name, field in _FIELDS if value_type(field)[1]}
IN_JSON = {name for name, field in _FIELDS if Shown.of(field).metavar == "JSON"}


def _explain(error: Mapping[str, Any]) -> str:
    where = quote(".".join(map(str, error["loc"])))
    if error["type"] == "extra_forbidden" and len(error["loc"]) == 1:
        return f"Unknown option {where}; the options are {', '.join(Options.model_fields)}."
    if error["type"] == "value_error":
        cause = error["ctx"]["error"]
        return f"Option {where}: {cause}." if error["loc"] else f"Conflicting options: {cause}."
    return f"Option {where}: {error['msg'].lower()}, but got {quote(error['input'])}."
