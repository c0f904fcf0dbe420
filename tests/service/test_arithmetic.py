"""Models that ONNX Runtime gets wrong if left to itself, from upload to answer.

The INT8 products fail only on an x86 processor without VNNI. tests/engines/rewrites/repairs
has them on an emulated one.
"""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.cases.graphs import proto
from tests.servers import Server

rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def cpu_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "--backend", "onnxruntime") as server:
        yield server


def served(server, name, model, x):
    record = server.deploy(name, model)
    assert (record["state"], record["verification"]["passed"]) == ("ready", True)
    return server.infer(name, {"x": x})["y"]


def test_a_symmetric_qdq_product_is_within_a_step_of_its_definition(cpu_server):
    model = proto(
        """(float[batch, 64] x) => (float[batch, 16] y) {
            q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
            v = DequantizeLinear(w, scale, zero) p = MatMul(d, v)
            r = QuantizeLinear(p, step, zero) y = DequantizeLinear(r, step, zero) }""",
        19,
        scale=np.float32(1 / 127),
        step=np.float32(0.1),
        zero=np.int8(0),
        w=rng.normal(15, 35, (64, 16)).clip(-127, 127).astype(np.int8),
    )
    x = rng.uniform(0, 1, (64, 64)).astype("f")

    found = served(cpu_server, "qdq", model, x)

    np.testing.assert_allclose(found, ReferenceEvaluator(model).run(None, {"x": x})[0], atol=0.11)


def test_an_integer_product_is_exact(cpu_server):
    text = "(uint8[batch, 64] x) => (int32[batch, 16] y) { y = MatMulInteger(x, w) }"
    model = proto(text, w=np.full((64, 16), 127, np.int8))

    found = served(cpu_server, "product", model, np.full((2, 64), 255, np.uint8))

    assert found.tolist() == [[64 * 255 * 127] * 16] * 2


def test_a_power_beyond_a_double_is_exact(cpu_server):
    model = proto("(int64[batch, 2] x) => (int64[batch, 2] y) { y = Pow(x, one) }", one=np.int64(1))
    x = np.array([[2**53 + 1, 3]])

    assert served(cpu_server, "power", model, x).tolist() == x.tolist()


@pytest.mark.rtx
def test_a_bias_in_int32_is_folded_for_the_builder_and_served_exactly(server, cpu_server):
    """Its scale is a vector of one. Every scale is a power of 2, so nothing is left to rounding."""
    weights = rng.integers(-127, 128, (4, 4, 3, 3)).astype(np.int8)
    bias = np.array([40, -75, 3, 900], np.int32)
    model = proto(
        """(float[n, 4, 8, 8] x) => (float[n, 4, 8, 8] y) {
            q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero)
            v = DequantizeLinear(w, scale, zero) [dq_bias] b = DequantizeLinear(bias, both, zeros)
            c = Conv<pads=[1, 1, 1, 1]>(d, v, b)
            r = QuantizeLinear(c, step, zero) y = DequantizeLinear(r, step, zero) }""",
        13,
        scale=np.float32(2**-7),
        step=np.float32(2**-4),
        both=np.float32([2**-14]),
        zero=np.int8(0),
        zeros=np.int32([0]),
        w=weights,
        bias=bias,
    )
    steps = rng.integers(-128, 128, (3, 4, 8, 8))
    padded = np.pad(steps, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    sums = np.einsum("nchwij,ocij->nohw", windows, weights) + bias[:, None, None]

    for each in server, cpu_server:
        found = served(each, "bias", model, (steps / 2**7).astype("f"))
        np.testing.assert_array_equal(found, np.rint(sums / 2**10).clip(-128, 127) / 2**4)

    rewrites = {(r["code"], r["node"]) for r in server.report("bias")["rewrites"]}
    assert ("folded-constant", "dq_bias") in rewrites
    assert server.http.get("/api/v1/models/bias/versions/1/plan").content.startswith(b"vtrt")
