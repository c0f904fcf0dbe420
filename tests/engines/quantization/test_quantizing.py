import re
import tracemalloc

import numpy as np
import onnx
import pytest

from engines import pipeline
from engines.errors import BadOptions
from engines.records.targets import TARGETS
from tests.cases.graphs import proto
from tests.engines.quantization.models import (
    F32,
    as_proto,
    check,
    error,
    findings,
    in_int8,
    normal,
    pictures,
    residual,
    rewrites,
    run,
    submit,
    weights,
)  # fmt: skip

ALL = {"stem", "inner", "outer", "side", "head"}
PRODUCT = "(float[n, 5, 16] x) => (float[n, 5, 12] y) { [layer] y = MatMul(x, w) }"


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize("target", ["tensorrt-rtx", "tensorrt-10", "cpu"])
def test_every_layer_is_symmetric_int8_with_a_scale_for_each_output(tmp_path, opset, target):
    checked = check(tmp_path, residual(opset), [pictures(64)], target=target)

    assert checked.report.verdict == "supported"
    assert in_int8(checked) == ALL
    assert checked.report.placement.int8_work_share > 0.9
    assert error(checked, residual(), pictures(100, seed=1)) < 0.02
    nodes = {node.name: node for node in checked.graphs.final.model.graph}
    for node in (each for each in nodes.values() if each.op_type.endswith("uantizeLinear")):
        zeros = node.inputs[2].const_value.numpy()
        assert (zeros.dtype, zeros.any()) == (np.int8, False)
    assert nodes["side"].inputs[1].producer().inputs[1].const_value.shape == (4,)
    # TensorRT fuses a convolution, the sum and the Relu only if just the shortcut is rounded.
    assert [v.producer().op_type for v in nodes["join"].inputs] == ["Conv", "DequantizeLinear"]
    assert not {"Cast", "BatchNormalization"} & {node.op_type for node in nodes.values()}


@pytest.mark.parametrize(
    ("node", "shape", "stored"),
    [
        ("Conv<group = 4, strides = [2]>(x, w, b)", [8, 9], [12, 2, 3]),
        ("Conv<group = 12, pads = [1, 1, 1, 1]>(x, w)", [12, 5, 5], [12, 1, 3, 3]),
        ("Conv(x, w, b)", [2, 4, 4, 4], [12, 2, 2, 2, 2]),
        ("ConvTranspose<strides = [2, 2]>(x, w, b)", [6, 4, 4], [6, 12, 2, 2]),
        ("Gemm<alpha = 0.5, beta = 3.0>(x, w, b)", [16], [16, 12]),
        ("Gemm<transB = 1>(x, w)", [16], [12, 16]),
        ("MatMul(x, w)", [16], [16, 12]),
        ("MatMul(x, w)", [2, 3, 16], [16, 12]),
    ],
)
@pytest.mark.parametrize("is_uneven", [False, True])
def test_each_form_of_layer_keeps_its_answers(tmp_path, node, shape, stored, is_uneven):
    sizes = ", ".join(map(str, shape))
    text = f"(float[n, {sizes}] x) => (float[] y) {{ [layer] y = {node} }}"
    model = proto(text, w=normal(*stored), **({"b": normal(12)} if "b)" in node else {}))
    channels = (shape[0], *[1] * len(shape[1:])) if "Conv" in node else shape[-1:]
    gains = np.exp(normal(*channels) * is_uneven)

    checked = check(tmp_path, model, [(normal(200, *shape) + 3 * is_uneven) * gains])

    assert in_int8(checked) == {"layer"}
    assert error(checked, model, (normal(50, *shape, seed=1) + 3 * is_uneven) * gains) < 0.025


def test_channels_of_very_different_sizes_are_balanced_by_the_weights_alone(tmp_path):
    model = residual(gains=[40, 1, 1, 1, 20, 1, 1, 1])

    checked = check(tmp_path, model, [pictures(64)])

    assert in_int8(checked) == ALL
    assert error(checked, model, pictures(100, seed=1)) < 0.025
    (inner,) = (node for node in checked.graphs.final.model.graph if node.name == "inner")
    assert inner.inputs[0].producer().predecessors()[0].predecessors()[0].op_type == "Relu"


def test_a_channel_of_outliers_does_not_drown_the_others(tmp_path):
    w, (x, others) = normal(16, 12), (normal(64, 5, 16, seed=seed) for seed in (0, 1))
    w[3] /= 100
    for each in x, others:
        each[..., 3] = 300 + 10 * each[..., 3]

    checked = check(tmp_path, model := proto(PRODUCT, w=w), [x])

    assert in_int8(checked) == {"layer"}
    assert error(checked, model, others) < 0.015


def test_the_rounding_of_weights_leaves_no_bias(tmp_path):
    w = np.full((4, 32, 1, 1), 0.003, F32)  # All of these round to zero beside the first.
    w[:, 0] = 1
    model = proto("(float[n, 32, 4, 4] x) => (float[n, 4, 4, 4] y) { y = Conv(x, w) }", w=w)
    x, others = (5 + normal(64, 32, 4, 4, seed=seed) for seed in (0, 1))

    checked = check(tmp_path, model, [x], target="orin-11", placement="dla-only")

    assert abs((run(checked.graphs.final.model, others) - run(model, others)).mean()) < 0.01


def needle():
    """Its second layer reads small differences between large values, which INT8 cannot hold."""
    text = """(float[n, 16] x) => (float[n, 16] embedding) {
        [first] a = MatMul(x, w1)  s = ReduceSum(x, one)  loud = Mul(s, big)  b = Add(a, loud)
        [delicate] c = MatMul(b, w2)  d = Tanh(c)  [last] embedding = MatMul(d, w3)
    }"""
    w2 = weights(16, 16, seed=1)
    given = {"w1": weights(16, 16), "w2": w2 - w2.mean(0), "w3": weights(16, 16, seed=2)}
    return proto(text, one=[1], big=F32(12), **given)


@pytest.mark.parametrize("options", [{}, {"min_agreement": 0.995}])
def test_a_sensitive_layer_is_left_out_and_listed_with_its_cost(tmp_path, options):
    checked = check(tmp_path, needle(), [normal(64, 16)], **options)

    assert in_int8(checked) == {"first", "last"}
    ((node, message),) = rewrites(checked, "kept-fp16").items()
    assert node == "delicate"
    assert float(re.search(r"([\d.]+)% of the model's error", message)[1]) > 95
    assert (
        "calibrated on 48 of the samples' rows. On 16 more" in rewrites(checked, "quantized")[None]
    )
    assert error(checked, needle(), normal(100, 16, seed=1)) < 0.06


@pytest.mark.parametrize(("classes", "is_spared"), [(4, True), (256, False)])
def test_a_layer_of_little_work_is_not_spared_if_it_has_most_weights(tmp_path, classes, is_spared):
    text = """(float[n, 32, 32, 32] x) => (float[n, m] y) {
        [body] a = Conv(x, w1)  peak = GlobalMaxPool(a)  s = ReduceSum(x, axes)
        loud = Mul(s, gain)  b = Add(peak, loud)  f = Flatten(b)  [head] y = MatMul(f, w2)
    }"""
    w2 = weights(32, classes, seed=1)
    given = {"w1": weights(32, 32).reshape(32, 32, 1, 1), "w2": w2 - w2.mean(0)}
    model = proto(text, axes=[1, 2, 3], gain=F32(0.03), **given)

    checked = check(tmp_path, model, [normal(64, 32, 32, 32)], min_agreement=0.1)

    assert in_int8(checked) == ({"body"} if is_spared else {"body", "head"})


def test_a_floor_that_no_layer_meets_leaves_none_in_int8(tmp_path):
    checked = check(tmp_path, needle(), [normal(64, 16)], min_agreement=0.9999999)

    assert (in_int8(checked), checked.report.placement.int8_work_share) == (set(), 0)
    assert set(rewrites(checked, "kept-fp16")) == {"first", "delicate", "last"}
    assert findings(checked)["nothing-quantized"].severity == "warning"


def test_what_is_not_quantized_is_in_fp16_unless_it_is_named(tmp_path):
    text = """(float[n, 16] x) => (float[n, 16] y) { [first] a = MatMul(x, w)
        [bend] b = Tanh(a)  [second] c = MatMul(b, w)  [named] y = MatMul(c, w) }"""

    checked = check(tmp_path, proto(text, w=weights(16, 16)), [normal(64, 16)], keep_fp32="named")

    final = checked.graphs.final
    types = {node.name: final.facts[node.outputs[0]].dtype.name for node in final.model.graph}
    assert in_int8(checked) == {"first", "second"}
    assert (types["bend"], types["named"]) == ("FLOAT16", "FLOAT")


def test_an_fp16_file_is_quantized_and_keeps_its_types(tmp_path):
    model = proto(PRODUCT.replace("float", "float16"), w=normal(16, 12).astype(np.float16))

    checked = check(tmp_path, model, [normal(64, 5, 16)])

    assert in_int8(checked) == {"layer"}
    assert error(checked, model, normal(20, 5, 16).astype(np.float16)) < 0.025


def test_a_fixed_batch_and_an_optional_input(tmp_path):
    text = (
        "(float[4, 16] x, float[1] k) => (float[4, 12] y) { a = Mul(x, k)  [l] y = MatMul(a, w) }"
    )
    model = proto(text, w=normal(16, 12), k=F32([3]))

    checked = check(tmp_path, model, [normal(201, 16)])

    feed = {"x": normal(4, 16, seed=1), "k": F32([3])}
    assert in_int8(checked) == {"l"}
    assert error(checked, model, feed) < 0.025


def test_a_tensor_that_is_not_finite_stays_in_floats(tmp_path):
    text = """(float[n, 16] x) => (float[n, 12] y, float[n, 12] z) {
        [sound] y = MatMul(x, w)  l = Log(x)  [spoilt] z = MatMul(l, w) }"""

    checked = check(tmp_path, proto(text, w=normal(16, 12)), [normal(64, 16)])

    assert in_int8(checked) == {"sound"}
    assert '"l" empty or not finite' in rewrites(checked, "kept-fp16")["spoilt"]


def test_the_same_rows_give_the_same_graph_in_any_files_and_order(tmp_path):
    x = pictures(40)

    first, second = (
        as_proto(check(tmp_path, residual(), files).graphs.final.model).SerializeToString()
        for files in ([x], [x[30:], x[:1], x[:30][::-1]])
    )

    assert first == second


def test_a_quantized_model_is_not_quantized_again(tmp_path):
    model = as_proto(check(tmp_path, residual(), [pictures(8)]).graphs.final.model)

    again = check(tmp_path, model, [pictures(8)])

    assert "quantized already" in findings(again)["nothing-to-convert"].message
    assert error(again, model, pictures(4)) == 0


def test_few_rows_are_a_warning_however_often_they_repeat(tmp_path):
    checked = check(tmp_path, residual(), [pictures(3)] * 20)

    assert "only 3 different rows" in findings(checked)["few-samples"].message


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ([], {}, "calibrates on samples, and there are none"),
        ([pictures(0)], {}, "they have no rows"),
        ([pictures(1)], {"min_agreement": 0.9}, "rows that calibration does not see"),
        ([pictures(2), normal(2, 8, 8, 3)], {}, r'"s1.npz": Input "x" has shape \[n, 3, 8, 8\]'),
        ([{"image": pictures(2)}], {}, r'"s0.npz": .* it holds "image"'),
        ([np.full((2, 3, 8, 8), "a")], {}, r'"s0.npz": Input "x" is FP32'),
    ],
)
def test_samples_that_cannot_serve_are_an_error(tmp_path, samples, options, message):
    with pytest.raises(BadOptions, match=message):
        check(tmp_path, residual(), samples, **options)


def test_a_sample_with_nan_or_at_another_scale_is_named(tmp_path):
    odd = check(tmp_path, residual(), [pictures(20), 255 * pictures(1)])

    assert '"s1.npz", "x" reaches' in findings(odd)["odd-sample"].message
    with pytest.raises(BadOptions, match=r'"s1\.npz": "x" has NaN'):
        check(tmp_path, residual(), [pictures(8), np.where(pictures(8) > 1, np.nan, pictures(8))])


def test_one_row_gives_a_coarse_graph_but_a_sound_one(tmp_path):
    model = proto("(float[n, 16] x) => (float[n, 12] y) { y = Gemm(x, w) }", w=normal(16, 12))

    checked = check(tmp_path, model, [2 * normal(1, 16)])

    assert error(checked, model, normal(50, 16)) < 0.05


def test_an_fp64_file_is_quantized(tmp_path):
    model = proto(PRODUCT.replace("float", "double"), w=normal(16, 12).astype(float))

    checked = check(tmp_path, model, [normal(64, 5, 16)])

    assert in_int8(checked) == {"layer"}
    assert error(checked, model, normal(20, 5, 16).astype(float)) < 0.025


def test_a_named_batch_norm_is_not_folded_and_a_dla_takes_no_names(tmp_path):
    checked = check(tmp_path, residual(), [pictures(64)], keep_fp32="norm")

    assert "norm" in rewrites(checked, "kept-fp32")
    with pytest.raises(BadOptions, match="keep_fp32 cannot hold"):
        check(
            tmp_path,
            residual(),
            [pictures(8)],
            keep_fp32="norm",
            target="orin-10",
            placement="dla-only",
        )


def test_a_sample_that_the_model_cannot_run_is_named(tmp_path):
    text = "(int64[n] x) => (float[n, 12] y) { a = Gather(table, x)  y = MatMul(a, w) }"
    model = proto(text, table=normal(20, 16), w=normal(16, 12))

    with pytest.raises(BadOptions, match=r'"s1\.npz": The model cannot run'):
        check(tmp_path, model, [np.arange(20), np.arange(21, 40)])


@pytest.mark.parametrize("files", [1, 16])
def test_memory_does_not_grow_with_the_samples(tmp_path, files):
    text = "(float[n, 4, 128, 128] x) => (float[] y) { y = Conv<strides = [16, 16]>(x, w) }"
    model, peaks = proto(text, w=normal(4, 4, 1, 1)), []
    for rows in 96, 320:
        submission = submit(tmp_path, model, np.split(normal(rows, 4, 128, 128), files))
        tracemalloc.start()
        pipeline.check(submission, TARGETS["cpu"])
        peaks.append(tracemalloc.get_traced_memory()[1] >> 20)
        tracemalloc.stop()

    assert peaks[1] < 56  # The samples take 80 MiB.
    assert peaks[1] < peaks[0] + 20


def test_calibration_reports_its_progress(tmp_path):
    seen = []

    pipeline.check(submit(tmp_path, residual(), [pictures(8)]), TARGETS["cpu"], (), seen.append)

    assert [(p.done, p.total) for p in seen if p.phase == "Choosing ranges"][-1] == (5, 6)


@pytest.mark.download
@pytest.mark.slow
def test_minilm_keeps_its_embeddings(tmp_path, minilm_path):
    ids = np.random.default_rng(0).integers(2000, 20_000, (40, 10))
    ids[:, 0], ids[:, -1] = 101, 102
    rows = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    seen, others = (
        {name: x[cut] for name, x in rows.items()} for cut in (slice(32), slice(32, 40))
    )

    checked = check(tmp_path, model := onnx.load(minilm_path), [seen], target="cpu")

    a, b = (run(each, others).mean(1) for each in (model, checked.graphs.final.model))
    assert ((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min() > 0.99
    assert checked.report.placement.int8_work_share > 0.6
