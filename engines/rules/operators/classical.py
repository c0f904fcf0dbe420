"""The operators of `ai.onnx.ml` whose shapes ONNX's own inference gives only in part."""

from collections.abc import Sequence

import onnx_ir as ir

from engines.operators.traits import ML
from engines.rules.dims import Dim, product
from engines.rules.operators.common import with_axes
from engines.rules.proxies import Proxy, Slot
from engines.rules.registry import rule
from engines.rules.solver import Solver


@rule("Binarizer", "Imputer", "Normalizer", "Scaler", domain=ML)
def prepare_features(s: Solver, x: Proxy, out: Proxy) -> None:
    s.equals(out.shape, x.shape)


@rule("LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor", domain=ML)
def regress(s: Solver, x: Proxy, out: Proxy, *, targets: int = 1, n_targets: int = 0) -> None:
    @with_axes(s, x)
    def _(axes: list[Slot]) -> None:
        if len(axes) == 2:
            s.equals(out.shape, [axes[0], n_targets or targets])


@rule("TreeEnsembleClassifier", domain=ML)
def classify_by_trees(s: Solver, x: Proxy, out_label: Proxy, out_scores: Proxy) -> None:
    _classify(s, x, out_label, out_scores, _classes(s))


@rule("LinearClassifier", domain=ML)
def classify_by_lines(
    s: Solver, x: Proxy, out_label: Proxy, out_scores: Proxy, *, intercepts: Sequence[float] = ()
) -> None:
    is_binary = len(intercepts) == 1 and _classes(s) == 2  # One line gives both their scores.
    _classify(s, x, out_label, out_scores, 2 if is_binary else len(intercepts) or _classes(s))


@rule("SVMClassifier", domain=ML)
def classify_by_vectors(
    s: Solver,
    x: Proxy,
    out_label: Proxy,
    out_scores: Proxy,
    *,
    vectors_per_class: Sequence[int] = (),
    prob_a: Sequence[float] = (),
) -> None:
    count = _classes(s)
    by_pair = any(vectors_per_class) and not prob_a and count > 2
    _classify(s, x, out_label, out_scores, count * (count - 1) // 2 if by_pair else count)


@rule("ArrayFeatureExtractor", domain=ML)
def extract_features(s: Solver, x: Proxy, indices: Proxy, out: Proxy) -> None:
    @s.given(x.rank, indices.shape)
    def _(_rank: int, sizes: tuple[Dim, ...]) -> None:
        leading = list(x.shape)[:-1]
        s.equals(out.shape, [*leading, product(sizes)] if leading else [1, product(sizes)])


@rule("OneHotEncoder", domain=ML)
def encode_one_hot(
    s: Solver,
    x: Proxy,
    out: Proxy,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
) -> None:
    with_axes(s, x)(lambda axes: s.equals(out.shape, [*axes, len(cats_int64s or cats_strings)]))


@rule("FeatureVectorizer", domain=ML)
def join_features(
    s: Solver, inputs: list[Proxy], out: Proxy, *, inputdimensions: Sequence[int] = ()
) -> None:
    with_axes(s, inputs[0])(lambda axes: s.equals(out.shape, [_rows(axes), sum(inputdimensions)]))


def _classify(s: Solver, x: Proxy, label: Proxy, scores: Proxy, columns: int) -> None:
    has_names = s.node.attributes.get_strings("classlabels_strings")
    s.equals(label.dtype, ir.DataType.STRING if has_names else ir.DataType.INT64)

    @with_axes(s, x, 1)
    def _(axes: list[Slot]) -> None:
        s.equals(label.shape, [_rows(axes)])
        s.equals(scores.shape, [_rows(axes), columns or None])


def _classes(s: Solver) -> int:
    lists = (a.value for name, a in s.node.attributes.items() if name.startswith("classlabels_"))
    return max(map(len, lists), default=0)


def _rows(axes: list[Slot]) -> Slot | int:
    """A vector is the features of one row."""
    return axes[0] if len(axes) > 1 else 1
