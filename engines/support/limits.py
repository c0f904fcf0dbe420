"""The kinds of row in a target's table. Each says when a node breaks it, and in what words."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace

from engines.records.report import Finding, Severity
from engines.rules.findings import finding
from engines.support.survey import TargetSite
from engines.text import format_shape, quote


@dataclass(frozen=True)
class Limit(ABC):
    """One restriction on the operators named in `ops`, with where it is known from."""

    ops: str
    _: KW_ONLY
    source: str
    fix: str
    code: str
    severity: Severity = "error"
    # Said after the message, where the target is not known for sure to behave so.
    doubt: str = ""

    @abstractmethod
    def breach(self, site: TargetSite) -> str | None:
        """The sentence that says how the node breaks this limit, if it does."""

    def findings(self, site: TargetSite) -> Iterator[Finding]:
        if breach := self.breach(site):
            message = f"{breach} {self.doubt}".rstrip()
            yield finding(self.severity, self.code, site.node, message, self.fix)

    def doubted(self, doubt: str) -> "Limit":
        return replace(self, severity="warning", doubt=doubt)


@dataclass(frozen=True)
class Attribute(Limit):
    """An attribute, or each element of a list, is left out or is one of `allowed`."""

    name: str
    allowed: Sequence[object]
    _: KW_ONLY
    code: str = "unsupported-attribute"

    def breach(self, site: TargetSite) -> str | None:
        given = site.attribute(self.name)
        elements = given if isinstance(given, list | tuple) else [given]
        if given is None or all(element in self.allowed for element in elements):
            return None
        shown = format_shape(map(_show, given)) if elements is given else _show(given)
        return f"Its {self.name} is {shown}, {self._but(site.target)}."

    def _but(self, target: str) -> str:
        if not self.allowed:
            return f"but {target} does not take this attribute"
        return f"but {target} takes only {either([_show(value) for value in self.allowed])}"


@dataclass(frozen=True, kw_only=True)
class Ignored(Attribute):
    """The parser does not read this attribute, which is harmless only for the `allowed` values."""

    code: str = "ignored-attribute"

    def _but(self, target: str) -> str:
        return f"which {target} ignores, so the engine builds but gives other results"


@dataclass(frozen=True)
class Rank(Limit):
    """The inputs at these positions have a rank from `low` to `high`."""

    low: int
    high: int = 8
    inputs: Sequence[int] = (0,)
    _: KW_ONLY
    since: int = 1
    code: str = "unsupported-rank"

    def breach(self, site: TargetSite) -> str | None:
        for index in self.inputs if site.survey.opset >= self.since else ():
            shape = site.shape(index)
            if shape is not None and not self.low <= len(shape) <= self.high:
                ranks = self.low if self.low == self.high else f"{self.low} to {self.high}"
                return (
                    f"{site.name(index)} is {format_shape(shape)}, of rank {len(shape)}, "
                    f"but {site.target} takes rank {ranks} here."
                )
        return None


@dataclass(frozen=True)
class Constant(Limit):
    """The builder must be able to work out the value of this input, called `role`."""

    index: int
    role: str
    _: KW_ONLY
    code: str = "needs-constant"
    fix: str = "Export the model with this value fixed; where it must vary, export one for each."

    def breach(self, site: TargetSite) -> str | None:
        if not site.varies(self.index):
            return None
        return (
            f"Its {self.role} input, {site.name(self.index)}, is known only at run time, "
            f"but {site.target} needs it when the engine is built."
        )


@dataclass(frozen=True, kw_only=True)
class Stored(Constant):
    """The parser reads this input, so it must be in the file: an initializer or a Constant."""

    through: tuple[str, ...] = ()
    fix: str = "Make it an initializer: fix its value in the export, and fold constants."

    def breach(self, site: TargetSite) -> str | None:
        value = site.input(self.index)
        if value is None or site.survey.stored(value, self.through):
            return None
        return super().breach(site) or (
            f"Its {self.role} input, {site.name(self.index)}, is computed by other nodes, "
            f"but {site.target} reads it only from an initializer."
        )


@dataclass(frozen=True)
class Absent(Limit):
    """This optional input, called `role`, is left out."""

    index: int
    role: str
    _: KW_ONLY
    code: str = "unsupported-input"

    def breach(self, site: TargetSite) -> str | None:
        if site.input(self.index) is None:
            return None
        return f"It has a {self.role} input, {site.name(self.index)}, which {site.target} refuses."


@dataclass(frozen=True, kw_only=True)
class OneOutput(Limit):
    """Only the first output is asked for."""

    code: str = "unsupported-output"

    def breach(self, site: TargetSite) -> str | None:
        extra = [quote(value.name) for value in site.node.outputs[1:] if value.name]
        if not extra:
            return None
        return f"It also gives {' and '.join(extra)}, but {site.target} has only its first output."


@dataclass(frozen=True)
class AtMost(Limit):
    """An integer input, called `role`, stays within `most` over the whole profile."""

    index: int
    role: str
    most: int
    _: KW_ONLY
    code: str = "unsupported-value"

    def breach(self, site: TargetSite) -> str | None:
        value = site.input(self.index)
        reached = None if value is None else site.survey.largest_element(value)
        if reached is None or reached <= self.most:
            return None
        return f"Its {self.role} reaches {reached}, but {site.target} takes at most {self.most}."


@dataclass(frozen=True)
class Condition(Limit):
    """A limit that relates several things, and so is written as a function."""

    explain: Callable[[TargetSite], str | None]

    def breach(self, site: TargetSite) -> str | None:
        return self.explain(site)


def by_operator(limits: Iterable[Limit]) -> dict[str, list[Limit]]:
    grouped: dict[str, list[Limit]] = {}
    for limit in limits:
        for op in limit.ops.split():
            grouped.setdefault(op, []).append(limit)
    return grouped


def either(words: Sequence[str]) -> str:
    """`a, b or c`."""
    return " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _show(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return str(value) if isinstance(value, int) else quote(value)
