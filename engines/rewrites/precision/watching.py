"""An evaluator whose runs can be overheard, and sent down the branches that they would not take."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.operators.traits import op_of
from engines.reference.evaluator import EvaluationError, Evaluator, Observer, chain
from engines.rules import Facts


class Watched(Evaluator):
    """Computes in FP32.

    Attributes:
        watcher: Sees the runs that others start, so that they need not be repeated.
        alter: May change each result, before any observer sees it.
        forks: The If nodes that can go either way.
        contrary: Whether each of those runs both branches, and goes on with the wrong one.
    """

    def __init__(self, model: ir.Model, facts: Facts) -> None:
        super().__init__(model, rounding=False)
        self.watcher: Observer | None = None
        self.alter: Observer | None = None
        self.contrary = False
        self.forks = {
            node
            for node in model.graph.all_nodes()
            if op_of(node) == "If" and facts[node.inputs[0]].constant is None
        }

    def run(
        self,
        inputs: Mapping[str, Any],
        wanted: Sequence[ir.Value] | None = None,
        observe: Observer | None = None,
    ) -> dict[str, Any]:
        return super().run(inputs, wanted, chain(self.alter, observe, self.watcher))

    def apply(self, node: ir.Node, inputs: Sequence[Any], **bodies: Any) -> list[Any]:
        if not (self.contrary and node in self.forks):
            return super().apply(node, inputs, **bodies)
        results = None
        for condition in (inputs[0], np.logical_not(inputs[0])):
            with suppress(EvaluationError):  # The branch may be made for other shapes.
                results = super().apply(node, [condition], **bodies)
        if results is None:
            raise EvaluationError("Neither branch can run.")
        return results
