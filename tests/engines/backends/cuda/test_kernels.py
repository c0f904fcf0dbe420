"""Where the CUDA provider puts nodes, and how a graph is changed to keep them on the GPU."""

import numpy as np
import pytest

from engines.backends.cuda.kernels import adapt, without_kernel
from engines.rules import infer
from tests.cases.graphs import graph

POOL = "({0}[1,1,4,4] x) => ({0}[] y) {{ c = Conv(x, x) y = MaxPool<kernel_shape=[1,1]>(c) }}"


def on_cpu(model):
    return sorted(node.op_type for node in without_kernel(model, infer(model)))


def operators(model):
    return [node.op_type for node in model.graph]


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        ("y = Relu(x)", []),
        ("a = Atan(x) y = Relu(a)", ["Atan"]),
        ("s = Cast<to=8>(x) y = Cast<to=1>(s)", ["Cast", "Cast"]),
        ("i = ArgMax<select_last_index=1>(x) y = CastLike(i, x)", ["ArgMax"]),
        ("y = ConvTranspose<pads=[1,1]>(x, x)", []),
        ("y = ConvTranspose<pads=[0,1]>(x, x)", ["ConvTranspose"]),
        ("y = RNN<hidden_size=1>(x, x, x)", []),
        ('y = RNN<hidden_size=1, activations=["Relu"]>(x, x, x)', ["RNN"]),
        ("y = GRU<hidden_size=1>(x, x, x)", ["GRU"]),
        ("y = GRU<hidden_size=1, linear_before_reset=1>(x, x, x)", []),
        ("y = com.example.Mystery(x)", ["Mystery"]),
    ],
)
def test_nodes_without_a_kernel_are_named(nodes, left):
    assert on_cpu(graph(f"(float[1,1,1] x) => (float[] y) {{ {nodes} }}")) == left


@pytest.mark.parametrize("dtype", ["float", "float16", "bfloat16", "double"])
def test_a_graph_that_cuda_takes_is_left_alone(dtype):
    model = graph(f"({dtype}[2,2] x) => ({dtype}[2,2] y) {{ p = MatMul(x, x) y = Relu(p) }}")

    assert adapt(model) == (model, [])


def test_an_opset_that_cuda_has_not_caught_up_with_is_lowered():
    model = graph(POOL.format("float16"), opset=23)

    adapted, rewrites = adapt(model)

    assert (on_cpu(model), on_cpu(adapted)) == (["MaxPool"], [])
    assert (operators(adapted), adapted.opset_imports[""]) == (["Conv", "MaxPool"], 21)
    assert [rewrite.code for rewrite in rewrites] == ["converted-opset"]


def test_a_type_that_the_lower_opset_lacks_is_widened():
    adapted, _ = adapt(graph(POOL.format("bfloat16"), opset=22))

    assert on_cpu(adapted) == []


def test_only_the_node_without_a_kernel_leaves_bf16():
    text = "(bfloat16[2,2] x) => (bfloat16[2,2] y) { p = MatMul(x, x) y = Atan(p) }"

    adapted, _ = adapt(graph(text, opset=22))

    assert operators(adapted) == ["MatMul", "Cast", "Atan", "Cast"]


def test_a_small_integer_is_widened_to_stay_on_the_gpu():
    model = graph("(int16[2] x) => (bool[2] y) { y = Less(x, x) }")

    assert (on_cpu(model), on_cpu(adapt(model)[0])) == (["Less"], [])


def test_fp64_goes_to_the_cpu_rather_than_being_narrowed():
    model = graph("(double[2,2] x) => (double[2,2] y) { y = LpNormalization(x) }")

    assert (on_cpu(model), adapt(model)) == (["LpNormalization"], (model, []))


def test_an_operator_with_only_a_cpu_kernel_gives_way_to_its_body(on_cuda):
    text = "(float[3] x) => (float[3] y) { y = Celu(x) }"
    x = np.float32([-1, 0, 2])

    (y,) = on_cuda(text).run({"x": x}, ["y"])

    assert on_cpu(adapt(graph(text))[0]) == []
    np.testing.assert_allclose(y, np.where(x > 0, x, np.expm1(x)), rtol=1e-5)
