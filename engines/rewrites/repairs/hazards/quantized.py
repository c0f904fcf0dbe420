"""Q/DQ groups for which ONNX Runtime's integer kernels compute something else."""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from engines.graph.topology import input_at
from engines.operators.traits import DEQUANTIZE, MATRIX_PRODUCTS, QUANTIZE, op_of
from engines.rewrites.repairs.constants import Constants
from engines.rewrites.repairs.hazards.patterns import PASSING, Hazard, source
from engines.rules import Facts

_BYTES = (ir.DataType.INT8, ir.DataType.UINT8)
# The runtime carries a DequantizeLinear forward through these.
_MOVERS = PASSING | {"Expand", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_PRODUCTS = MATRIX_PRODUCTS | {"Conv"}
_ROUNDING = 1e-6  # Of a product of two scales in FP32, with room to spare.


def hazards(model: ir.Model, facts: Facts) -> Iterator[Hazard]:
    nodes = list(model.graph.all_nodes())
    if not (readers := [node for node in nodes if op_of(node) in DEQUANTIZE]):
        return
    search = _Search(facts, Constants(model, facts))
    if all(map(search.is_of_weights, readers)):
        return  # An integer kernel needs both of its factors quantized.
    for node in nodes:
        if op_of(node) in QUANTIZE and (fault := search.odd_scale(node)):
            yield Hazard(node, 0, fault)
        for position, value in enumerate(node.inputs):
            reader = source(value, *DEQUANTIZE, through=_MOVERS)
            if reader and (fault := search.fault(node, position, reader)):
                yield Hazard(node, position, fault)


class _Search:
    def __init__(self, facts: Facts, constants: Constants) -> None:
        self._facts, self._constants = facts, constants

    def is_of_weights(self, node: ir.Node) -> bool:
        return node.inputs[0] is not None and node.inputs[0] in self._constants

    def odd_scale(self, node: ir.Node) -> str | None:
        """Kernels expect a positive scale, and only one unless it is for weights."""
        if self._has_many_scales(node):
            return None if self.is_of_weights(node) else "expect a single scale"
        scale = self._facts[node.inputs[1]].constant
        return "expect a positive scale" if scale is not None and (scale < 0).any() else None

    def fault(self, node: ir.Node, position: int, reader: ir.Node) -> str | None:
        """What fusing would do to the node, whose input at this position the reader dequantizes."""
        dtype = self._facts[reader.inputs[0]].dtype
        if node.inputs[position] is reader.outputs[0] and (fault := self.odd_scale(reader)):
            return fault
        if node.domain:
            return None
        if dtype == ir.DataType.INT32:
            # MatMul and Add become Gemm first.
            is_bias = node.op_type == "Add" or (op_of(node) in _PRODUCTS and position == 2)
            if is_bias and not self._is_in_steps_of_the_product(node, reader):
                return "ignore the scale of the bias"
        elif op_of(node) in _PRODUCTS:
            many = dtype in _BYTES and self._has_many_scales(reader)
            if many and not (position == 1 and self._scales_each_result(node, reader)):
                return "apply the scales along another axis"
        elif position == 0 and _has_a_poor_kernel(node):
            return "use an integer kernel that is not exact"
        return None

    def _has_many_scales(self, node: ir.Node) -> bool:
        shape = self._facts[node.inputs[1]].static_shape
        return shape is None or math.prod(shape) > 1

    def _scales_each_result(self, node: ir.Node, reader: ir.Node) -> bool:
        """Whether the weights have one scale for each channel or column of the product."""
        rank = len(self._facts[reader.inputs[0]].shape or ())
        if rank < 2 or reader.attributes.get_int("block_size"):
            return False
        is_first = node.op_type == "Conv" or bool(node.attributes.get_int("transB"))
        axis, value = 0 if is_first else rank - 1, node.inputs[1]
        while value and (step := value.producer()) and step is not reader:
            if step.op_type == "Transpose":
                order = step.attributes.get_ints("perm") or range(rank)[::-1]
                if len(order) != rank:
                    return False
                axis = order[axis]
            elif op_of(step) not in PASSING:
                return False
            value = step.inputs[0]
        return axis == reader.attributes.get_int("axis", 1) % rank

    def _is_in_steps_of_the_product(self, node: ir.Node, bias: ir.Node) -> bool:
        """The kernel adds the bias's integers to the sum of products as they are."""
        if node.op_type == "Add":
            return not any(source(value, "MatMul") for value in node.inputs)
        factors = [source(value, *DEQUANTIZE, through=_MOVERS) for value in node.inputs[:2]]
        if not all(factors):
            return True  # There is no such kernel to fuse it into.
        left, right, own = (self._constants.array(n.inputs[1]) for n in (*factors, bias) if n)
        zero = self._constants.array(input_at(bias, 2)) if input_at(bias, 2) else np.zeros(())
        if left is None or right is None or own is None or zero is None or zero.any():
            return False
        if left.size != 1 or (right.size != own.size and 1 not in (right.size, own.size)):
            return False
        steps = left.astype(float).ravel() * right.astype(float).ravel()
        plain = all(node.attributes.get_float(name, 1.0) == 1 for name in ("alpha", "beta"))
        return plain and np.allclose(own.astype(float).ravel(), steps, rtol=_ROUNDING, atol=0)


def _has_a_poor_kernel(node: ir.Node) -> bool:
    attributes = node.attributes
    if node.op_type == "AveragePool":
        return bool(attributes.get_int("ceil_mode", 0)) or "dilations" in attributes
    if node.op_type == "Resize":
        return attributes.get_string("mode", "nearest") != "nearest"
    return node.op_type == "Softmax"
