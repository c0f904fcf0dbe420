"""What makes a model useless even on a backend that computes it rightly."""

import contextlib
import functools
import itertools
import math
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.backends.base import Engine
from engines.comparison.differences import MASKED
from engines.datatypes import Array
from engines.errors import BadInput, OutOfMemory
from engines.graph.topology import name_of, reads, upstream
from engines.inputs.cases import Case, Cases
from engines.operators.traits import CASTS, MOVES, op_of
from engines.reference.evaluator import EvaluationError, Evaluator
from engines.reference.floats import FP64, is_float
from engines.reference.kernels.quantized import Unrounded, rounds, unrounded
from engines.reference.kernels.registry import to_array
from engines.text import quote

# Floats are drawn from each of these in turn: for Log, Acosh, pixels, and any sign.
_SPANS = ((0.0, 1.0), (1.0, 2.0), (0.0, 255.0), (-3.0, 3.0), (-1.0, 0.0))
_DRAWS = 30
_LOST = 0.5  # A signal is lost in an error of this share of its standard deviation.
_ALIKE = 1e-5  # Rows that differ by this share of their size differ by rounding alone.
_NO_LAYERS = MOVES | CASTS | {"Constant"}
_Pair = tuple[dict[str, Any], dict[str, Any]]
_NAN_ADVICE = (
    "for every input that was tried. Look for a NaN among the weights, or upload a sample if the "
    "inputs need particular values."
)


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
        for inputs in _redrawn(self._inputs) if suspects else ():
            try:
                results = engine.run(inputs, list(suspects))
            except (BadInput, OutOfMemory):
                continue
            for (name, nan), result in zip(list(suspects.items()), results, strict=True):
                suspects[name] = _still(nan, np.isnan(result))
            if not (suspects := {name: nan for name, nan in suspects.items() if nan.any()}):
                break
        for name, nan in suspects.items():
            part = "" if nan.all() else f" in {int(nan.sum()):,} of its {nan.size:,} elements"
            return f"Output {quote(name)} is NaN{part} {_NAN_ADVICE}"
        return None


class HiddenNanWatch:
    """Finds such a NaN where a label, a threshold or a Relu keeps it from the outputs.

    Some models make NaN in a few places and then drop it. So it must fill the tensor, unasked,
    or else come after a weight that has one.
    """

    def __init__(self, cases: Cases) -> None:
        self._cases, self._follows_nan_weight = cases, functools.cache(_follows_nan_weight)
        self._suspects: dict[ir.Node, Array] | None = None
        self._inputs: dict[str, Array] = {}

    def see(self, case: Case) -> None:
        before = case.hidden_nan if self._suspects is None else self._suspects
        now = {node: nan for node, nan in case.hidden_nan.items() if node in before}
        now = {
            node: nan
            for node, nan in now.items()
            if (nan.all() and node.op_type != "IsNaN") or self._follows_nan_weight(node)
        }
        if self._suspects is None or _size(case.inputs) < _size(self._inputs):
            self._suspects, self._inputs = now, case.inputs
        elif _size(case.inputs) == _size(self._inputs):
            self._suspects = {n: nan for n in now if (nan := _still(before[n], now[n])).any()}
        else:
            self._suspects = {node: before[node] for node in now}

    def verdict(self) -> str | None:
        for inputs in _redrawn(self._inputs) if self._suspects else ():
            with contextlib.suppress(EvaluationError):
                self.see(self._cases.run("", inputs, math.inf))
            if not self._suspects:
                break
        for node in self._suspects or ():
            return f"{node.op_type} {quote(node.name)} is given NaN {_NAN_ADVICE}"
        return None


def _follows_nan_weight(node: ir.Node) -> bool:
    """A lone NaN is no weight, but a mark for what is missing."""
    values = {*reads(node), *(v for each in upstream(reads(node)) for v in reads(each))}
    tensors = filter(None, map(ir.convenience.get_const_tensor, values))
    arrays = (to_array(each) for each in tensors if each.size > 1)
    return any(is_float(x) and np.isnan(x).any() for x in arrays)


def _still(before: Array, now: Array) -> Array:
    return np.asarray(before & (now if now.shape == before.shape else now.any()))


def _redrawn(inputs: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    rng = np.random.default_rng(0)
    floats = {name: x for name, x in inputs.items() if is_float(x)}
    # A made-up size or count of 0 or 1 can be all that is wrong, as in x / (n - 1).
    larger = {n: np.where(x < 2, 2, x) for n, x in inputs.items() if x.dtype.kind in "iu"}
    for number, span in zip(range(_DRAWS if floats else 0), itertools.cycle(_SPANS)):
        drawn = {n: rng.uniform(*span, x.shape).astype(x.dtype) for n, x in floats.items()}
        yield {**inputs, **drawn, **(larger if number % 2 else {})}


def _size(inputs: Mapping[str, Array]) -> int:
    return sum(x.size for x in inputs.values())


def ruined_signal(
    evaluator: Evaluator, wanted: Sequence[ir.Value], cases: Sequence[Case]
) -> str | None:
    """Why the model's quantization destroys the signal of most of these cases, if it does."""
    if not any(map(rounds, evaluator.model.graph.all_nodes())):
        return None
    # Some quantizers lose their input by design, so the outputs decide. Each case runs with no
    # rounding, and then with that of those quantizers alone.
    pairs: list[_Pair] = []
    bypass = _Bypass(evaluator, wanted, trusts_relu=not _is_stuck(cases))
    for seen, case in enumerate(cases, 1):
        pairs += filter(None, [bypass.runs(case)])
        if 2 * (seen - len(pairs)) > len(cases):
            return None
    for name in map(name_of, wanted if pairs else ()):
        signals, kept = ([pair[side][name] for pair in pairs] for side in (0, 1))
        is_lost = 2 * sum(map(_is_lost, signals, kept)) >= len(cases)
        if is_lost or _is_variation_lost(name, pairs + bypass.silence(cases)):
            node, loss = next(iter(bypass.lossy.items()))
            return (
                f"Its quantization destroys the signal of {bypass.first}: {node.op_type} "
                f"{quote(node.name)} {loss}, and little of {quote(name)} is left. Calibrate it "
                f"on inputs like the sample."
            )
    return None


class _Bypass:
    """Runs in which quantizers do not round. `lossy` collects those that lose their input.

    Exporters leave a Relu to a quantizer whose lowest step is zero. Without `trusts_relu`, one that
    lets nothing through is not taken for that.
    """

    def __init__(
        self, evaluator: Evaluator, wanted: Sequence[ir.Value], *, trusts_relu: bool
    ) -> None:
        self._evaluator, self._wanted, self._trusts_relu = evaluator, wanted, trusts_relu
        self.lossy: dict[ir.Node, str] = {}
        self.first = ""
        self._silence: list[_Pair] | None = None

    def runs(self, case: Case) -> _Pair | None:
        """The outputs without and with the loss. None if there is none."""
        lossy: dict[ir.Node, str] = {}
        with contextlib.suppress(EvaluationError):
            intact = self._run(case.inputs, (), lossy)
            if lossy:
                self.lossy, self.first = self.lossy | lossy, self.first or case.name
                return intact, self._run(case.inputs, lossy, {})
        return None

    def silence(self, cases: Sequence[Case]) -> list[_Pair]:
        """A lone row has no other to differ from, so it gets one of zeros."""
        if self._silence is None:
            self._silence, inputs = [], cases[0].inputs
            if len(cases) == 1 and any(x.shape[:1] == (1,) for x in inputs.values()):
                zeros = {n: np.zeros_like(x) if is_float(x) else x for n, x in inputs.items()}
                with contextlib.suppress(EvaluationError):
                    self._silence = [(self._run(zeros, (), {}), self._run(zeros, self.lossy, {}))]
        return self._silence

    def _run(
        self, inputs: Mapping[str, Array], kept: Container[ir.Node], lossy: dict[ir.Node, str]
    ) -> dict[str, Any]:
        def bypass(node: ir.Node, given: Sequence[Any], results: Sequence[Any]) -> Any:
            if not rounds(node) or node in kept:
                return None
            found = unrounded(node, given)
            steps = found.steps
            if _may_be_relu(node) and (self._trusts_relu or not _is_cut_off(steps)):
                steps = np.where(found.bounds[0] == 0, np.maximum(steps, 0), steps)
            if loss := _loss(steps, found):
                lossy.setdefault(node, loss)
            else:
                steps = np.clip(steps, *found.bounds)
            return [np.asarray(steps + found.zero.astype(steps.dtype)), *results[1:]]

        return self._evaluator.run(inputs, self._wanted, bypass)


def _may_be_relu(node: ir.Node) -> bool:
    """Not on an input or a weight."""
    before = upstream(reads(node)[:1], depth=8)
    return node.op_type != "QuantizeLinear" or any(op_of(n) not in _NO_LAYERS for n in before)


def _is_cut_off(steps: Array) -> bool:
    """Whether most rows have nothing above zero."""
    return bool(steps.size) and bool((_rows(steps).max(1) <= 0).mean() > 0.5)


def _is_stuck(cases: Sequence[Case]) -> bool:
    """Whether most rows get one answer in some output, or a lone row one number throughout."""
    for name in cases[0].expected if cases else ():
        arrays = [
            x for case in cases if isinstance(x := case.expected[name], np.ndarray) and x.size
        ]
        rows = [row for x in arrays for row in _rows(x)]
        answers = [row.tobytes() for row in rows] if len(rows) != 1 else rows[0].tolist()
        if len(answers) > 1 and 2 * max(Counter(answers).values()) > len(answers):
            return True
    return False


def _rows(x: Array) -> Array:
    return x.reshape(len(x) if x.ndim else 1, -1)


def _is_variation_lost(name: str, pairs: Sequence[_Pair]) -> bool:
    """A bias survives any quantizer before it. The signal is what differs from row to row."""
    arrays = [side[name] for pair in pairs for side in pair]
    if not all(is_float(x) and x.size and x.shape[1:] == arrays[0].shape[1:] for x in arrays):
        return False
    signal, kept = (np.concatenate([*map(_rows, arrays[side::2])], dtype=FP64) for side in (0, 1))
    if signal.shape != kept.shape:
        return False
    with np.errstate(all="ignore"):
        spread, error = (np.sqrt(x.var(0).mean()) for x in (signal, signal - kept))
        return bool(error > _LOST * spread > _ALIKE * np.abs(signal).mean())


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
