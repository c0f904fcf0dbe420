"""Estimates how much each node computes, in multiply-adds."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from engines.graph.topology import subgraphs
from engines.operators.traits import INTEGER_MATRIX_PRODUCTS, MATRIX_PRODUCTS, QDQ, RECURRENT, op_of
from engines.records.report import Profile
from engines.rules import Facts, evaluate

_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "DeformConv": 1, "QLinearConv": 3}  # Their weights.
_USUAL_ITERATIONS = 16


class WorkEstimate:
    """Sizes and work at the first profile's usual shapes.

    A dim that stays unknown counts as `unknown_size`. A tensor of unknown rank counts as the first
    input of its node, so that what follows an operator with no rule does not count as nothing.
    """

    def __init__(
        self, model: ir.Model, facts: Facts, profiles: Sequence[Profile], unknown_size: int = 1
    ) -> None:
        self._facts, self._unknown_size = facts, unknown_size
        self._sizes = {
            str(dim): size
            for profile in profiles[:1]
            for value in model.graph.inputs
            if value.name in profile
            for dim, size in zip(facts[value].shape or (), profile[value.name].opt, strict=False)
        }
        self._assumed: dict[ir.Value | None, list[int]] = {}
        for node in model.graph.all_nodes():
            for value in node.outputs:
                if facts[value].shape is None and node.inputs:
                    self._assumed[value] = self._shape(node.inputs[0])

    def elements(self, value: ir.Value | None) -> int:
        return math.prod(self._shape(value))

    def work(self, node: ir.Node) -> int:
        op, results = op_of(node), sum(map(self.elements, node.outputs))
        first, second = (*node.inputs, None, None)[:2]
        if op in QDQ:  # Their neighbours absorb them.
            return 0
        if bodies := [sum(map(self.work, graph)) for graph in subgraphs(node)]:
            return max(bodies) * (1 if op == "If" else _USUAL_ITERATIONS)
        if node.domain or op in RECURRENT:
            return max(results, self._with_matrices(node))
        if op in _CONVOLUTIONS:
            return results * math.prod(self._shape(node.inputs[_CONVOLUTIONS[op]])[1:])
        if op == "ConvTranspose":
            return self.elements(first) * math.prod(self._shape(second)[1:])
        if op in MATRIX_PRODUCTS | INTEGER_MATRIX_PRODUCTS:
            inner = (
                self._shape(first)[:1]
                if node.attributes.get_int("transA")
                else self._shape(first)[-1:]
            )
            return results * math.prod(inner)
        if op == "Attention":  # Each query meets each key, and then each value.
            return 2 * self.elements(first) * math.prod(self._shape(second)[-2:-1])
        if op == "Einsum" and len(node.inputs) == 2:  # Exact for a product of two matrices.
            return max(results, math.isqrt(results * self.elements(first) * self.elements(second)))
        if op.endswith("Pool") and "kernel_shape" in node.attributes:
            return results * math.prod(node.attributes["kernel_shape"].as_ints())
        return max(results, self.elements(first)) if op != "Gather" else results

    def _with_matrices(self, node: ir.Node) -> int:
        """As if each row of the first input met every weight that is a matrix."""
        weights = [v for v in node.inputs[1:] if v and v.is_initializer() and self._shape(v)[1:]]
        rows = math.prod(self._shape(node.inputs[0])[:-1]) if node.inputs else 1
        return max(rows * sum(map(self.elements, weights)), *map(self.elements, node.inputs), 0)

    def _shape(self, value: ir.Value | None) -> list[int]:
        shape = self._facts[value].shape
        if shape is None:
            return self._assumed.get(value, [])
        sizes = (evaluate(dim, self._sizes) for dim in shape)
        return [self._unknown_size if size is None else max(size, 1) for size in sizes]
