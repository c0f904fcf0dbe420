"""Lets a run of the reference follow a backend wherever the backend's choice is right too."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import NUMPY_TYPES, Array
from engines.graph.topology import MEASURES, MOVES, name_of, nested, reads
from engines.reference.comparison import allowance, compare
from engines.reference.decisions import Doubt, doubt_about
from engines.reference.evaluator import Evaluator
from engines.reference.floats import FP32, FP64, is_float, round_to
from engines.reference.record import Tolerances

_EXACT = MOVES | MEASURES | {"Abs", "Cast", "Constant", "ConstantOfShape", "Neg", "Relu"}


class Referee:
    """An observer for one run. `theirs` holds the backend's tensors, as many as are known.

    Afterwards `doubts` has every node at which a backend may differ, `followed` those whose results
    it took from the backend, and `unsettled` those where the backend's choice is not known.
    An elementwise choice is not followed if it changes over `most_changed` of the elements.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        theirs: Mapping[str, Array],
        tolerances: Tolerances,
        most_changed: float = 1,
    ) -> None:
        self._evaluator, self._theirs, self._tolerances = evaluator, theirs, tolerances
        self._most_changed = most_changed
        self._inexact: set[ir.Value | None] = set()
        self._agrees: dict[ir.Value, bool | None] = {}
        self.followed: list[ir.Node] = []
        self.doubts: dict[ir.Node, Doubt] = {}
        self.unsettled: list[ir.Node] = []

    def __call__(
        self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]
    ) -> Sequence[Any]:
        in_subgraph = node.graph is not self._evaluator.model.graph
        if in_subgraph:  # A subgraph's inputs may hold the results of earlier trips.
            self._inexact.update(node.inputs)
        if doubt := self._doubt(node, inputs, results):
            self.doubts[node] = doubt
            if not in_subgraph and self._is_right(node, doubt, results):
                results = self._follow(node, doubt, inputs, results)
        if node.op_type not in _EXACT or not self._inexact.isdisjoint(filter(None, node.inputs)):
            for value, result in zip(node.outputs, results, strict=False):
                if is_float(result):
                    self._inexact.add(value)
                    self._agrees[value] = None if in_subgraph else self._agreement(value, result)
        return results

    def _agreement(self, value: ir.Value, ours: Array) -> bool | None:
        theirs = self._theirs.get(name_of(value))
        if theirs is None:
            return None
        return compare(ours, theirs, self._tolerances, by_cosine=True).error.passed

    def _is_right(self, node: ir.Node, doubt: Doubt, results: Sequence[Any]) -> bool:
        theirs = self._theirs.get(name_of(node.outputs[doubt.index]))
        # Taking a result unseen must not hide a fault in the nodes before it.
        given = [] if doubt.admits else [self._agrees.get(value, True) for value in reads(node)]
        if False in given:
            return False
        if theirs is None or None in given:
            if not doubt.slight:
                self.unsettled.append(node)
            return False
        if doubt.admits is None:
            return True
        return doubt.admits(theirs) and not self._too_many(doubt, results[doubt.index], theirs)

    def _follow(
        self, node: ir.Node, doubt: Doubt, inputs: Sequence[Any], results: Sequence[Any]
    ) -> Sequence[Any]:
        chosen = [
            _like(self._theirs.get(name_of(value)), result)
            for value, result in zip(node.outputs, results, strict=False)
        ]
        if node.op_type == "TopK":
            axis = node.attributes.get_int("axis", -1)
            chosen[0] = np.take_along_axis(inputs[0], chosen[1], axis)
        elif doubt.index or doubt.slight:  # The doubt covers one result, so the others stay ours.
            chosen = [chosen[i] if i == doubt.index else ours for i, ours in enumerate(results)]
        if not all(map(np.array_equal, chosen, results)):
            self.followed.append(node)
        return chosen

    def _doubt(self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]) -> Doubt | None:
        for inner in nested(node):
            if inner is not node and inner in self.doubts and not self.doubts[inner].slight:
                return Doubt(f"at a {inner.op_type} inside it, {self.doubts[inner].reason}")
        return doubt_about(
            node,
            inputs,
            results,
            margins=lambda: list(map(self._margin, node.inputs, inputs)),
            apply=lambda moved: self._evaluator.apply(node, moved),
        )

    def _margin(self, value: ir.Value | None, array: Any) -> Any:
        if not is_float(array):
            return 0.0
        if value in self._inexact:
            return allowance(array, self._tolerances)
        # An input or a weight is off by no more than its rounding to the backend's precision.
        stored = round_to(array, NUMPY_TYPES.get(self._tolerances.precision, FP32))
        return np.nan_to_num(2 * np.abs(stored.astype(FP64) - array), posinf=0)

    def _too_many(self, doubt: Doubt, ours: Array, theirs: Array) -> bool:
        most = max(1, self._most_changed * ours.size)
        return doubt.elementwise and int(np.count_nonzero(ours != theirs)) > most


def _like(theirs: Array | None, ours: Any) -> Any:
    return ours if theirs is None or not isinstance(ours, np.ndarray) else theirs.astype(ours.dtype)
