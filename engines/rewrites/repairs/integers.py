"""Writes out the nodes whose kernels in ONNX Runtime lose digits of large integers.

Most of those go through a double, which holds 53 bits. Add, Sub, Mul and Div are exact.
"""

import functools
from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir

from engines.graph.editing import Patch, origin
from engines.graph.names import Names
from engines.operators.traits import op_of
from engines.records.report import Rewrite
from engines.rewrites.repairs.powers import is_small_power_of_integer, multiply_out
from engines.rules import Fact, Facts

_T = ir.DataType
_EXACT_IN_A_DOUBLE = 2**53
# A double holds the sum of 2**31 pieces of this size, and three of them make an INT64.
_PIECE = 2**22
_EXPONENT_BITS = 6  # Any higher power of 2 overflows.
_FIRST_WITH_WHERE, _FIRST_WITH_AXES_INPUT = 9, 13
_BIG, _WIDE = _EXACT_IN_A_DOUBLE + 1, 2**31 + 5
# Releases differ, so the installed one is asked. Each entry has a call, `a`, `b` and the result.
_PROBES = {
    "Clip": ("Clip(a, b)", [_WIDE] * 4, 1, _WIDE),
    "Max": ("Max(a, b)", [_WIDE] * 4, [1] * 4, _WIDE),
    "Min": ("Min(a, b)", [_WIDE] * 4, [1] * 4, 1),
    "Mod": ("Mod<fmod=1>(a, b)", [_BIG], [2], 1),
    "Pow": ("Pow(a, b)", [_BIG], [1], _BIG),
    "ReduceL1": ("ReduceL1(a)", [_BIG, 0], 0, _BIG),
    "ReduceMean": ("ReduceMean(a)", [2**63 - 2] * 2, 0, 2**63 - 2),
    "ReduceProd": ("ReduceProd(a)", [_BIG, 1], 0, _BIG),
    "ReduceSum": ("ReduceSum(a)", [_BIG, 0], 0, _BIG),
    "ReduceSumSquare": ("ReduceSumSquare(a)", [_WIDE, 0], 0, _WIDE**2),
    "Sign": ("Sign(a)", [_WIDE] * 4, 0, 1),
}
_EXACT = "ONNX Runtime's {} loses digits of large integers, so it is written with other operators."
_GUARDED = "ONNX Runtime's ReduceProd loses digits from 2**53, so such a request gets an error."


def keep_integers_exact(model: ir.Model, facts: Facts) -> list[Rewrite]:
    """Rewrite in place."""
    opset = model.opset_imports.get("", 1)
    nodes = [node for node in model.graph.all_nodes() if _is_at_risk(node, facts, opset)]
    if not nodes:
        return []
    names, rewrites = Names.of(model), []
    for node in nodes:
        message = _GUARDED if node.op_type == "ReduceProd" else _EXACT.format(node.op_type)
        rewrites.append(Rewrite(code="exact-integers", node=origin(node), message=message))
        if node.op_type == "Pow" and is_small_power_of_integer(node, facts):
            multiply_out(node, facts, opset, names)
        else:
            writer = _Writer(node, facts, opset, names)
            writer.patch.become("Identity", _SPELLINGS[node.op_type](writer))
    return rewrites


def _is_at_risk(node: ir.Node, facts: Facts, opset: int) -> bool:
    op = op_of(node)
    if op not in _PROBES:
        return False
    result = facts[node.outputs[0]]
    types = {"Pow": (_T.INT64, _T.INT32), "Mod": (_T.INT64, _T.UINT64)}.get(op, (_T.INT64,))
    if result.dtype not in types or (op == "Mod" and not node.attributes.get_int("fmod", 0)):
        return False
    if op in ("ReduceMean", "ReduceProd") and opset < _FIRST_WITH_WHERE:
        return False
    is_of_sizes = all(_is_small(facts[value]) for value in (*node.inputs, *node.outputs) if value)
    return not is_of_sizes and not _is_a_count(node, facts) and loses_digits(op)


def _is_small(fact: Fact) -> bool:
    """Whether it is known to hold sizes, or numbers like them."""
    if fact.constant is None:
        return fact.value is not None
    return bool((np.abs(fact.constant.astype(float)) < 2**31).all())


def _is_a_count(node: ir.Node, facts: Facts) -> bool:
    """Whether it sums a mask."""
    cast = value.producer() if (value := node.inputs[0]) else None
    if node.op_type != "ReduceSum" or cast is None or op_of(cast) != "Cast":
        return False
    return facts[cast.inputs[0]].dtype == _T.BOOL


@functools.cache
def loses_digits(op: str) -> bool:
    import onnxruntime as ort

    call, *operands, right = _PROBES[op]
    feed = {name: np.array(numbers, np.int64) for name, numbers in zip("ab", operands, strict=True)}
    ports = ", ".join(f"int64{list(array.shape) or ''} {name}" for name, array in feed.items())
    text = f'<ir_version: 8, opset_import: ["" : 13]> g ({ports}) => (int64[?] y) {{ y = {call} }}'
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    probe = onnx.parser.parse_model(text).SerializeToString()
    (found,) = ort.InferenceSession(probe, options, ["CPUExecutionProvider"]).run(None, feed)
    return bool((found != right).any())


class _Writer:
    """Each public method adds the nodes that compute one operator, and returns their result."""

    def __init__(self, node: ir.Node, facts: Facts, opset: int, names: Names) -> None:
        self.patch, self._node, self._opset, self._names = Patch(node, names), node, opset, names
        first, dtype = node.inputs[0], facts[node.outputs[0]].dtype
        assert first
        assert dtype
        self._x, self._dtype = first, dtype

    def power(self) -> ir.Value:
        """Square and multiply, for whole exponents from 0 to 63. The kernel takes the others."""
        exponent = self._node.inputs[1]
        assert exponent
        low = self._op("Mod", self.patch.cast(exponent, self._dtype), 2**_EXPONENT_BITS)
        fits = self._op("Equal", *(self.patch.cast(value, _T.DOUBLE) for value in (low, exponent)))
        product: ir.Value | int = 1
        square = self._x
        for bit in range(_EXPONENT_BITS):
            square = self._op("Mul", square, square) if bit else square
            is_set = self._op("Equal", self._op("Mod", self._op("Div", low, 2**bit), 2), 1)
            product = self._op("Mul", product, self._op("Where", is_set, square, 1))
        return self._op("Where", fits, product, self._kernel())

    def total(self) -> ir.Value:
        return self._sum(self._x)

    def total_of_magnitudes(self) -> ir.Value:
        return self._sum(self._op("Abs", self._x))

    def total_of_squares(self) -> ir.Value:
        return self._sum(self._op("Mul", self._x, self._x))

    def mean(self) -> ir.Value:
        """Each element is divided first, since their sum may overflow. It rounds toward 0."""
        results = self._larger(self._op("Size", self._kernel()), 1)
        count = self._larger(self._op("Div", self._op("Size", self._x), results), 1)
        shares, rests = self._divide(self._x, count)
        carry, rest = self._divide(self._sum(rests), count)
        whole = self._op("Add", self._sum(shares), carry)
        sign = self._sign(whole)
        overshoots = self._op("Less", self._op("Mul", sign, rest), 0)
        return self._op("Where", overshoots, self._op("Sub", whole, sign), whole)

    def product(self) -> ir.Value:
        """The kernel's result, times a 1 whose lookup fails where that may have been rounded."""
        found, limit = self._kernel(), _EXACT_IN_A_DOUBLE - 1
        beyond = self._op("Or", self._op("Less", limit, found), self._op("Less", found, -limit))
        ones = self.patch.constant(np.ones(1, np.int64))
        one = self._op("Gather", ones, self.patch.cast(beyond, _T.INT64))
        lookup = one.producer()
        assert lookup
        lookup.name = self._names.fresh(f"{self._node.name}: the product is beyond 2**53")
        return self._op("Mul", found, one)

    def remainder(self) -> ir.Value:
        divisor = self._node.inputs[1]
        assert divisor
        if not self._dtype.is_signed():
            return self._op("Mod", self._x, divisor)
        return self._divide(self._x, divisor)[1]

    def maximum(self) -> ir.Value:
        return functools.reduce(self._larger, filter(None, self._node.inputs))

    def minimum(self) -> ir.Value:
        return functools.reduce(self._smaller, filter(None, self._node.inputs))

    def clipped(self) -> ir.Value:
        low, high, *_ = *self._node.inputs[1:], None, None
        raised = self._larger(self._x, low) if low else self._x
        return self._smaller(raised, high) if high else raised

    def sign(self) -> ir.Value:
        return self._sign(self._x)

    def _op(self, op: str, *operands: ir.Value | int) -> ir.Value:
        dtype = self._dtype.numpy()
        values = (
            self.patch.constant(np.array(each, dtype)) if isinstance(each, int) else each
            for each in operands
        )
        return self.patch.add(op, *values)

    def _kernel(self) -> ir.Value:
        """What the node gives as it stands."""
        return self.patch.add(self._node.op_type, *self._node.inputs, **self._node.attributes)

    def _divide(self, value: ir.Value, divisor: ir.Value | int) -> tuple[ir.Value, ir.Value]:
        quotient = self._op("Div", value, divisor)
        return quotient, self._op("Sub", value, self._op("Mul", quotient, divisor))

    def _sum(self, value: ir.Value) -> ir.Value:
        """Over the node's axes, in three pieces."""
        attributes, axes = dict(self._node.attributes), list(self._node.inputs[1:])
        if self._opset >= _FIRST_WITH_AXES_INPUT and "axes" in attributes:
            axes = [self.patch.constant(np.array(attributes.pop("axes").as_ints(), np.int64))]
        rest, low = self._divide(value, _PIECE)
        pieces = *self._divide(rest, _PIECE), low
        sums = (self.patch.add("ReduceSum", piece, *axes, **attributes) for piece in pieces)
        return functools.reduce(lambda a, b: self._op("Add", self._op("Mul", a, _PIECE), b), sums)

    def _larger(self, a: ir.Value, b: ir.Value | int) -> ir.Value:
        return self._op("Where", self._op("Less", a, b), b, a)

    def _smaller(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self._op("Where", self._op("Less", b, a), b, a)

    def _sign(self, value: ir.Value) -> ir.Value:
        above = self.patch.cast(self._op("Less", 0, value), self._dtype)
        return self._op("Where", self._op("Less", value, 0), -1, above)


_SPELLINGS: dict[str, Callable[[_Writer], ir.Value]] = {
    "Clip": _Writer.clipped,
    "Max": _Writer.maximum,
    "Min": _Writer.minimum,
    "Mod": _Writer.remainder,
    "Pow": _Writer.power,
    "ReduceL1": _Writer.total_of_magnitudes,
    "ReduceMean": _Writer.mean,
    "ReduceProd": _Writer.product,
    "ReduceSum": _Writer.total,
    "ReduceSumSquare": _Writer.total_of_squares,
    "Sign": _Writer.sign,
}
