"""Evaluates the formulas that the rules wrote, at the sizes of one request."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce

Sizes = Mapping[str, int]
Formula = Callable[[Sizes], int]
_Operation = Callable[[int, int], int]

# What a formula raises if it lacks a symbol, or has no value at these sizes.
UNDEFINED = KeyError, ZeroDivisionError

_OPERATORS: dict[type[ast.operator], _Operation] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, _Operation] = {
    "min": min,
    "max": max,
    "broadcast": lambda left, right: right if left == 1 else left,
}


@lru_cache(4096)
def read_formula(text: str) -> Formula:
    return _formula(ast.parse(text, mode="eval").body)


def symbols_in(text: str) -> set[str]:
    names = (node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name))
    return set(names) - _FUNCTIONS.keys()


def _formula(node: ast.expr) -> Formula:
    match node:
        case ast.Constant(value=int(number)):
            return lambda _: number
        case ast.Name(id=symbol):
            return operator.itemgetter(symbol)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _fold(operator.sub, [ast.Constant(0), operand])
        case ast.BinOp(left=left, op=op, right=right):
            return _fold(_OPERATORS[type(op)], [left, right])
        case ast.Call(func=ast.Name(id=function), args=arguments):
            return _fold(_FUNCTIONS[function], arguments)
    raise ValueError(f"Not a formula: {ast.unparse(node)}")


def _fold(operation: _Operation, nodes: list[ast.expr]) -> Formula:
    operands = [_formula(node) for node in nodes]
    if len(operands) == 2:
        left, right = operands
        return lambda sizes: operation(left(sizes), right(sizes))
    return lambda sizes: reduce(operation, [operand(sizes) for operand in operands])
