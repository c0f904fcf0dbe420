import numpy as np
import onnx_ir as ir
import pytest

from engines.datatypes import NUMPY_TYPES
from engines.placement import prepare_build
from engines.records.targets import TARGETS
from engines.rewrites.precision import convert_precision
from engines.rules import infer
from tests.cases.graphs import graph
from tests.engines.placement.placing import codes, devices, placed, profiles_of
from tests.engines.rewrites.repairs.running import assert_same, build, noise, run

FRINGED = """(uint8[n, 32] x) => (float[n, 32] y) {
    [widen] f = Cast<to = 10>(x)  [shape] s = Shape(x)  [fold] a = Reshape(f, image)
    [tanh] b = Tanh(a)  [flatten] c = Reshape(b, s)  [back] y = Cast<to = 1>(c) }"""
QUANTIZED = """(float[1, 2, 4, 4] x) => (float[] y) {
    [q] xq = QuantizeLinear(x, small, zero)  [dq] xd = DequantizeLinear(xq, small, zero)
    [weights] wd = DequantizeLinear<axis = 0>(w, channels)
    [conv] c = Conv(xd, wd)  [relu] r = Relu(c)
    rq = QuantizeLinear(r, large, zero)  rd = DequantizeLinear(rq, large, zero)
    [pool] p = MaxPool<kernel_shape = [2, 2]>(rd)  [gate] y = Sigmoid(p) }"""


def prepared(model, policy="dla-only", target="orin-10", **options):
    result = placed(model, policy, target, **options)
    profiles = profiles_of(model, **options)
    return result, prepare_build(model, TARGETS[target], result.placement, profiles)


def run_with_edges(built, inputs, folder):
    """What a backend does around the engine."""
    fed = {
        value.name: inputs[value.name].astype(value.dtype.numpy()).reshape(value.shape.numpy())
        for value in built.model.graph.inputs
    }
    results = run(built.model, fed, folder)
    for name in results.keys() & built.edges.keys():
        edge = built.edges[name]
        results[name] = results[name].reshape(edge.shape).astype(NUMPY_TYPES[edge.datatype])
    return results


def fringed():
    return graph(FRINGED, image=np.array([-1, 2, 4, 4]))


def quantized(text=QUANTIZED, zero=0, opset=18):
    return graph(
        text,
        opset,
        small=np.float32(0.03),
        large=np.float32(0.05),
        zero=np.int8(zero),
        w=np.int8([100, -50, 20, 70]).reshape(2, 2, 1, 1),
        channels=np.float32([0.01, 0.005]),
    )


def test_reshapes_and_casts_at_the_edge_are_cut_off_and_left_to_the_backend(tmp_path):
    model, inputs = fringed(), {"x": np.arange(64, dtype=np.uint8).reshape(2, 32) % 3}

    result, built = prepared(model, dim="n:2")

    assert [name for name, device in devices(result).items() if device != "none"] == ["tanh"]
    assert [node.name for node in built.model.graph] == ["tanh"]
    assert {name: (e.datatype, e.shape) for name, e in built.edges.items()} == {
        "x": ("UINT8", (2, 32)),
        "y": ("FP32", (2, 32)),
    }
    assert_same(run_with_edges(built, inputs, tmp_path), run(model, inputs, tmp_path), 1e-3)


@pytest.mark.parametrize(
    ("outputs", "body", "on_gpu"),
    [
        ("float[] y, float[] z", "y = Cast<to = 1>(a)  [it] z = Cast<to = 1>(a)", True),
        ("float[] y, float16[] a", "[it] y = Cast<to = 1>(a)", True),
        ("float[] y, float[] z", "[it] y = Cast<to = 1>(a)  z = Exp(y)", True),
        ("int32[] y", "[it] y = Cast<to = 6>(a)", True),
        ("float[] y", "e = Exp(a)  [it] y = Cast<to = 1>(e)", True),
        ("float16[] y, float[] z", "y = Abs(a)  [it] z = Cast<to = 1>(a)", False),
        ("float16[] y, float[] z", "y = Abs(a)  [it] z = Cast<to = 1>(x)", True),
    ],
)
def test_a_node_has_no_device_exactly_if_it_is_not_built(outputs, body, on_gpu, tmp_path):
    model = graph(f"(float16[4] x) => ({outputs}) {{ a = Relu(x)  {body} }}")
    inputs = {"x": noise(4, dtype=np.float16)}

    result, built = prepared(model)

    assert devices(result)["it"] == ("gpu" if on_gpu else "none")
    assert {node.name for node in built.model.graph} == {
        name for name, device in devices(result).items() if device != "none"
    }
    assert_same(run_with_edges(built, inputs, tmp_path), run(model, inputs, tmp_path), 1e-3)


def test_without_the_dla_the_model_is_built_as_it_stands():
    model = fringed()

    result, built = prepared(model, "dla-prefer", dim="n:1:2:3")

    assert set(devices(result).values()) == {"gpu"}
    assert (built.model, built.edges, built.dynamic_ranges) == (model, {}, {})


def test_for_orin_10_scales_become_dynamic_ranges(tmp_path):
    model, inputs = quantized(), {"x": noise(1, 2, 4, 4)}

    result, built = prepared(model)

    assert [node.name for node in built.model.graph] == ["conv", "relu", "pool", "gate"]
    assert built.dynamic_ranges == pytest.approx({"x": 3.81, "c": 6.35, "r": 6.35, "p": 6.35})
    assert {devices(result)[name] for name in ("q", "dq", "weights")} == {"none"}
    assert "in INT8" in result.placement.nodes["conv"].reason
    assert "in FP16" in result.placement.nodes["gate"].reason
    assert (codes(result, "error"), codes(result, "warning")) == ([], [])
    # All that is lost is the rounding: half a step of each scale, through a slope of 1/4.
    assert_same(run(built.model, inputs, tmp_path), run(model, inputs, tmp_path), 0.012)


@pytest.mark.parametrize("opset", [13, 19])
@pytest.mark.parametrize("target", ["orin-10", "orin-11"])
def test_a_quantized_model_that_was_converted_to_fp16_passes_dla_only(opset, target):
    model = quantized(opset=opset)
    profiles = profiles_of(model)
    halved = convert_precision(model, infer(model), "fp16", profiles, [], TARGETS[target]).model

    result, built = prepared(halved, target=target)

    assert (codes(result, "error"), result.placement.dla_subgraphs) == ([], 1)
    assert "in INT8" in result.placement.nodes["conv"].reason
    assert infer(built.model).findings == []
    has_pairs = "QuantizeLinear" in {node.op_type for node in built.model.graph}
    assert (has_pairs, bool(built.dynamic_ranges)) == (target == "orin-11", target == "orin-10")


def test_a_quantized_output_keeps_its_name_and_its_range():
    text = QUANTIZED.replace("(float[] y)", "(float[] y, float[] rd)")

    _, built = prepared(quantized(text))

    assert [value.name for value in built.model.graph.outputs] == ["y", "rd"]
    assert built.dynamic_ranges["rd"] == pytest.approx(6.35)


def test_a_sum_of_unequal_ranges_runs_in_fp16():
    text = QUANTIZED.replace("[gate] y = Sigmoid(p)", "[add] a = Add(rd, %s)")
    text = (
        text.removesuffix("}")
        + "q = QuantizeLinear(a, large, zero) y = DequantizeLinear(q, large, zero) }"
    )

    assert "in INT8" in placed(quantized(text % "rd")).placement.nodes["add"].reason
    assert "in FP16" in placed(quantized(text % "xd")).placement.nodes["add"].reason


def test_asymmetric_quantization_has_no_dynamic_range():
    result, built = prepared(quantized(zero=3))

    assert built.dynamic_ranges == {}
    assert "zero point of 0" in result.placement.nodes["q"].reason


@pytest.mark.rtx
@pytest.mark.parametrize(("make", "options"), [(fringed, {"dim": "n:2"}), (quantized, {})])
def test_the_real_builder_takes_what_is_prepared(make, options, tmp_path):
    _, built = prepared(make(), **options)

    assert all(
        isinstance(v.shape, ir.Shape) and v.shape.is_static() for v in built.model.graph.inputs
    )
    assert build(built.model, tmp_path)
