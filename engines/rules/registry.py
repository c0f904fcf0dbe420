"""The `@rule` decorator. A rule's signature says how a node is handed to it.

After the solver come the inputs, then the outputs, whose names start with `out`. The names `inputs`
and `outs` take all that remain, as a list. An omitted input is None, and an omitted output is a
proxy that nothing reads. Keyword-only parameters are attributes.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from engines.rules.opsets import OpsetTable
from engines.rules.proxies import Proxy
from engines.rules.schemas import RETIRED, Schema
from engines.rules.solver import Solver

Function = TypeVar("Function", bound=Callable[..., None])


class Rule:
    def __init__(self, function: Callable[..., None]) -> None:
        code = function.__code__
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        tensors = names[1 : code.co_argcount]
        self._function = function
        self._inputs = [name for name in tensors if not name.startswith("out")]
        self._outputs = [name for name in tensors if name.startswith("out")]
        self._attributes = names[code.co_argcount :]

    def apply(self, s: Solver, inputs: Sequence[Proxy | None], outputs: Sequence[Proxy]) -> None:
        arguments: list[Any] = []
        for index, name in enumerate(self._inputs):
            given = inputs[index] if index < len(inputs) else None
            arguments.append(inputs[index:] if name == "inputs" else given)
        for index, name in enumerate(self._outputs):
            given = outputs[index] if index < len(outputs) else Proxy()
            arguments.append(outputs[index:] if name == "outs" else given)
        present = s.node.attributes
        attributes = {name: plain(present[name]) for name in self._attributes if name in present}
        self._function(s, *arguments, **attributes)


RULES: OpsetTable[Rule] = OpsetTable()
# A later version of an operator may mean something else, so it falls back on its schema.
LAST_REVIEWED_OPSET = 29


def find_rule(node: ir.Node, schema: Schema | None) -> Rule | None:
    if schema is None:
        return RULES.find(node.op_type, 1, node.domain) if node.op_type in RETIRED else None
    if schema.since > LAST_REVIEWED_OPSET:
        return None
    return RULES.find(node.op_type, schema.since, node.domain)


def rule(*op_types: str, since: int = 1, domain: str = "") -> Callable[[Function], Function]:
    """Register a function for these operators, from an opset on."""

    def decorate(function: Function) -> Function:
        RULES.register(*op_types, since=since, domain=domain)(Rule(function))
        return function

    return decorate


def plain(attribute: ir.Attr) -> Any:
    value = attribute.value
    return value.decode(errors="replace") if isinstance(value, bytes) else value
