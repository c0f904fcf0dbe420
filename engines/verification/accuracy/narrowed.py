"""Runs a narrowed or quantized model beside its float form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.errors import BadInput
from engines.graph.topology import name_of
from engines.inputs.rows import Piece
from engines.records.accuracy import Accuracy
from engines.reference.cost import Meter
from engines.reference.evaluator import EvaluationError, Evaluator
from engines.reference.floats import widen
from engines.verification.accuracy.kinds import Kind
from engines.verification.accuracy.measures import Tally
from engines.verification.accuracy.sides import Side
from engines.verification.rounding import RoundingEngine


class MeteredRounding:
    """The rounding evaluator, which refuses every run once it has done `work` in all."""

    traits, concurrency = RoundingEngine.traits, 1

    def __init__(self, model: ir.Model, work: float) -> None:
        self._evaluator, self._meter = Evaluator(model), Meter(work)
        self._outputs = {name_of(value): value for value in model.graph.outputs}

    def run(self, inputs: Mapping[str, Array], outputs: Sequence[str]) -> Sequence[Array]:
        try:
            results = self._evaluator.run(inputs, [self._outputs[n] for n in outputs], self._meter)
        except EvaluationError as error:
            raise BadInput(str(error)) from None
        return [np.asarray(results[name]) for name in outputs]

    def close(self) -> None:
        """It holds nothing but the model."""


@dataclass(frozen=True)
class Measured:
    accuracy: Accuracy | None
    rows_left_out: int
    obstacle: str | None  # What kept the first of those out.


def against_float(
    narrow: Side, wide: Side, kinds: Mapping[str, Kind], pieces: Iterable[Piece]
) -> Measured:
    """`wide` takes FP32 where `narrow` takes FP16 or BF16."""
    tally, names, left_out, obstacle = Tally(kinds), list(kinds), 0, None
    for piece in pieces:
        inputs = narrow.signature.default_inputs() | piece.inputs
        try:
            actual = narrow.run(inputs, names)
            expected = wide.run({name: widen(array) for name, array in inputs.items()}, names)
        except BadInput as error:
            left_out, obstacle = left_out + piece.rows, obstacle or str(error)
        else:
            tally.add(piece, expected, actual)
    return Measured(
        tally.record("float", "sample", narrow.engine.traits.backend), left_out, obstacle
    )
