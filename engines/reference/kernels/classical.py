"""Amends `onnx.reference` for the operators of classical machine learning."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.reference.floats import FP32, FP64
from engines.reference.kernels.registry import Kernel

# Gives the node's kernel from `onnx.reference`, as if it lacked the attributes that are named.
_Without = Callable[..., Kernel | None]


def class_labels(node: ir.Node) -> Array | None:
    for name, attribute in node.attributes.items():
        if name.startswith("classlabels_"):
            return np.array(attribute.value, object if name.endswith("strings") else np.int64)
    return None


def amend(node: ir.Node, without: _Without) -> Kernel | None:
    get, labels = node.attributes, class_labels(node)
    if node.op_type == "Normalizer" and get.get_string("norm", "MAX") == "MAX":
        return _by_maximum
    # TreeEnsemble, which has no labels, gives this attribute as a number.
    plain = labels is not None and get.get_string("post_transform", "NONE") == "NONE"
    if node.op_type == "TreeEnsembleClassifier" and plain and labels is not None:
        one_score = len(labels) == 2 and len(set(get.get_ints("class_ids", ()))) == 1
        if one_score and min(get.get_floats("class_weights", ()), default=0) < 0:
            return _as_margins(without(), labels)
    if node.op_type == "SVMClassifier" and plain and len(get.get_floats("prob_a", ())) > 1:
        slopes, offsets = (np.array(get.get_floats(name)) for name in ("prob_a", "prob_b"))
        return _with_probabilities(without("prob_a", "prob_b"), slopes, offsets)
    return without()


def _by_maximum(x: Array) -> Array:
    largest = x.max(-1, keepdims=True)
    return np.asarray(x / np.where(largest == 0, 1, largest), FP32)


def _as_margins(trees: Any, labels: Array) -> Kernel:
    """With negative weights, the one score of two classes is a margin, and no probability."""

    def run(x: Array) -> tuple[Array, Array]:
        margin = trees(x)[1][:, 1]
        return labels[(margin > 0).astype(np.intp)], np.stack([-margin, margin], 1)

    return run


def _with_probabilities(machine: Any, slopes: Array, offsets: Array) -> Kernel:
    def run(x: Array) -> tuple[Array, Array]:
        labels, margins = machine(x)
        wins = (1 / (1 + np.exp(margins * slopes + offsets))).clip(1e-7, 1 - 1e-7)
        return labels, np.array([_couple(row) for row in wins], FP32)

    return run


def _couple(wins: Array) -> Array:
    """Each class's probability from those of its duels, iterated as far as LIBSVM does."""
    count = round((1 + (1 + 8 * len(wins)) ** 0.5) / 2)
    duels, pairs = np.zeros((count, count), FP64), np.triu_indices(count, 1)
    duels[pairs], duels.T[pairs] = wins, 1 - wins
    form = np.diag(np.square(duels).sum(0)) - duels * duels.T
    shares = np.full(count, 1 / count)
    for _ in range(100):
        if np.abs(form @ shares - shares @ form @ shares).max() < 0.005 / count:
            break
        for index, row in enumerate(form):
            shares[index] += (shares @ form @ shares - row @ shares) / row[index]
            shares /= shares.sum()
    return shares
