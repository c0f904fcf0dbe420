"""The operators of `ai.onnx.ml` for which ONNX's own inference gives no shape."""

from engines.operators.traits import ML
from engines.rules.operators.common import with_axes
from engines.rules.proxies import Proxy, Slot
from engines.rules.registry import rule
from engines.rules.solver import Solver


@rule("Imputer", "Normalizer", "Scaler", domain=ML)
def prepare_features(s: Solver, x: Proxy, out: Proxy) -> None:
    s.equals(out.shape, x.shape)


@rule("LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor", domain=ML)
def regress(s: Solver, x: Proxy, out: Proxy, *, targets: int = 1, n_targets: int = 0) -> None:
    @with_axes(s, x)
    def _(axes: list[Slot]) -> None:
        if len(axes) == 2:
            s.equals(out.shape, [axes[0], n_targets or targets])
