"""Computes in FP32, step for step, the quantization that TensorRT has no form for.

FP32 holds every step of a type of up to 16 bits, so rounding and saturation stay where they were.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import Patch, is_read, origin_op, prune
from engines.graph.names import Names
from engines.graph.topology import input_at
from engines.operators.traits import DEQUANTIZE, QUANTIZE, QUANTIZERS, op_of, ops
from engines.rewrites.repairs.axes import integers
from engines.rewrites.repairs.constants import Constants
from engines.rules import Facts

_T = ir.DataType
_STEPS = (_T.INT8, _T.UINT8, _T.INT16, _T.UINT16)
_FUSED, _INTEGER = ops("QLinearConv QLinearMatMul"), ops("ConvInteger MatMulInteger")
_DYNAMIC = "DynamicQuantizeLinear"
_ROUND_SINCE, _AXIS_SINCE = 11, 13
# FP32 holds a sum of this many products of two bytes exactly.
_MOST_EXACT_TERMS = 2**24 // 255**2
_Optional = ir.Value | None


def can_unquantize(node: ir.Node, facts: Facts, opset: int) -> bool:
    op = op_of(node)
    if opset < _ROUND_SINCE or not node.inputs:
        return False
    if op in QUANTIZE | DEQUANTIZE:
        steps = facts[node.outputs[0] if op in QUANTIZE else node.inputs[0]]
        is_whole = steps.dtype in _STEPS or (op in DEQUANTIZE and steps.dtype == _T.INT32)
        spreads = _is_single(node.inputs[1], facts) or steps.shape is not None
        is_plain = not any(map(node.attributes.get_int, ("block_size", "precision")))
        return is_whole and spreads and is_plain and facts[node.outputs[0]].dtype is not None
    if op in _FUSED | _INTEGER:
        factors = [facts[value] for value in _factors(node)]
        if any(each.dtype not in _STEPS or each.shape is None for each in factors):
            return False
        return op in _FUSED or _terms(node, facts) <= _MOST_EXACT_TERMS or _ends_as_floats(node)
    return op == _DYNAMIC


def unquantize(
    model: ir.Model, refused: Sequence[ir.Node], facts: Facts, names: Names
) -> dict[ir.Node, str]:
    """Rewrite those that allow it, with the other ends of their steps. Says what became of each."""
    opset = model.opset_imports.get("", 1)
    chosen = [node for node in refused if can_unquantize(node, facts, opset)]
    members = set(chosen)
    for node in chosen:
        for other in () if op_of(node) in _FUSED else _partners(node):
            if other not in members and can_unquantize(other, facts, opset):
                members.add(other)
                chosen.append(other)
    if not members:
        return {}
    writer = _Writer(facts, Constants(model, facts), opset)
    nodes = [node for node in model.graph.all_nodes() if node in members]
    said, held = {}, {}
    for node in nodes:
        said[node] = writer.rewrite(node, Patch(node, names))
        held[node.outputs[0]] = _held_in_floats(node.outputs[0])
    for result, steps in held.items():
        # Verification follows a quantizer's rounding by the name of its result.
        if steps and not is_read(result):
            name, result.name = result.name, names.fresh(f"{result.name}/before")
            steps.name = name
    prune(held)
    return said


def _partners(node: ir.Node) -> list[ir.Node]:
    """A cast between a quantizer of ours and one of TensorRT's would serve no purpose."""
    if op_of(node) in QUANTIZERS:
        return [each for each in node.outputs[0].consumers() if op_of(each) not in _FUSED]
    sources = _factors(node) if op_of(node) in _INTEGER else node.inputs[:1]
    makers = [value.producer() for value in sources if value]
    return [each for each in makers if each and op_of(each) in QUANTIZE | {_DYNAMIC}]


def _factors(node: ir.Node) -> list[_Optional]:
    return [node.inputs[0], node.inputs[3 if op_of(node) in _FUSED else 1]]


def _is_single(value: _Optional, facts: Facts) -> bool:
    shape = facts[value].static_shape
    return shape is not None and math.prod(shape) == 1


def _terms(node: ir.Node, facts: Facts) -> float:
    """How many products go into each sum."""
    shape = facts[node.inputs[1]].shape or ()
    dims = shape[1:] if node.op_type == "ConvInteger" else shape[-2:][:1]
    return math.prod(dim if isinstance(dim, int) else math.inf for dim in dims)


def _ends_as_floats(node: ir.Node) -> bool:
    """Whether its sums become floats anyway, so that nothing shows their last digits."""
    result = node.outputs[0]
    return not result.is_graph_output() and all(
        op_of(reader) in DEQUANTIZE
        or (op_of(reader) == "Cast" and _T(reader.attributes["to"].value).is_floating_point())
        or (op_of(reader) == "Add" and _ends_as_floats(reader))
        for reader in result.consumers()
    )


def _held_in_floats(value: ir.Value) -> _Optional:
    """The floats behind steps that a rewritten quantizer gives."""
    node = value.producer()
    if node is None or node.op_type != "Cast" or origin_op(node) not in QUANTIZERS:
        return None
    is_steps = node.attributes.get_int("to") in _STEPS
    maker = node.inputs[0].producer() if node.inputs[0] else None
    return node.inputs[0] if is_steps and maker and maker.op_type == "Clip" else None


class _Writer:
    def __init__(self, facts: Facts, constants: Constants, opset: int) -> None:
        self._facts, self._constants, self._opset = facts, constants, opset

    def rewrite(self, node: ir.Node, patch: Patch) -> str:
        op = op_of(node)
        if op in _FUSED:
            self._unfuse(node, patch)
            return f"It became {op.removeprefix('QLinear')}, with Q/DQ around it."
        if op in _INTEGER:
            self._integer_product(node, patch)
            return "It multiplies the same integers, held in FP32."
        if op in DEQUANTIZE:
            self._dequantize(node, patch)
            return "It scales the same steps, held in FP32."
        if op == _DYNAMIC:
            self._quantize_dynamically(node, patch)
        else:
            self._quantize(node, patch)
        return "It rounds to the same steps, and holds them in FP32."

    def _quantize(self, node: ir.Node, patch: Patch) -> None:
        x, dtype, trailing = node.inputs[0], self._type_of(node.outputs[0]), self._trailing(node)
        scale = self._parameter(patch, node.inputs[1], trailing)
        zero = self._zero(patch, input_at(node, 2), trailing)
        steps = _rounded(patch, self._floats(patch, x), scale, zero, dtype)
        patch.become("Cast", steps, to=int(dtype))

    def _quantize_dynamically(self, node: ir.Node, patch: Patch) -> None:
        x, (nil, one, most) = self._floats(patch, node.inputs[0]), _numbers(patch, 0, 1, 255)
        low = patch.add("Min", patch.add("ReduceMin", x, keepdims=0), nil)
        high = patch.add("Max", patch.add("ReduceMax", x, keepdims=0), nil)
        step = patch.add("Div", patch.add("Sub", high, low), most)
        scale = patch.add("Where", patch.add("Equal", high, low), one, step)
        zero = _rounded(patch, patch.add("Neg", low), scale, None, _T.UINT8)
        steps = _rounded(patch, x, scale, zero, _T.UINT8)
        patch.hand_over(node.outputs[1], scale)
        patch.hand_over(node.outputs[2], point := patch.cast(zero, _T.UINT8))
        prune([point])
        node.resize_outputs(1)
        patch.become("Cast", steps, to=int(_T.UINT8))

    def _dequantize(self, node: ir.Node, patch: Patch) -> None:
        steps, scale, zero = (input_at(node, index) for index in range(3))
        real = self._real(patch, steps, scale, zero, self._trailing(node))
        patch.become("Cast", real, to=int(self._type_of(node.outputs[0])))

    def _integer_product(self, node: ir.Node, patch: Patch) -> None:
        factors = [
            self._real(patch, node.inputs[index], None, input_at(node, 2 + index), trailing)
            for index, trailing in enumerate(self._trailing_of_factors(node))
        ]
        sums = patch.add(node.op_type.removesuffix("Integer"), *factors, **node.attributes)
        # A fast convolution may miss a whole number by a little, and a cast would cut that down.
        patch.become("Cast", patch.add("Round", sums), to=int(_T.INT32))

    def _unfuse(self, node: ir.Node, patch: Patch) -> None:
        """The pairs stay in INT8 if the target takes them, and are otherwise rewritten in turn."""
        inputs, operands = node.inputs, []
        for start, trailing in zip((0, 3), self._trailing_of_factors(node), strict=True):
            steps, scale, zero = inputs[start : start + 3]
            if _is_single(scale, self._facts):
                operands.append(patch.add("DequantizeLinear", steps, scale, zero))
            elif self._opset >= _AXIS_SINCE and len(self._facts[scale].shape or ()) == 1:
                axis = len(self._facts[steps].shape or ()) - 1 - trailing
                operands.append(patch.add("DequantizeLinear", steps, scale, zero, axis=axis))
            else:
                operands.append(self._real(patch, steps, scale, zero, trailing))
        if bias := input_at(node, 8):
            first, second = (self._constants.array(inputs[index]) for index in (1, 4))
            if first is not None and second is not None and (stored := self._stored(bias)):
                unit = first.ravel() * second.ravel()
                shape = stored.shape.numpy()
                operands.append(patch.derived(stored, _T.FLOAT, shape, lambda data: data * unit))
            else:
                scale = patch.add("Mul", inputs[1], inputs[4])
                operands.append(patch.add("Mul", patch.cast(bias, _T.FLOAT), scale))
        if self._type_of(inputs[6]) != _T.FLOAT:
            operands = [patch.cast(each, self._type_of(inputs[6])) for each in operands]
        result = patch.add(node.op_type.removeprefix("QLinear"), *operands, **node.attributes)
        patch.become("QuantizeLinear", result, inputs[6], inputs[7])

    def _real(
        self, patch: Patch, steps: _Optional, scale: _Optional, zero: _Optional, trailing: int
    ) -> ir.Value:
        """`(steps - zero) * scale`, as a weight if all three are constant."""
        shift = np.zeros(()) if zero is None else self._array(zero, trailing)
        unit = np.ones((), np.float32) if scale is None else self._array(scale, trailing)
        if shift is not None and unit is not None and (stored := self._stored(steps)):

            def change(data: Array) -> Array:
                return np.asarray((data.astype(np.float32) - shift.astype(np.float32)) * unit)

            return patch.derived(stored, _T.FLOAT, stored.shape.numpy(), change)
        value = self._floats(patch, steps)
        if offset := self._zero(patch, zero, trailing):
            value = patch.add("Sub", value, offset)
        return patch.add("Mul", value, self._parameter(patch, scale, trailing)) if scale else value

    def _floats(self, patch: Patch, value: _Optional) -> ir.Value:
        assert value
        if self._facts[value].dtype == _T.FLOAT:
            return value
        return _held_in_floats(value) or patch.cast(value, _T.FLOAT)

    def _zero(self, patch: Patch, zero: _Optional, trailing: int) -> _Optional:
        known = self._constants.array(zero)
        if zero is None or (known is not None and not known.any()):
            return None
        return self._parameter(patch, zero, trailing)

    def _parameter(self, patch: Patch, value: _Optional, trailing: int) -> ir.Value:
        """A scale or a zero point in FP32. A vector goes along the axis before `trailing`."""
        if (known := self._array(value, trailing)) is not None:
            return patch.constant(known)
        floats, shape = self._floats(patch, value), self._facts[value].shape
        if shape == (1,):
            return patch.add("Reshape", floats, integers(patch))
        if shape is not None and len(shape) == 1 and trailing:
            return patch.add("Reshape", floats, integers(patch, -1, *[1] * trailing))
        return floats

    def _array(self, value: _Optional, trailing: int) -> Array | None:
        if (known := self._constants.array(value)) is None:
            return None
        shape = () if known.size == 1 else (-1, *[1] * trailing) if known.ndim == 1 else known.shape
        return known.astype(np.float32).reshape(shape)

    def _stored(self, value: _Optional) -> ir.TensorProtocol | None:
        return self._constants.tensor(value) if value and value in self._constants else None

    def _type_of(self, value: _Optional) -> ir.DataType:
        return self._facts[value].dtype or _T.FLOAT

    def _trailing(self, node: ir.Node) -> int:
        """How many axes follow the one that a Q or a DQ has a scale for each place of."""
        rank = len(self._facts[node.inputs[0]].shape or ())
        return rank and rank - 1 - node.attributes.get_int("axis", 1) % rank

    def _trailing_of_factors(self, node: ir.Node) -> tuple[int, int]:
        """A vector goes with the rows of a first matrix, or with a second's columns or filters."""
        if "Conv" in node.op_type:
            return 0, len(self._facts[_factors(node)[1]].shape or ()) - 1
        return 1, 0


def _numbers(patch: Patch, *numbers: float) -> list[ir.Value]:
    return [patch.constant(np.array(number, np.float32)) for number in numbers]


def _rounded(
    patch: Patch, x: ir.Value, scale: ir.Value, zero: _Optional, dtype: ir.DataType
) -> ir.Value:
    steps = patch.add("Round", patch.add("Div", x, scale))
    shifted = patch.add("Add", steps, zero) if zero else steps
    return patch.add("Clip", shifted, *_numbers(patch, int(dtype.min), int(dtype.max)))
