"""Four exports that TensorRT-RTX refuses, from the check to a plan and a verification."""

import numpy as np
import pytest

from benchmarks.support_agreement import build_checked, check
from benchmarks.verification_harness import onnxruntime_opener
from engines.records.options import Options
from engines.rewrites.repairs import adapt_for_onnxruntime
from engines.verification.verifier import verify
from tests.cases.graphs import proto
from tests.cases.staged import packed_states
from tests.engines.rewrites.repairs.running import noise

MODELS = {
    "quantised-bias": lambda: proto(
        """(float[n,4,8,8] x) => (float[n,4,8,8] y) <float s={0.0078125}, float sy={0.0625},
            int8 zero={0}, int32[4] bq={40,-75,3,900}, float[1] sb={0.00006103515625},
            int32[1] zero32={0}> {
            xq = QuantizeLinear(x, s, zero)  xd = DequantizeLinear(xq, s, zero)
            w = DequantizeLinear(wq, s, zero)  b = DequantizeLinear(bq, sb, zero32)
            c = Conv<pads=[1,1,1,1]>(xd, w, b)
            cq = QuantizeLinear(c, sy, zero)  y = DequantizeLinear(cq, sy, zero) }""",
        13,
        wq=(np.tanh(noise(4, 4, 3, 3)) * 127).astype(np.int8),
    ),
    "masked-assignment": lambda: proto(
        """(float[n,4] x) => (float[n,4] y) <float zero={0}, float fill={9}> {
            mask = Less(x, zero)  at = NonZero(mask)  indices = Transpose(at)
            count = Shape<end=1>(indices)  updates = Expand(fill, count)
            y = ScatterND(x, indices, updates) }"""
    ),
    "strided-dilated-deconv": lambda: proto(
        """(float[n,4,8,8] x) => (float[n,2,19,19] y) {
            y = ConvTranspose<strides=[2,2], dilations=[2,2]>(x, w) }""",
        w=noise(4, 2, 3, 3),
    ),
    "streaming-lstm-states": packed_states,
}


@pytest.mark.rtx
@pytest.mark.parametrize("name", MODELS)
def test_it_is_supported_built_and_verified_with_default_options(name, tmp_path):
    serialized, reopen = MODELS[name]().SerializeToString(), onnxruntime_opener(tmp_path)
    assert check(serialized, repair=False).report.verdict == "unsupported"

    checked = check(serialized)

    assert checked.report.verdict == "supported"
    assert build_checked(checked).built
    original, (final, _) = (
        checked.graphs.uploaded,
        adapt_for_onnxruntime(checked.graphs.final.model),
    )
    assert verify(original, final, reopen(final), reopen, checked.report.profiles, Options()).passed
