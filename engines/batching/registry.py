"""The `@rule` decorator. A rule's signature says how a node is handed to it.

After the site come the inputs, of which an omitted one is None; `*inputs` takes all that remain.
Keyword-only parameters are attributes. A rule returns one state for all outputs, or one for each.
It is asked only about a node of which some input is not shared.
"""

from collections.abc import Callable
from functools import partial
from inspect import CO_VARARGS
from typing import TypeAlias, TypeVar

from engines.batching.site import Site
from engines.batching.states import State
from engines.operators.opsets import OpsetTable
from engines.rules.registry import plain

Rule: TypeAlias = Callable[..., State | list[State]]
_Function = TypeVar("_Function", bound=Rule)

RULES: OpsetTable[Callable[[Site], list[State]]] = OpsetTable()


def rule(
    *op_types: str, since: int = 1, domain: str = "", **defaults: object
) -> Callable[[_Function], _Function]:
    """`defaults` are for attributes whose default differs among the operators of one rule."""

    def decorate(function: _Function) -> _Function:
        RULES.add(partial(_apply, function, defaults), *op_types, since=since, domain=domain)
        return function

    return decorate


def _apply(function: Rule, defaults: dict[str, object], s: Site) -> list[State]:
    code, present = function.__code__, s.node.attributes
    count = code.co_argcount - 1
    inputs = [*s.inputs, *[None] * (count - len(s.inputs))]
    names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
    attributes = defaults | {name: plain(present[name]) for name in names if name in present}
    states = function(s, *(inputs if code.co_flags & CO_VARARGS else inputs[:count]), **attributes)
    s.require_shared(s.inputs)
    outputs = len(s.node.outputs)
    return states[:outputs] if isinstance(states, list) else [states] * outputs
