"""Nodes for which more than one result is right: near ties, and what ONNX leaves undefined."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.operators.traits import CASTS, ML, op_of, ops
from engines.reference.floats import FP64, is_float
from engines.reference.kernels.classical import class_labels
from engines.reference.kernels.quantized import Unrounded, rounds, unrounded

_Apply = Callable[[Sequence[Any]], Sequence[Any]]
# How far the input at a position may be off, element by element; zero for an exact one.
_Margin = Callable[[int], Any]
# Draws 1 or -1 for each element of a shape.
Signs = Callable[[tuple[int, ...]], Array]

_STEPS = {"Ceil", "Floor", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Round", "Sign"}
_SLOPES_WITH_STEPS = {"Mod", "Shrink", "ThresholdedRelu"}
_RANKINGS = {"ArgMax", "ArgMin", "Hardmax", "TopK"}
_SELECTORS = ops("NonMaxSuppression NonZero Unique") | ops(
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor", ML
)
# No result of these falls when an input rises.
_MONOTONE = {
    "Clip", "GlobalMaxPool", "HardSigmoid", "Max", "MaxPool", "Min", "QuantizeLinear", "ReduceMax",
    "ReduceMin", "Relu", "Sign",
}  # fmt: skip
_NEAR_A_STEP = "an input is within rounding error of a step"
_TIED = "its inputs are tied, or within rounding error of it"
_NAN = "ONNX does not say what it makes of a NaN"
# Fused kernels round a bias and the ratio of their scales, which moves a result this many steps.
_FUSED = 1 / 64
_SUMMED = 1e-5  # How far the order of a sum moves a classifier's score, as a share of the largest.
# A margin is the most that a right backend is off by. This share of it is more than the usual.
_USUAL = 0.25


@dataclass(frozen=True)
class Doubt:
    """Why a backend may differ at a node, and which values of output `index` are right too.

    With no `admits`, the result must follow from the backend's own inputs. `other` gives results
    that another right backend might have.
    """

    reason: str
    admits: Callable[[Array], bool] | None
    other: Callable[[Signs], Sequence[Any]]
    index: int = 0
    elementwise: bool = False


def selects(node: ir.Node) -> bool:
    nearest = node.op_type == "GridSample" and node.attributes.get_string("mode") == "nearest"
    return nearest or op_of(node) in _SELECTORS


def may_jump(node: ir.Node, to_float: bool) -> bool:
    """Whether a last bit of a floating-point input can change the result by far more."""
    op = op_of(node)
    jumps = op in _STEPS or op in _SLOPES_WITH_STEPS or op in _RANKINGS or op == "Equal"
    return jumps or selects(node) or (op in CASTS and not to_float)


def hides_nan(node: ir.Node, to_float: bool) -> bool:
    """Whether a NaN in an input may leave no trace in the result."""
    op = op_of(node)
    return op in _MONOTONE or op == "IsNaN" or rounds(node) or may_jump(node, to_float)


def doubt_about(
    node: ir.Node, inputs: Sequence[Any], results: Sequence[Any], margin: _Margin, apply: _Apply
) -> Doubt | None:
    """None where these inputs leave a single right answer, up to rounding."""
    op = op_of(node)
    if not inputs or not isinstance(inputs[0], np.ndarray) or not inputs[0].size:
        return None

    def pushed(signs: Signs) -> Sequence[Any]:
        return apply([_push(x, signs, margin(i)) for i, x in enumerate(inputs)])

    if op in _MONOTONE and len(results) == 1 and any(map(_has_nan, inputs)):
        return _with_nan(inputs, results[0], margin, apply)
    if rounds(node):
        return _quantizer(node, inputs, results, margin)
    if op in _RANKINGS:
        return _ranking(node, inputs[0], results, margin(0), pushed)
    if op == "MaxPool" and len(results) > 1:
        return Doubt(_TIED, _pool_indices(inputs[0], results, margin(0)), pushed, index=1)
    if op in ("Scatter", "ScatterElements", "ScatterND"):
        return _scatter(node, inputs, results[0], margin)
    if op in ("Resize", "Upsample") and not is_float(inputs[0]):
        return _interpolated(node, results[0])
    if not is_float(inputs[0]):
        return tied_labels(node, results)
    if selects(node):
        tied = op == "NonMaxSuppression" and _has_repeats(inputs[1], axis=-1)
        inexact = tied or any(np.any(margin(i)) for i in range(len(inputs)))
        return Doubt(_TIED, None, pushed) if inexact else tied_labels(node, results)
    if op == "Equal":
        return _equality(inputs, results[0], margin(0) + margin(1))
    if may_jump(node, is_float(results[0]) or results[0].dtype == object):
        return _step(op, inputs, results[0], [*map(margin, range(len(inputs)))], apply)
    return tied_labels(node, results)


def tied_labels(node: ir.Node, results: Sequence[Any]) -> Doubt | None:
    """A classifier may give any label whose score is the highest, as in a forest's split vote."""
    if node.op_type not in ("LinearClassifier", "TreeEnsembleClassifier") or len(results) < 2:
        return None
    labels, scores = class_labels(node), results[1]
    if labels is None or scores.shape[1:] != labels.shape:
        return None
    best = scores >= scores.max(1, keepdims=True) - _SUMMED * np.abs(scores).max()
    if not (best.sum(1) > 1).any():
        return None

    def admits(theirs: Array) -> bool:
        same = theirs.shape == results[0].shape
        return same and bool((best & (theirs[:, None] == labels)).any(1).all())

    def other(signs: Signs) -> Sequence[Any]:
        return [labels[np.where(best, signs(best.shape), -2).argmax(1)], scores]

    return Doubt(_TIED, admits, other)


def _interpolated(node: ir.Node, result: Array) -> Doubt | None:
    if node.attributes.get_string("mode", "nearest") == "nearest":
        return None
    wide, ends = result.astype(FP64), np.iinfo(result.dtype)
    low, high = np.maximum(wide - 1, ends.min), np.minimum(wide + 1, ends.max)
    return _between("ONNX does not say how it rounds integers", result, low, high)


def _push(x: Any, signs: Signs, margin: Any) -> Any:
    """Off by what is usual, or by a last bit, which breaks a tie. Zeros come from a Relu."""
    if not is_float(x):
        return x
    size = np.maximum(_USUAL * margin, np.nan_to_num(np.abs(np.spacing(x))))
    return np.asarray(x + signs(x.shape) * size * (x != 0)).astype(x.dtype)


def _has_nan(x: Any) -> bool:
    return is_float(x) and bool(np.isnan(x).any())


def _has_repeats(array: Array, axis: int) -> bool:
    return bool((np.diff(np.sort(array, axis), axis=axis) == 0).any())


def _between(
    reason: str, ours: Array, low: Array, high: Array, *, width: Any = 0, nan: Any = False
) -> Doubt:
    """Each element may be from `low` to `high`, give or take `width`, and NaN where `nan` says."""

    def admits(theirs: Array) -> bool:
        if theirs.shape != ours.shape:
            return False
        wide = theirs.astype(FP64)
        within = (low - width <= wide) & (wide <= high + width)
        return bool((within | (theirs == ours) | (np.isnan(wide) & (np.isnan(low) | nan))).all())

    def other(signs: Signs) -> Sequence[Any]:
        end = np.where(signs(ours.shape) > 0, high, low).astype(ours.dtype)
        return [np.where(high - low > width, end, ours)]

    return Doubt(reason, admits, other)


def _with_nan(inputs: Sequence[Any], result: Array, margin: _Margin, apply: _Apply) -> Doubt:
    """A NaN may count as any number. Elements that none reaches are held to the tolerance."""

    def outcome(sign: int) -> Array:
        moved = [
            np.where(np.isnan(x), sign * np.inf, x + sign * margin(i)).astype(x.dtype)
            if is_float(x)
            else x
            for i, x in enumerate(inputs)
        ]
        return np.asarray(apply(moved)[0], FP64)

    width = 1e-6 if is_float(result) else 0  # HardSigmoid rounds.
    nan = np.isnan(result.astype(FP64))
    return _between(_NAN, result, outcome(-1), outcome(1), width=width, nan=nan)


def _scatter(node: ir.Node, inputs: Sequence[Any], result: Array, margin: _Margin) -> Doubt | None:
    """Any of the updates to one place may win."""
    data, indices, updates = inputs
    if node.attributes.get_string("reduction", "none") != "none" or data.dtype == object:
        return None
    if node.op_type == "ScatterND":
        places = list(np.moveaxis(indices, -1, 0))
    else:
        places = list(np.indices(indices.shape, sparse=True))
        places[node.attributes.get_int("axis", 0)] = indices
    low, high = result.astype(FP64), result.astype(FP64)
    np.minimum.at(low, tuple(places), updates.astype(FP64))
    np.maximum.at(high, tuple(places), updates.astype(FP64))
    if not (high > low).any():
        return None
    reason = "ONNX does not say which of two updates to one place wins"
    return _between(reason, result, low, high, width=max(np.max(margin(i)) for i in (0, 2)))


def _quantizer(
    node: ir.Node, inputs: Sequence[Any], results: Sequence[Any], margin: _Margin
) -> Doubt:
    """Only an element that lies close to halfway between two steps may take the other."""

    def locate() -> tuple[Unrounded, Any]:
        found, off = unrounded(node, inputs), margin(0)
        if np.any(off):  # The steps are the input in other units.
            off = off * (np.abs(found.steps) / np.maximum(np.abs(inputs[0]), 1e-30))
        return replace(found, zero=results[2]) if len(results) > 2 else found, off

    def admits(theirs: Array) -> bool:
        if theirs.shape != results[0].shape:
            return False
        if not (differ := theirs != results[0]).any():
            return True
        found, off = locate()
        steps, zero, room = (
            np.broadcast_to(x, differ.shape)[differ] for x in (found.steps, found.zero, off)
        )
        near, got = replace(found, steps=steps, zero=zero), theirs[differ]
        low, high = near.rounded(-room - _FUSED), near.rounded(room + _FUSED)
        return bool(((low <= got) & (got <= high)).all())

    def other(signs: Signs) -> Sequence[Any]:
        found, off = locate()
        return [found.rounded(signs(results[0].shape) * (_USUAL * off + _FUSED)), *results[1:]]

    return Doubt(_NEAR_A_STEP, admits, other)


def _step(
    op: str, inputs: Sequence[Any], result: Array, margins: Sequence[Any], apply: _Apply
) -> Doubt | None:
    """Push the operands apart and together, and admit whatever lies between the outcomes."""
    outcomes, reason = [result.astype(FP64)], _NEAR_A_STEP
    for sign in (1, -1):
        moved = [
            np.asarray(x + margin * (-sign if i else sign)).astype(x.dtype) if is_float(x) else x
            for i, (x, margin) in enumerate(zip(inputs, margins, strict=True))
        ]
        outcomes.append(apply(moved)[0].astype(FP64))
    if op in CASTS and result.dtype == bool:  # Its step has no width, so a push would cross it.
        outcomes.append(np.abs(inputs[0]) > margins[0])
    elif op in CASTS and result.dtype.kind in "iu":
        whole, limits = np.trunc(inputs[0].astype(FP64)), np.iinfo(result.dtype)
        if not (fits := (whole >= limits.min) & (whole < limits.max + 1)).all():
            reason = "ONNX does not define a cast of a number that is out of range"
            outcomes += [np.where(fits, outcomes[0], float(x)) for x in (limits.min, limits.max)]
    low, high = np.minimum.reduce(outcomes), np.maximum.reduce(outcomes)
    width = 4 * sum(margins) if op in _SLOPES_WITH_STEPS else 0
    if not np.any(high - low > width):
        return None
    return replace(_between(reason, result, low, high, width=width), elementwise=True)


def _equality(inputs: Sequence[Any], result: Array, margin: Any) -> Doubt | None:
    close = np.abs(inputs[0].astype(FP64) - inputs[1]) < margin
    if not close.any():
        return None
    low, high = np.asarray(result & ~close, FP64), np.asarray(result | close, FP64)
    return replace(_between(_TIED, result, low, high), elementwise=True)


def _ranking(
    node: ir.Node,
    x: Array,
    results: Sequence[Any],
    margin: Any,
    other: Callable[[Signs], Sequence[Any]],
) -> Doubt | None:
    """Admit any indices that pick values as good as the reference's, and any among NaN."""
    op = op_of(node)
    axis = node.attributes.get_int("axis", 0 if op.startswith("Arg") else -1)
    ascending = op == "ArgMin" or not node.attributes.get_int("largest", 1)
    keys = x.astype(FP64) * (1 if ascending else -1)
    unordered = np.isnan(keys).any(axis, keepdims=True)
    count = results[0].shape[axis] if op == "TopK" else 1
    in_order = bool(node.attributes.get_int("sorted", 1))
    order = np.argsort(keys, axis).take(range(min(count + 1, x.shape[axis])), axis)
    best = np.take_along_axis(keys, order, axis)
    room = 2 * np.take_along_axis(np.broadcast_to(margin, x.shape), order, axis)
    apart = np.diff(best, axis=axis) > np.delete(room, 0, axis)
    if in_order and apart.all() and not unordered.any():
        return None
    best, room = best.take(range(count), axis), room.take(range(count), axis)
    index = 1 if op == "TopK" else 0

    def admits(theirs: Array) -> bool:
        if theirs.shape != results[index].shape:
            return False
        if op == "Hardmax" and not (
            np.isin(theirs, (0, 1)).all() and (theirs.sum(axis) == 1).all()
        ):
            return False
        picks = (theirs.argmax(axis) if op == "Hardmax" else theirs).reshape(best.shape)
        if ((picks < 0) | (picks >= x.shape[axis])).any() or _has_repeats(picks, axis):
            return False
        picked = np.take_along_axis(keys, picks, axis)
        picked = picked if in_order else np.sort(picked, axis)
        return bool(((picked == best) | (np.abs(picked - best) <= room) | unordered).all())

    reason = _TIED if in_order else "it may give its results in any order"
    return Doubt(_NAN if unordered.any() else reason, admits, other, index)


def _pool_indices(x: Array, results: Sequence[Any], margin: Any) -> Callable[[Array], bool]:
    def admits(theirs: Array) -> bool:
        if theirs.shape != results[1].shape or ((theirs < 0) | (theirs >= x.size)).any():
            return False
        # An equal element in another image or channel is not in the window.
        plane = x[0, 0].size
        gaps = np.abs(x.take(theirs).astype(FP64) - results[0])
        return bool(((gaps <= 2 * np.max(margin)) & (theirs // plane == results[1] // plane)).all())

    return admits
