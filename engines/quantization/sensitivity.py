"""Measures how much of a model's error comes from each quantized tensor."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import chain

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.errors import BadInput
from engines.graph.topology import name_of, upstream
from engines.operators.traits import op_of, ops
from engines.quantization.calibration import Calibration
from engines.quantization.running import Bench, Run
from engines.quantization.writing import switches, switches_off, with_switches
from engines.rules import Facts

# After these, a small error is no error or a large one.
_CHOICES = ops("ArgMax ArgMin NonMaxSuppression NonZero TopK")
_SQUASHES = ops("Sigmoid Softmax")
_FEWEST_TO_CENTER = 8


class Noise:
    """The squared error of the model's results as a share of their variance. Errors add up."""

    def __init__(
        self, run: Run, calibration: Calibration, rows: Sequence[Mapping[str, Array]]
    ) -> None:
        self._run, self._calibration, self._rows = run, calibration, rows
        self._off = switches_off(calibration)
        self._expected = [run({**row, **self._off}) for row in rows]

    def of(self, tensors: Collection[str]) -> float:
        """With only these quantized, and the weights that they meet."""
        feed = self._off | switches(self._calibration, set(tensors))
        sums = {name: np.zeros(2) for name in self._expected[0]}
        for row, expected in zip(self._rows, self._expected, strict=True):
            try:
                actual = self._run({**row, **feed})
            except BadInput:
                return 1
            for name, total in sums.items():
                total += _energies(expected[name], actual[name])
        return float(
            np.mean([error / size if error < size else error > 0 for error, size in sums.values()])
        )


@contextmanager
def listening(
    model: ir.Model, facts: Facts, calibration: Calibration, bench: Bench, rows: int
) -> Iterator[Noise]:
    """On so many of the rows that calibration did not see."""
    # A row that is not copied would keep the rest of its file in memory.
    inputs = [deepcopy(piece.inputs) for _, piece in bench.rows.read(bench.rows.unseen[:rows])]
    with bench.open(with_switches(model, calibration), _ends(model, facts, calibration)) as run:
        yield Noise(run, calibration, inputs)


def _ends(model: ir.Model, facts: Facts, calibration: Calibration) -> list[str]:
    """Each output, or the results of the last layers before one that hides small errors."""
    ends, adders = [], {layer.adder[0] for layer in calibration.plain.values()}
    for output in model.graph.outputs:
        before, maker = upstream([output]), output.producer()
        if not (layers := [node for node in model.graph if node in before and node.name in adders]):
            continue
        is_smooth = facts[output].dtype == ir.DataType.FLOAT and _CHOICES.isdisjoint(
            map(op_of, before)
        )
        if is_smooth and maker and op_of(maker) not in _SQUASHES:
            ends.append(output)
        else:
            inner = upstream(filter(None, chain.from_iterable(node.inputs for node in layers)))
            ends += [node.outputs[0] for node in layers if node not in inner]
    return list(map(name_of, ends))


def _energies(expected: Array, actual: Array) -> tuple[float, float]:
    if expected.shape != actual.shape:
        return (float(np.nansum(np.square(expected, dtype=np.float64))),) * 2
    finite = np.isfinite(expected)
    values = expected[finite].astype(np.float64)
    errors = np.nan_to_num(actual[finite] - values, nan=np.inf)
    # What all classes have in common decides nothing.
    values -= values.mean() if values.size >= _FEWEST_TO_CENTER else 0
    with np.errstate(over="ignore"):
        return float(errors @ errors), float(values @ values)
