import numpy as np
import pytest

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.errors import BadInput
from engines.graph.saving import save
from engines.rewrites.division import guard_divisions
from tests.cases.graphs import graph


@pytest.mark.parametrize(("op", "expected"), [("Div", [3, 1]), ("Mod", [1, 4])])
@pytest.mark.parametrize("kind", ["int32", "int64", "uint8", "uint64"])
def test_a_division_that_would_trap_is_the_requests_error(tmp_path, kind, op, expected):
    model = graph(f"({kind}[2] a, {kind}[n] b) => ({kind}[2] y) {{ [d] y = {op}(a, b) }}")
    guarded, (rewrite,) = guard_divisions(model)
    engine, lowest = OnnxRuntimeEngine(save(guarded, tmp_path)), np.iinfo(kind).min

    def divide(a, b):
        return engine.run({"a": np.array(a, kind), "b": np.array(b, kind)}, ["y"])[0].tolist()

    assert rewrite.node == "d"
    assert divide([16, 9], [5]) == expected
    for a, b in [([1, 1], [1, 0]), *([([1, lowest], [-1])] if lowest else [])]:
        with pytest.raises(BadInput, match="d: division by zero, or overflow"):
            divide(a, b)


def test_floats_and_safe_constants_need_no_guard():
    text = "(float[2] a, int64[2] i) => (float[2] y, int64[2] z) { y = Div(a, a) z = Div(i, two) }"
    model = graph(text, two=np.int64(2))

    assert guard_divisions(model) == (model, [])
