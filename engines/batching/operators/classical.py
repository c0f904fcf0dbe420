"""The operators of `ai.onnx.ml`, which take a row of features for each item."""

from engines.batching.registry import rule
from engines.batching.site import Site, Tensor
from engines.batching.states import SHARED, Rows
from engines.operators.traits import ML
from engines.rules import product


@rule("Binarizer", "CategoryMapper", "LabelEncoder", "OneHotEncoder", domain=ML)
def of_each_feature(s: Site, x: Tensor) -> Rows:
    return s.rows_of(x)


@rule(
    "FeatureVectorizer", "Imputer", "LinearClassifier", "LinearRegressor", "Normalizer", "Scaler",
    "SVMClassifier", "SVMRegressor", "TreeEnsemble", "TreeEnsembleClassifier",
    "TreeEnsembleRegressor", domain=ML,
)  # fmt: skip
def of_each_row(s: Site, *inputs: Tensor) -> Rows:
    """A vector is the features of one item."""
    return s.carry(*((x, [0] if x.rank > 1 else []) for x in inputs))


@rule("ArrayFeatureExtractor", domain=ML)
def extract_features(s: Site, x: Tensor, indices: Tensor) -> Rows:
    """Indices with rows, as those that look up each row's class, are laid out on the last axis."""
    if x.state is not SHARED:
        return s.carry((x, x.across(-1)))
    rows = s.rows_of(indices)
    return Rows(s.out.rank - 1, product(indices.sizes[: rows.axis]) * rows.outer)
