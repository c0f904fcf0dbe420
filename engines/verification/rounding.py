"""The evaluator as a backend, to see what a GPU's rounding does to a graph without a GPU."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from engines.backends.base import Traits
from engines.datatypes import Array
from engines.errors import BadInput
from engines.graph.topology import name_of
from engines.reference.evaluator import EvaluationError, Evaluator
from engines.reference.kernels.registry import Kernel


class RoundingEngine:
    traits = Traits("rounding-evaluator", "cpu")
    concurrency = 1

    def __init__(
        self, model: ir.Model, custom_kernels: Mapping[tuple[str, str], Kernel] | None = None
    ) -> None:
        self._evaluator = Evaluator(model, custom_kernels)
        self._outputs = {name_of(value): value for value in model.graph.outputs}

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        try:
            results = self._evaluator.run(inputs, [self._outputs[name] for name in outputs])
        except EvaluationError as error:
            raise BadInput(str(error)) from None
        return [np.array(results[name]) for name in outputs]

    def close(self) -> None:
        """It holds nothing but the model."""
