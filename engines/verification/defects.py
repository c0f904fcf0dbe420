"""What makes a model useless even on a backend that computes it rightly."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.backends.base import Engine
from engines.comparison.differences import MASKED
from engines.datatypes import Array
from engines.errors import BadInput, OutOfMemory
from engines.graph.topology import name_of
from engines.inputs.cases import Case
from engines.reference.evaluator import EvaluationError, Evaluator
from engines.reference.floats import FP64, is_float
from engines.reference.kernels.quantized import Unrounded, rounds, unrounded
from engines.text import quote

# Floats are drawn from each of these in turn: for Log, Acosh, pixels, and any sign.
_SPANS = ((0.0, 1.0), (1.0, 2.0), (0.0, 255.0), (-3.0, 3.0), (-1.0, 0.0))
_DRAWS = 30
_LOST = 0.5  # A signal is lost in an error of this share of its standard deviation.


class NanWatch:
    """Finds an output of which some element is NaN whatever the inputs."""

    def __init__(self) -> None:
        self._suspects: dict[str, Array] = {}
        self._cleared: set[str] = set()
        self._inputs: Mapping[str, Array] = {}

    def see(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        places = {
            name: np.isnan(x)
            for name, x in outputs.items()
            if name not in self._cleared and is_float(x) and x.size
        }
        self._cleared.update(name for name, nan in places.items() if not nan.any())
        if places and (not self._suspects or _size(inputs) < _size(self._inputs)):
            self._suspects, self._inputs = places, inputs

    def verdict(self, engine: Engine) -> str | None:
        """Chance can put a NaN into each case, so the smallest runs again with other numbers."""
        suspects = {name: nan for name, nan in self._suspects.items() if name not in self._cleared}
        for inputs in self._redrawn() if suspects else ():
            try:
                results = engine.run(inputs, list(suspects))
            except (BadInput, OutOfMemory):
                continue
            for (name, nan), result in zip(list(suspects.items()), results, strict=True):
                now = np.isnan(result)
                suspects[name] = nan & (now if now.shape == nan.shape else now.any())
            if not (suspects := {name: nan for name, nan in suspects.items() if nan.any()}):
                break
        for name, nan in suspects.items():
            part = "" if nan.all() else f" in {int(nan.sum()):,} of its {nan.size:,} elements"
            return (
                f"Output {quote(name)} is NaN{part} for every input that was tried. Look for a "
                f"NaN among the weights, or upload a sample if the inputs need particular values."
            )
        return None

    def _redrawn(self) -> Iterator[dict[str, Array]]:
        rng = np.random.default_rng(0)
        floats = {name: x for name, x in self._inputs.items() if is_float(x)}
        for span in itertools.islice(itertools.cycle(_SPANS), _DRAWS if floats else 0):
            drawn = {n: rng.uniform(*span, x.shape).astype(x.dtype) for n, x in floats.items()}
            yield {**self._inputs, **drawn}


def _size(inputs: Mapping[str, Array]) -> int:
    return sum(x.size for x in inputs.values())


def ruined_signal(
    evaluator: Evaluator, wanted: Sequence[ir.Value], cases: Sequence[Case]
) -> str | None:
    """Why the model's quantization destroys the signal of most of these cases, if it does."""
    if not any(map(rounds, evaluator.model.graph.all_nodes())):
        return None
    reasons: list[str] = []
    for seen, case in enumerate(cases, 1):
        reasons += filter(None, [_ruin(evaluator, wanted, case)])
        if 2 * len(reasons) >= len(cases):
            return reasons[0]
        if 2 * (seen - len(reasons)) > len(cases):
            break
    return None


def _ruin(evaluator: Evaluator, wanted: Sequence[ir.Value], case: Case) -> str | None:
    """Run without the quantizers that lose their input. Some do by design, so outputs decide."""
    lossy: dict[ir.Node, str] = {}

    def bypass(node: ir.Node, inputs: Sequence[Any], results: Sequence[Any]) -> Any:
        if not rounds(node):
            return None
        found = unrounded(node, inputs)
        # Exporters leave a Relu to a quantizer whose lowest step is zero.
        steps = np.where(found.bounds[0] == 0, np.maximum(found.steps, 0), found.steps)
        if loss := _loss(steps, found):
            lossy.setdefault(node, loss)
            return [np.asarray(steps + found.zero.astype(steps.dtype)), *results[1:]]
        return None

    try:
        intact = evaluator.run(case.inputs, wanted, bypass)
    except EvaluationError:
        return None
    for name in map(name_of, wanted if lossy else ()):
        if _is_lost(intact[name], case.expected[name]):
            node, loss = next(iter(lossy.items()))
            return (
                f"Its quantization destroys the signal of {case.name}: {node.op_type} "
                f"{quote(node.name)} {loss}, and little of {quote(name)} is left. Calibrate it "
                f"on inputs like the sample."
            )
    return None


def _loss(steps: Array, found: Unrounded) -> str | None:
    low, high = found.bounds
    beyond = np.count_nonzero((steps < 2 * low) | (steps > 2 * high))
    if 2 * beyond > np.count_nonzero(steps):
        return "saturates for most of its values"
    held = np.clip(steps, low, high)
    if held.size and _is_lost(held, found.rounded().astype(held.dtype) - found.zero.astype(FP64)):
        return "has steps too coarse for its values"
    return None


def _is_lost(signal: Array, kept: Array) -> bool:
    if signal.shape != kept.shape:
        return 2 * kept.size < signal.size
    if not is_float(signal):
        return bool(2 * np.count_nonzero(signal != kept) > signal.size)
    usable = np.isfinite(signal) & (signal > MASKED)
    if not usable.any():
        return False
    if not usable.all():
        signal, kept = signal[usable], kept[usable]
    error = np.sqrt(np.square(signal - kept).mean())
    # A few numbers can be close together by chance, and are then measured by their size.
    spread = max(signal.std(), np.abs(signal).mean() / signal.size**0.5)
    return bool(error > _LOST * spread and signal.std() + (signal.size == 1) > 0)
