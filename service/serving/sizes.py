"""The size of a request's outputs, from the shapes of its inputs and before it is run."""

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import reduce

from engines.datatypes import NUMPY_TYPES
from engines.records.report import ReportedDim
from engines.records.signature import Shapes, Signature
from service.errors import TooLarge
from service.limits import MIB

_Formula = Callable[[Mapping[str, int]], int]
_Operation = Callable[[int, int], int]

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


class OutputSizes:
    def __init__(self, signature: Signature) -> None:
        self._symbols = [
            (dim, port.name, axis)
            for port in signature.inputs
            for axis, dim in enumerate(port.shape or ())
            if isinstance(dim, str)
        ]
        self._outputs: dict[str, tuple[int, list[_Formula]]] = {}
        for port in signature.outputs:
            if port.shape is not None and port.datatype in NUMPY_TYPES:
                with suppress(ValueError, KeyError, SyntaxError, RecursionError, MemoryError):
                    dims = [_read_dim(dim) for dim in port.shape]
                    self._outputs[port.name] = NUMPY_TYPES[port.datatype].itemsize, dims

    def least_bytes(self, outputs: Iterable[str], shapes: Shapes) -> int:
        """An output whose size only the run can tell counts as empty."""
        symbols = {symbol: shapes[name][axis] for symbol, name, axis in self._symbols}
        total = 0
        for name in outputs:
            try:
                itemsize, dims = self._outputs[name]
                total += itemsize * math.prod(max(dim(symbols), 0) for dim in dims)
            except (KeyError, ZeroDivisionError):
                continue
        return total


def outputs_too_large(size: int, most_bytes: int) -> TooLarge:
    amount = f"{size:,} bytes" if size < 2**64 else "more bytes than any machine has"
    return TooLarge(
        f"The outputs of this request take {amount}, but the limit is {most_bytes // MIB:,} MiB "
        f"(--max-output)."
    )


def _read_dim(dim: ReportedDim) -> _Formula:
    return _formula(ast.parse(str(dim), mode="eval").body)


def _formula(node: ast.expr) -> _Formula:
    match node:
        case ast.Constant(value=int(number)):
            return lambda _: number
        case ast.Name(id=symbol):
            return operator.itemgetter(symbol)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _fold(operator.sub, [ast.Constant(0), operand])
        case ast.BinOp(left=left, op=op, right=right):
            return _fold(_OPERATORS[type(op)], [left, right])
        case ast.Call(func=ast.Name(id=function), args=[_, *_] as arguments):
            return _fold(_FUNCTIONS[function], arguments)
    raise ValueError("not a known size")


def _fold(operation: _Operation, nodes: list[ast.expr]) -> _Formula:
    operands = [_formula(node) for node in nodes]
    return lambda symbols: reduce(operation, [operand(symbols) for operand in operands])
