"""How far rounding alone moves a graph's results, measured by running the reference again."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import MOVES, name_of
from engines.reference.comparison import scale_of
from engines.reference.evaluator import EvaluationError, Evaluator
from engines.reference.floats import FP64, is_float, widen

_NOISY_RUNS = 3
_SAFETY = 4
# Backends approximate these to an absolute error, so their small results have few right digits.
_APPROXIMATED = {"Celu", "Cos", "Elu", "Erf", "Gelu", "Selu", "Sigmoid", "Sin", "Softplus", "Tanh"}
_WHOLE_ANYWAY = 2**23  # FP32 has no fractions from here on.
_MASK_SIZE = 1e38
_FEW_ELEMENTS = 64
_SHUFFLES = 4


def noisy_runs(
    evaluator: Evaluator,
    inputs: Mapping[str, Array],
    wanted: Sequence[ir.Value],
    noise: float,
) -> Iterator[dict[str, Any]]:
    """Runs in which every float is off by about `noise`."""
    rng = np.random.default_rng(0)

    def shake(x: Any, floor: float = 0) -> Any:
        if not is_float(x):
            return x
        x = widen(x)
        shaken = (x + noise * rng.standard_normal(x.shape) * (np.abs(x) + floor)).astype(x.dtype)
        # Every backend gets counts and sizes exactly, and a mask's number would overflow.
        counts = (x == np.rint(x)) & (np.abs(x) < _WHOLE_ANYWAY)
        return np.where(counts | (np.abs(x) > _MASK_SIZE), x, shaken)

    def observe(node: ir.Node, _inputs: Sequence[Any], results: Sequence[Any]) -> Sequence[Any]:
        if node.op_type in MOVES or node.op_type == "Constant":
            return results
        return [shake(x, 0.25 * (node.op_type in _APPROXIMATED)) for x in results]

    for _ in range(_NOISY_RUNS):
        with contextlib.suppress(EvaluationError), np.errstate(all="ignore"):
            shaken = {name: shake(array) for name, array in inputs.items()}
            results = evaluator.run(shaken, wanted, observe)
            yield results


def spread(expected: Array, actual: Array, others: Sequence[Array]) -> Array:
    """The slack that each element deserves, given what other right runs made of it."""
    widest = np.zeros(expected.shape)
    if expected.dtype == object or not expected.size:
        return widest
    with np.errstate(all="ignore"):
        wide = expected.astype(FP64)
        for other in (x.astype(FP64) for x in others if x.shape == expected.shape):
            same = (other == wide) | (np.isnan(other) & np.isnan(wide))
            gap = np.nan_to_num(np.abs(other - wide), nan=np.inf, posinf=np.inf)
            widest = np.maximum(widest, np.where(same, 0, gap))
        # A few runs can all land close by chance, but not for most elements.
        finite = widest[np.isfinite(widest)]
        usual = np.median(finite) if finite.size and is_float(expected) else 0
        room = _SAFETY * np.maximum(widest, usual)
        # An element with no right digit may sit next to a pole, and the backend may have hit it.
        at_pole = (room > np.abs(wide)) & (widest > 0) & ~np.isfinite(actual.astype(FP64))
        return np.where(at_pole, np.inf, room)


def typical_scales(
    evaluator: Evaluator,
    inputs: Mapping[str, Array],
    wanted: Sequence[ir.Value],
    expected: Mapping[str, Any],
) -> dict[str, float]:
    """The scale of each small result over shuffled inputs.

    A single logit can be near zero by chance, and its error then follows from its usual size.
    """
    small = [
        value
        for value in wanted
        if is_float(x := expected[name_of(value)]) and x.size < _FEW_ELEMENTS
    ]
    rng = np.random.default_rng(0)
    seen: dict[str, list[Array]] = {}
    for _ in range(_SHUFFLES if small else 0):
        shuffled = {n: rng.permutation(x.reshape(-1)).reshape(x.shape) for n, x in inputs.items()}
        with contextlib.suppress(EvaluationError):
            for name, result in evaluator.run(shuffled, small).items():
                seen.setdefault(name, []).append(result.reshape(-1))
    return {name: scale_of(np.concatenate(results)) for name, results in seen.items()}
