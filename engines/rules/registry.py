"""The `@rule` decorator. A rule's signature says how a node is handed to it.

After the solver come the inputs, then the outputs, whose names start with `out`. The names `inputs`
and `outs` take all that remain, as a list. An omitted input is None, and an omitted output is a
proxy that nothing reads. Keyword-only parameters are attributes.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from engines.operators.opsets import OpsetTable
from engines.operators.traits import RETIRED
from engines.rules.proxies import Conflict, Proxy
from engines.rules.schemas import find_schema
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

    def check_inputs(self, inputs: Sequence[Proxy | None]) -> None:
        """For an operator with no schema: an input whose type is plain `Proxy` must be given."""
        types = self._function.__annotations__
        needed = [index for index, name in enumerate(self._inputs) if types.get(name) is Proxy]
        given = sum(inputs[index] is not None for index in needed if index < len(inputs))
        if given < len(needed):
            expected = f"{len(needed)} input{'' if len(needed) == 1 else 's'}"
            raise Conflict(f"expected {expected}, but got {given}", code="bad-arity")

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


def version_of(node: ir.Node, opset: int) -> int | None:
    """The version by which the node's rules are found. None if no rule may be trusted with it."""
    if schema := find_schema(node.domain, node.op_type, opset):
        return schema.since if schema.since <= LAST_REVIEWED_OPSET else None
    # A standard operator with no schema is newer than the installed onnx, unless it is retired.
    return max(opset, 1) if node.domain or node.op_type in RETIRED else None


def find_rule(node: ir.Node, opset: int) -> Rule | None:
    version = version_of(node, opset)
    return None if version is None else RULES.find(node.op_type, version, node.domain)


def rule(*op_types: str, since: int = 1, domain: str = "") -> Callable[[Function], Function]:
    """Register a function for these operators, from an opset on."""

    def decorate(function: Function) -> Function:
        RULES.add(Rule(function), *op_types, since=since, domain=domain)
        return function

    return decorate


def plain(attribute: ir.Attr) -> Any:
    value = attribute.value
    return value.decode(errors="replace") if isinstance(value, bytes) else value
