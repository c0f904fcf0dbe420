"""The `@lowering` decorator. A lowering's signature says which forms of a node it knows.

After the site come the inputs, of which those typed `Maybe` may be left out. Keyword-only
parameters are attributes. A node with any other input or attribute is left alone, so nothing that a
later ONNX Runtime adds is ignored. A lowering returns its results in the order of the outputs.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import onnx_ir as ir

from engines.graph.editing import is_read
from engines.operators.traits import MICROSOFT, full_name
from engines.rewrites.standard.site import Inexact, Maybe, Site
from engines.rules.registry import plain
from engines.text import quote

_Spelling: TypeAlias = Callable[..., ir.Value | Sequence[Maybe]]
_Function = TypeVar("_Function", bound=_Spelling)


@dataclass(frozen=True)
class Lowering:
    """`only` has the attributes of which a single value is known, which changes nothing."""

    function: _Spelling
    only: Mapping[str, object]
    rounds: bool

    def apply(self, s: Site) -> None:
        """Raises Inexact, with the graph as it was."""
        try:
            found = self.function(s, *self._inputs(s.node), **self._attributes(s.node))
            results = [found] if isinstance(found, ir.Value) else list(found)
            results += [None] * (len(s.node.outputs) - len(results))
            for output, result in zip(s.node.outputs, results, strict=False):
                if result is None and is_read(output):
                    raise Inexact(f"its output {quote(output.name)} is read")
        except Inexact:
            s.abandon()
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError):
            s.abandon()
            raise Inexact("it does not fit its operator's definition") from None
        pairs = zip(s.node.outputs, results, strict=False)
        s.finish([result if is_read(output) else None for output, result in pairs])

    def _inputs(self, node: ir.Node) -> list[Maybe]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        known = [p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        inputs = [*node.inputs, *[None] * (len(known) - len(node.inputs))]
        for parameter, value in zip(known, inputs, strict=False):
            if value is None and parameter.annotation is ir.Value:
                raise Inexact(f"it lacks the input {quote(parameter.name)}")
        if any(p.kind == p.VAR_POSITIONAL for p in parameters):
            return inputs
        if extra := next(filter(None, inputs[len(known) :]), None):
            raise Inexact(f"of its optional input {quote(extra.name)}")
        return inputs[: len(known)]

    def _attributes(self, node: ir.Node) -> dict[str, object]:
        parameters = inspect.signature(self.function).parameters.values()
        known = {p.name for p in parameters if p.kind == p.KEYWORD_ONLY}
        takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)
        given = {name: plain(attribute) for name, attribute in node.attributes.items()}
        for name, value in list(given.items()):
            if name in self.only and value == self.only[name]:
                del given[name]
            elif name in self.only or not (takes_all or name in known):
                raise Inexact(f"its attribute {quote(name)} is {quote(value)}")
        return given


LOWERINGS: dict[str, Lowering] = {}


def lowering(
    *op_types: str, domain: str = MICROSOFT, rounds: bool = False, **only: object
) -> Callable[[_Function], _Function]:
    """`rounds` is for operators on quantized activations, whose steps verification has to see."""

    def decorate(function: _Function) -> _Function:
        for op_type in op_types:
            LOWERINGS[full_name(op_type, domain)] = Lowering(function, only, rounds)
        return function

    return decorate
