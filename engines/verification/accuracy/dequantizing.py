"""Takes the rounding and the saturation out of a quantized graph."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import Patch, prune
from engines.graph.names import Names
from engines.operators.traits import MOVES, op_of
from engines.verification.accuracy.kinds import class_scores

_FLOAT = ir.DataType.FLOAT
_DOMAINS = "", "com.microsoft"
# A quantizer leaves these between Q and DQ, as they only pick elements of their first input.
_PICKS = {
    "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice",
    "SpaceToDepth", "Squeeze", "Tile", "Transpose", "Unsqueeze",
}  # fmt: skip
# Each is the plain operator between DQ and Q, with the number of its operands.
_FUSED = {
    "QLinearAdd": 2, "QLinearAveragePool": 1, "QLinearConv": 2, "QLinearGlobalAveragePool": 1,
    "QLinearLeakyRelu": 1, "QLinearMatMul": 2, "QLinearMul": 2, "QLinearSigmoid": 1,
}  # fmt: skip
_Optional = ir.Value | None


@dataclass(frozen=True)
class _Real:
    """The numbers that a quantized tensor stands for. Without a scale, its steps are 1."""

    value: ir.Value
    scale: _Optional = None
    zero: _Optional = None


def dequantize(model: ir.Model) -> int:
    """Change the model in place, and return at how many nodes floats took the place of steps.

    Weights that the file holds as integers keep those values. No FP16 or BF16 may be left in it.
    """
    return _Dequantizer(model).run()


class _Dequantizer:
    def __init__(self, model: ir.Model) -> None:
        self._model, self._names = model, Names.of(model)
        self._real: dict[_Optional, _Real] = {}
        self._changed = 0
        self._scores = class_scores(model.graph)

    def run(self) -> int:
        for node in list(self._model.graph.all_nodes()):
            if node.domain in _DOMAINS and node.inputs:
                self._visit(node, Patch(node, self._names))
        prune([value for node in self._model.graph.all_nodes() for value in node.outputs])
        return self._changed

    def _visit(self, node: ir.Node, patch: Patch) -> None:
        op, result = node.op_type, node.outputs[0]
        first, second, third, *_ = *node.inputs, None, None
        real = self._real.get(first)
        if op == "QuantizeLinear" and first:
            value = first if result in self._scores else _activation(patch, first, second, third)
            self._real[result] = _Real(value, second, third)
        elif op == "DynamicQuantizeLinear" and first:
            self._real[result] = _Real(first, *node.outputs[1:])
        elif op in ("MatMulInteger", "ConvInteger"):
            self._integer_product(node, patch)
        elif op in _FUSED or op == "QGemm":
            self._fused(node, patch)
        elif op == "Add" and (sums := [self._real.get(each) for each in node.inputs]) and any(sums):
            if not any(each and each.scale for each in sums):  # A bias, after an integer product.
                terms = (self._floats(patch, each, None, None) for each in node.inputs)
                self._real[result] = _Real(patch.add("Add", *terms))
        elif real is None:
            return
        elif op == "DequantizeLinear" and (_same(real, second, third) or _is_whole(real, second)):
            self._replace(patch, self._floats(patch, first, second, third))
        elif op == "Cast" and node.attributes.get_int("to") == _FLOAT and _is_whole(real):
            self._replace(patch, self._floats(patch, first, None, None))
        elif op in _PICKS and len(node.outputs) == 1 and _is_whole(real):
            picked = patch.add(op, real.value, *node.inputs[1:], **node.attributes)
            self._real[result] = replace(real, value=picked)

    def _integer_product(self, node: ir.Node, patch: Patch) -> None:
        a, b, a_zero, b_zero, *_ = *node.inputs, None, None
        if not (a in self._real or b in self._real) or not _is_scalar(a_zero):
            return
        is_conv = node.op_type == "ConvInteger"
        operands = (
            self._floats(patch, a, None, a_zero),
            self._floats(patch, b, None, b_zero, trailing=_rank(b) - 1 if is_conv else 0),
        )
        op = node.op_type.removesuffix("Integer")
        self._real[node.outputs[0]] = _Real(patch.add(op, *operands, **node.attributes))

    def _fused(self, node: ir.Node, patch: Patch) -> None:
        op, inputs, attributes = node.op_type, [*node.inputs, *[None] * 9], dict(node.attributes)
        channels_last = attributes.pop("channels_last", None)
        if (channels_last and channels_last.value) or not _is_scalar(inputs[1]):
            return
        count, bias = _FUSED.get(op, 2), None
        scale, zero = inputs[3 * count : 3 * count + 2]
        trailing = 0
        if op == "QLinearConv":
            trailing, bias = _rank(inputs[3]) - 1, inputs[8]
        elif op == "QGemm":
            trailing, (bias, scale, zero) = node.attributes.get_int("transB", 0), inputs[6:9]
        operands = [self._floats(patch, inputs[0], inputs[1], inputs[2])]
        if count == 2:
            operands.append(self._floats(patch, inputs[3], inputs[4], inputs[5], trailing))
        if bias:
            operands.append(self._floats(patch, bias, patch.add("Mul", inputs[1], inputs[4]), None))
            if alpha := attributes.get("alpha"):  # QGemm adds its bias before it scales.
                attributes["beta"] = ir.AttrFloat32("beta", alpha.value)
        plain = patch.add(op.removeprefix("QLinear").removeprefix("Q"), *operands, **attributes)
        if scale is None:
            self._replace(patch, plain)
            return
        rounded = patch.add("QuantizeLinear", plain, scale, zero)
        if node.outputs[0] not in self._scores:
            plain = _activation(patch, plain, scale, zero)
        self._real[rounded] = _Real(plain, scale, zero)
        self._changed += 1
        patch.replace(rounded)

    def _floats(
        self, patch: Patch, steps: _Optional, scale: _Optional, zero: _Optional, trailing: int = 0
    ) -> ir.Value:
        """`(steps - zero) * scale`. A vector of either goes along the axis before `trailing`."""

        def spread(value: ir.Value) -> ir.Value:
            floats = patch.cast(value, _FLOAT)
            if _is_scalar(value) or not trailing:
                return floats
            return patch.add("Reshape", floats, patch.constant(np.array([-1] + [1] * trailing)))

        assert steps
        real = self._real.get(steps)
        if real and _same(real, scale, zero):
            return real.value
        if real and _is_whole(real):
            value = patch.cast(real.value, _FLOAT)
            value = patch.add("Div", value, real.scale) if real.scale else value
            if _equal(real.zero, zero):
                zero = None
            elif real.zero:
                value = patch.add("Add", value, patch.cast(real.zero, _FLOAT))
        else:
            value = patch.cast(steps, _FLOAT)
        value = patch.add("Sub", value, spread(zero)) if zero else value
        return patch.add("Mul", value, spread(scale)) if scale else value

    def _replace(self, patch: Patch, value: ir.Value) -> None:
        self._changed += 1
        patch.replace(patch.cast(value, _FLOAT))


def _activation(patch: Patch, value: ir.Value, scale: _Optional, zero: _Optional) -> ir.Value:
    """Quantizers drop a Relu or a Relu6 where the range of the steps does its work.

    Class scores are not passed here: a Relu would hide that all of a row's were cut off.
    """
    node, step = value.producer(), _constant(scale)
    offset = np.zeros(1, np.uint8) if zero is None else _constant(zero)
    if node is None or op_of(node) in MOVES or node.op_type in ("Constant", "Cast"):
        return value
    if step is None or offset is None or step.size != 1 or offset.dtype.kind not in "iu":
        return value
    limits = np.iinfo(offset.dtype)
    if (offset != limits.min).any() or (zero is None and _has_own_type(value)):
        return value
    value = patch.add("Relu", value)
    if abs(step.item() * (limits.max - limits.min) - 6) < 1e-4:
        value = patch.add("Min", value, patch.constant(np.array(6, np.float32)))
    return value


def _has_own_type(value: ir.Value) -> bool:
    """Without a zero point the steps are UINT8, unless the quantizer names another type."""
    return any(node.attributes.get_int("output_dtype", 0) for node, _ in value.uses())


def _constant(value: _Optional) -> Array | None:
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return None if tensor is None else tensor.numpy()


def _rank(value: _Optional) -> int:
    """Of a convolution's weights, which may be behind a quantizer."""
    while value and (node := value.producer()) and node.op_type == "QuantizeLinear":
        value = node.inputs[0]
    tensor = ir.convenience.get_const_tensor(value) if value else None
    return 4 if tensor is None else len(tensor.shape)


def _is_scalar(value: _Optional) -> bool:
    if value is None or ((node := value.producer()) and node.op_type == "DynamicQuantizeLinear"):
        return True
    return (constant := _constant(value)) is not None and constant.size == 1


def _is_whole(real: _Real, scale: _Optional = None) -> bool:
    """Whether one scale holds for the whole tensor."""
    return _is_scalar(real.scale) and _is_scalar(scale)


def _equal(one: _Optional, other: _Optional) -> bool:
    """An absent zero point is 0."""
    if one is other:
        return True
    first, second = (np.zeros(1) if each is None else _constant(each) for each in (one, other))
    if first is None or second is None or (first.size != second.size and one and other):
        return False
    return bool((first.astype(float).ravel() == second.astype(float).ravel()).all())


def _same(real: _Real, scale: _Optional, zero: _Optional) -> bool:
    return _equal(real.scale, scale) and _equal(real.zero, zero)
