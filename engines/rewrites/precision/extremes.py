"""Observers that put into a run what some rare input would give, without finding that input."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import data_dependent, downstream
from engines.operators.traits import CONVOLUTIONS, MATRIX_PRODUCTS, op_of
from engines.reference.evaluator import Evaluator
from engines.reference.floats import finite_range, is_float
from engines.rules import Facts

_RARE_ROWS = 16


class Extremes:
    """`lookups` has the nodes that take rows from a stored table of floats."""

    def __init__(self, evaluator: Evaluator, facts: Facts, layers: Sequence[ir.Node]) -> None:
        model, self._evaluator = evaluator.model, evaluator
        self._varying = data_dependent(model.graph)
        self.lookups = {
            node
            for node in model.graph.all_nodes()
            if op_of(node) == "Gather" and node.inputs[0] not in self._varying
            if facts[node.inputs[1]].constant is None
            if (dtype := facts[node.inputs[0]].dtype) and dtype.is_floating_point()
        }
        later = {value for graph in model.graphs() for value in downstream(graph, layers)}
        self._filters = {
            node
            for node in layers
            if op_of(node) in CONVOLUTIONS | MATRIX_PRODUCTS
            if len(data := [v for v in node.inputs if v in self._varying]) == 1
            if data[0] not in later
        }

    def rare_rows(self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]) -> Any:
        """Generated indices meet few of a table's rows, and a single token may be the loud one."""
        if node not in self.lookups or not results[0].size:
            return results
        table, indices = inputs
        rows = _unusual_rows(np.moveaxis(table, node.attributes.get_int("axis", 0), 0))
        return self._evaluator.apply(node, [table, np.resize(rows, indices.shape)])

    def resonance(self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]) -> Any:
        """Makes a first layer as loud as it is for the sound that follows its weights' signs."""
        if node not in self._filters or not (is_float(results[0]) and (peak := _peak(results[0]))):
            return results
        aligned = [
            x if x is None else np.full_like(x, _peak(x)) if v in self._varying else np.abs(x)
            for v, x in zip(node.inputs, inputs, strict=True)
        ]
        return [results[0] * (_peak(self._evaluator.apply(node, aligned)[0]) / peak)]


def has_room_for_rows(inputs: Mapping[str, Array]) -> bool:
    """Whether a run with these inputs looks up enough rows to meet all the rare ones."""
    return any(x.dtype.kind in "iu" and x.size >= _RARE_ROWS for x in inputs.values())


def _unusual_rows(table: Array) -> Array:
    """By turns: the highest peak, the greatest and the least length, and the first rows.

    A vocabulary starts with its special tokens, which later layers treat like no others.
    """
    rows = table.reshape(len(table), -1)
    peaks, squares = np.maximum(rows.max(1), -rows.min(1)), np.einsum("ij,ij->i", rows, rows)
    orders = [*map(np.argsort, (-peaks, -squares, squares)), np.arange(len(rows))]
    return np.stack(orders, 1).ravel()[:_RARE_ROWS]


def _peak(array: Array) -> float:
    return max(map(abs, finite_range(array) or (0,)))
