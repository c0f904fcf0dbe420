"""Lets a run of the reference follow a backend wherever the backend's choice is right too."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.comparison.decisions import Doubt, doubt_about, tied_labels
from engines.comparison.differences import allowance, compare
from engines.comparison.tolerances import default_tolerances
from engines.datatypes import NUMPY_TYPES, Array
from engines.graph.topology import name_of, reads
from engines.operators.traits import MEASURES, MOVES, RECURRENT, op_of
from engines.records.verification import Tolerances
from engines.reference.evaluator import Evaluator
from engines.reference.floats import FP32, FP64, is_float, round_to, widen
from engines.reference.kernels.quantized import rounds, unrounded
from engines.reference.kernels.registry import bind
from engines.reference.kernels.vision import is_suppression

_EXACT = MOVES | MEASURES | {"Abs", "Cast", "Constant", "ConstantOfShape", "Neg", "Relu"}
_ONE_STEP = 0.1  # The share of the tolerance that one step of a recurrent layer may take.


class Doubter:
    """Knows which tensors of a run carry rounding error. It must see each node in turn."""

    def __init__(self, evaluator: Evaluator, tolerances: Tolerances) -> None:
        self._evaluator, self._tolerances = evaluator, tolerances
        self.inexact: set[ir.Value | None] = set()

    def __call__(
        self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]
    ) -> Doubt | None:
        if node.graph is not self._evaluator.model.graph:
            self.inexact.update(node.inputs)  # They may hold the results of earlier trips.
        if op_of(node) not in _EXACT or not self.inexact.isdisjoint(filter(None, node.inputs)):
            self.inexact.update(
                v for v, x in zip(node.outputs, results, strict=False) if is_float(x)
            )
        return doubt_about(
            node,
            inputs,
            results,
            margin=lambda index: self._margin(node.inputs[index], inputs[index]),
            apply=lambda moved: self._evaluator.apply(node, moved),
        )

    def _margin(self, value: ir.Value | None, array: Any) -> Any:
        if not is_float(array):
            return 0.0
        if value in self.inexact:
            return allowance(array, self._tolerances)
        # An input or a weight is off by no more than its rounding to the backend's precision.
        stored = round_to(array, NUMPY_TYPES.get(self._tolerances.precision, FP32))
        return np.nan_to_num(2 * np.abs(stored.astype(FP64) - array), posinf=0)


class Referee:
    """An observer for one run. `theirs` holds the backend's tensors, as many as are known.

    Afterwards `doubts` says why a backend may differ at each node where it may. `settled` has the
    results that the run went on with where the backend's were known. Of those nodes, `followed`
    had other results that are right too, and `overruled` wrong ones.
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
        self._doubter = Doubter(evaluator, tolerances)
        self.doubts: dict[ir.Node, str] = {}
        self.settled: dict[ir.Node, Sequence[Any]] = {}
        self.followed: list[ir.Node] = []
        self.overruled: list[ir.Node] = []

    def __call__(
        self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]
    ) -> Sequence[Any]:
        if node.op_type == "DynamicQuantizeLinear":
            results = self._with_their_zero(node, inputs[0], results)
        if not (doubt := self._doubter(node, inputs, results)):
            is_layer = op_of(node) in RECURRENT and node.graph is self._evaluator.model.graph
            return self._step_by_step(node, inputs, results) if is_layer else results
        self.doubts[node] = doubt.reason
        shown = name_of(node.outputs[doubt.index]) in self._theirs
        if not shown or node.graph is not self._evaluator.model.graph:
            return results
        if doubt.admits:
            chosen = self._admitted(node, doubt, inputs, results)
        elif all(name_of(v) in self._theirs for v in reads(node) if v in self._doubter.inexact):
            chosen = self._selected(node, inputs, results)
        else:
            return results
        if chosen is None:
            self.overruled.append(node)
            if not rounds(node):  # Rounding may have moved its input beyond the tolerance.
                return results
        elif not all(map(np.array_equal, chosen, results)):
            self.followed.append(node)
        self.settled[node] = chosen or results
        return self.settled[node]

    def _admitted(
        self, node: ir.Node, doubt: Doubt, inputs: Sequence[Any], results: Sequence[Any]
    ) -> Sequence[Any] | None:
        theirs, ours = self._theirs[name_of(node.outputs[doubt.index])], results[doubt.index]
        if not (doubt.admits and doubt.admits(theirs)):
            return None
        most = max(1, self._most_changed * ours.size)
        if doubt.elementwise and np.count_nonzero(ours != theirs) > most:
            return None
        chosen = list(results)
        chosen[doubt.index] = theirs.astype(ours.dtype)
        if node.op_type == "TopK":
            axis = node.attributes.get_int("axis", -1)
            chosen[0] = np.take_along_axis(inputs[0], chosen[1], axis)
        return chosen

    def _selected(
        self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]
    ) -> Sequence[Any] | None:
        """The node's results for the backend's own inputs, if those are right."""
        own = list(inputs)
        for index, value in enumerate(node.inputs):
            if value and value in self._doubter.inexact:
                own[index] = widen(self._theirs[name_of(value)])
                if compare(inputs[index], own[index], self._tolerances).problem:
                    return None
        if node.op_type != "NonMaxSuppression":
            results = self._evaluator.apply(node, own)
            tie = tied_labels(node, results)
            return self._admitted(node, tie, own, results) if tie else results
        picks = self._theirs[name_of(node.outputs[0])]
        right = bind(is_suppression, node)(picks, self._tolerances.rtol, *own)
        return [picks] if right else None

    def _step_by_step(
        self, node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]
    ) -> Sequence[Any]:
        """A recurrent layer can magnify rounding without end, so each step is judged alone."""
        self.doubts[node] = "each step follows from the backend's own state before it"
        theirs = self._theirs.get(name_of(node.outputs[0]))
        if theirs is None or theirs.shape != results[0].shape:
            return results
        close = default_tolerances(self._tolerances.precision, _ONE_STEP)
        if not compare(results[0], theirs, close).problem:
            return results
        guided = self._evaluator.apply(node, inputs, guide=widen(theirs))
        if compare(guided[0], theirs, close).problem:
            return results
        self.followed.append(node)
        self.settled[node] = guided
        return guided

    def _with_their_zero(self, node: ir.Node, x: Array, results: Sequence[Any]) -> Sequence[Any]:
        """A range that puts zero halfway between two steps leaves two right zero points."""
        zero = self._theirs.get(name_of(node.outputs[2]))
        if zero is None or zero.shape or zero == results[2]:
            return results
        found, zero = unrounded(node, [x]), zero.astype(np.uint8)
        if abs(found.steps.min(initial=0) + zero.item()) > 0.5 + 255 * self._tolerances.rtol:
            return results
        return [replace(found, zero=zero).rounded(), results[1], zero]
