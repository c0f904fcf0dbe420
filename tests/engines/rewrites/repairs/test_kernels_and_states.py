"""What the RTX builder parses, and then fails to compile."""

import numpy as np
import pytest

from benchmarks.support_agreement import build_checked, check
from tests.cases.graphs import proto
from tests.engines.rewrites.repairs.exports import assert_rescued
from tests.engines.rewrites.repairs.running import noise

pytestmark = pytest.mark.rtx


def assert_refused_then_rescued(model):
    checked = check(model.SerializeToString(), repair=False)

    assert checked.report.verdict == "unsupported"
    assert build_checked(checked).stage == "build"
    assert_rescued(model, "respelled")


@pytest.mark.parametrize(
    "node",
    [
        "y = ConvTranspose<strides=[2,1], dilations=[2,3], pads=[1,0,0,2], group=2>(x, w)",
        "v = Neg(w)  y = ConvTranspose<strides=[2,2], dilations=[3,2], output_padding=[1,0]>(x, v)",
    ],
    ids=["stored weights", "computed weights"],
)
def test_a_deconvolution_with_strides_and_dilations(node):
    text = f"(float[n,4,5,6] x) => (float[] y) {{ {node} }}"

    assert_refused_then_rescued(proto(text, w=noise(4, 2, 3, 2)))


@pytest.mark.parametrize(
    "state",
    ["h = Gather<axis=3>(states, one)", "h = ReduceMax<keepdims=0>(states, last)"],
    ids=["picked", "reduced"],
)
def test_a_second_recurrent_layer_whose_state_drops_a_last_axis(state):
    gru = 'GRU<hidden_size=4, direction="bidirectional">'
    text = f"""(float[2,1,4] x, float[2,1,4,2] states) => (float[] a, float[] b) {{
        a = {gru}(x, w, w)  {state}  b = {gru}(x, w, w, , , h) }}"""

    assert_refused_then_rescued(proto(text, w=noise(2, 12, 4), one=1, last=np.array([-1])))
