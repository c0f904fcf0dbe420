"""PyTorch's newer exporter ends a `flip` at the least INT64, which overflows in the builder."""

import numpy as np
import pytest

from benchmarks.support_agreement import check
from tests.cases.graphs import proto
from tests.engines.rewrites.repairs.exports import assert_rescued, feeds

NUMBERS = {"one": 1, "two": 2, "back": -1, "most": 2**63 - 1, "least": -(2**63)}


def flipped(first):
    text = f"""(float[2,3,n] x) => (float[2,3,m] y)
        {{ u = {first}  t = Slice(u, back, least, two, back)  y = Mul(t, u) }}"""
    return proto(text, 18, **{name: np.int64([n]) for name, n in NUMBERS.items()})


@pytest.mark.rtx
@pytest.mark.parametrize("first", ["Slice(x, one, most, two)", "MaxPool<kernel_shape=[3]>(x)"])
def test_an_axis_of_computed_length_gets_a_nearer_end(first):
    model = flipped(first)

    assert_rescued(model, "respelled", feeds(model, (3, 8)))


def test_an_inputs_own_axis_needs_no_repair():
    report = check(flipped("Relu(x)").SerializeToString()).report

    assert (report.verdict, report.rewrites) == ("supported", [])
