import numpy as np
import pytest

from engines.describing import describe_ports, describe_tensors
from engines.needs import find_needs

W = np.ones((6, 5), np.float32)


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("y = MatMul(x, w)", [[2, 6], [2, "m"]]),
        ("c = Concat<axis = 0>(z, x)  y = MatMul(x, w)", [[2, 6], [2, 6]]),
        ("c = Concat<axis = 1>(x, x)  y = MatMul(c, w)", [[2, 3], [2, "m"]]),
        ("c = Concat<axis = 1>(x, z)  y = MatMul(c, w)", [[2, "x_1"], [2, "m"]]),
        ("t = Transpose(w)  r = ReduceSum(t, first)  y = Add(x, r)", [[2, "x_1"], [2, "m"]]),
    ],
)
def test_a_symbol_is_reported_as_its_size_only_if_it_can_have_no_other(inferred, body, shapes):
    found = inferred(f"(float[2, ?] x, float[2, m] z) => (y) {{ {body} }}", w=W, first=[0])

    assert [port.shape for port in describe_ports(found.model.graph.inputs, found.facts)] == shapes


def test_what_follows_from_a_pinned_symbol_does_without_it(inferred):
    found = inferred(
        """(float[n, k] x, float[n, m] z) => (y, c) {
            c = Concat<axis = 1>(x, z)  y = MatMul(x, w)  d = MatMul(c, tall) }""",
        w=W,
        tall=np.ones((10, 1), np.float32),
    )

    needs = find_needs(found.model, found.facts)

    assert describe_tensors(found.model, found.facts)["c"].shape == ["n", 10]
    assert (needs.conditions, needs.products) == ([], [["n"]])
