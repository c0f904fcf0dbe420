"""Keeps ONNX Runtime from multiplying UINT8 by INT8, which saturates on some processors.

Adding 128 to a tensor and to its zero point changes no result, and UINT8 by UINT8 is exact
everywhere. A stored graph may be loaded on any processor, so this is done whatever this one is.
engines/rewrites/saturation.py takes the shifts out again where they are not needed.
"""

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.graph.topology import input_at
from engines.operators.traits import DEQUANTIZE, QUANTIZE, op_of
from engines.records.report import Rewrite
from engines.rewrites.repairs.constants import Constants
from engines.rewrites.saturation import SHIFT_MARK
from engines.rules import Facts

INT8, UINT8, INT32 = ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT32
_SHIFT = 128
# The positions of a tensor and of its zero point among a node's inputs.
Pair = tuple[int, int]
# Each product's left factor, or None if the kernel makes it in UINT8 itself, and its right ones.
_PRODUCTS: dict[str, tuple[Pair | None, list[Pair]]] = {
    "MatMulInteger": ((0, 2), [(1, 3)]),
    "ConvInteger": ((1, 3), [(0, 2)]),  # Its kernel multiplies the weights by the image.
    "QLinearMatMul": ((0, 2), [(3, 5)]),
    "QLinearConv": ((0, 2), [(3, 5)]),
    "com.microsoft.QLinearConv": ((0, 2), [(3, 5)]),
    "com.microsoft.QGemm": ((0, 2), [(3, 5)]),
    "com.microsoft.MatMulIntegerToFloat": ((0, 4), [(1, 5)]),
    "com.microsoft.QAttention": ((0, 6), [(1, 7)]),
    "com.microsoft.DynamicQuantizeMatMul": (None, [(1, 3)]),
    "com.microsoft.DynamicQuantizeLSTM": (None, [(1, 9), (2, 11)]),
}
_MESSAGE = "INT8 values are moved to UINT8 for {}, so that no processor saturates their products."


def make_unsigned(model: ir.Model, facts: Facts, *, fuses: bool = True) -> list[Rewrite]:
    """Rewrite in place. `fuses` is whether the provider makes integer products out of Q/DQ."""
    products, readers = _nodes(model, _PRODUCTS), _nodes(model, DEQUANTIZE if fuses else [])
    signed = [node for node in readers if _type(node, (0, 2), facts) == INT8]
    if not _nodes(model, QUANTIZE) and all(_type(n, (0, 2), facts) != UINT8 for n in readers):
        signed = []  # Nothing is or can become UINT8.
    mixed = {node: pairs for node in products if (pairs := _signed_factors(node, facts))}
    if not signed and not mixed:
        return []
    shifter, constants = _Shifter(model, facts), Constants(model, facts)
    quantizers = {
        source: None
        for node in signed
        if (value := node.inputs[0]) and value not in constants
        if (source := value.producer()) and op_of(source) in QUANTIZE
    }
    moved = {reader for source in quantizers for reader in shifter.quantize_unsigned(source)}
    for node in signed:
        if node not in moved:
            shifter.shift(node, (0, 2))
    for node, pairs in mixed.items():
        for pair in pairs:
            shifter.shift(node, pair)
    count = len(signed) + len(mixed)
    message = _MESSAGE.format("1 node" if count == 1 else f"{count} nodes")
    return [Rewrite(code="unsigned-factors", message=message)]


def _nodes(model: ir.Model, operators: Container[str]) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if op_of(node) in operators]


def _type(node: ir.Node, pair: Pair, facts: Facts) -> ir.DataType | None:
    """What a vendor's operator makes has no known type, but its zero point has the same."""
    return facts[input_at(node, pair[0])].dtype or facts[input_at(node, pair[1])].dtype


def _signed_factors(node: ir.Node, facts: Facts) -> list[Pair]:
    left, right = _PRODUCTS[op_of(node)]
    if left and _type(node, left, facts) == INT8:
        return []
    return [pair for pair in right if _type(node, pair, facts) == INT8]


class _Shifter:
    def __init__(self, model: ir.Model, facts: Facts) -> None:
        self._facts, self._names = facts, Names.of(model)
        model.opset_imports.setdefault("", 13)

    def shift(self, node: ir.Node, pair: Pair) -> None:
        """Put marked shifts before a tensor and its zero point. Those of constants are folded."""
        patch = Patch(node, self._names)
        for index, value in zip(
            pair, (node.inputs[pair[0]], self._zero(node, pair[1])), strict=True
        ):
            assert value
            shifted = _add(patch, value, _SHIFT, UINT8)
            for step in shifted:
                step.doc_string = SHIFT_MARK
            node.replace_input_with(index, shifted[-1].outputs[0])

    def quantize_unsigned(self, node: ir.Node) -> list[ir.Node]:
        """Make a quantizer give UINT8, and return the DequantizeLinear nodes that now read that.

        Nothing may stand between the two if the runtime is to fuse them with their neighbours.
        """
        result = node.outputs[0]
        readers = [r for r, index in result.uses() if index == 0 and op_of(r) in DEQUANTIZE]
        for member in (node, *readers):
            zero = self._unsigned(member, self._zero(member, 2))
            member.replace_input_with(2, zero)
        node.attributes.pop("output_dtype", None)
        if result.is_graph_output() or len(result.uses()) > len(readers):
            after = Patch(node, self._names, after=True)
            first, *_, last = _add(after, result, -_SHIFT, INT8)
            after.hand_over(result, last.outputs[0])
            for reader in (first, *readers):
                reader.replace_input_with(0, result)
        result.type = None
        return readers

    def _unsigned(self, node: ir.Node, zero: ir.Value) -> ir.Value:
        patch, known = Patch(node, self._names), self._facts[zero].constant
        if known is None:
            return _add(patch, zero, _SHIFT, UINT8)[-1].outputs[0]
        return patch.constant(np.asarray(known.astype(np.int32) + _SHIFT, np.uint8))

    def _zero(self, node: ir.Node, index: int) -> ir.Value:
        """The node's zero point, which is spelled out if it was left out."""
        if given := input_at(node, index):
            return given
        node.resize_inputs(max(len(node.inputs), index + 1))
        patch = Patch(node, self._names)
        shape = () if op_of(node) in _PRODUCTS else self._facts[node.inputs[1]].static_shape
        if shape is not None:
            return patch.constant(np.zeros(shape, np.int8))
        sizes = patch.add("Shape", node.inputs[1])
        return patch.add("ConstantOfShape", sizes, value=ir.tensor(np.zeros(1, np.int8)))


def _add(patch: Patch, value: ir.Value, amount: int, dtype: ir.DataType) -> list[ir.Node]:
    """The nodes that add in INT32, since the older opsets have no Add for bytes."""
    wide = patch.cast(value, INT32)
    total = patch.add("Add", wide, patch.constant(np.array(amount, np.int32)))
    return [node for step in (wide, total, patch.cast(total, dtype)) if (node := step.producer())]
