"""Where a graph is cut, and what the report says of it."""

import numpy as np
import pytest

from tests.cases.graphs import proto
from tests.cases.staged import detector, sandwich, seconds_between
from tests.engines.staging.staging import check, layout, run_stages, unoptimised

TRT, ORT = "tensorrt", "onnxruntime"
WEIGHTS = np.random.default_rng(0).standard_normal((16, 16), np.float32)


def names(values):
    return [value.name for value in values]


def agrees(folder, model, checked, **feed):
    (results,) = run_stages(folder, checked, [feed])
    for got, wanted in zip(results, unoptimised(model).run(None, feed), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-5, strict=True)


def test_a_supported_model_is_one_stage(tmp_path):
    model = proto("(float[n, 2] x) => (float[n, 2] y) { [a] y = Neg(x) }")

    for target, backend, device in ("tensorrt-11", TRT, "gpu"), ("cpu", ORT, "cpu"):
        (stage,) = check(tmp_path, model, target=target).report.model_dump()["stages"]
        where = {"backend": backend, "device": device}
        assert stage == where | {"nodes": ["a"], "work_share": 1, "reason": None}


def test_a_refused_node_in_the_middle_gives_two_stages_on_the_target(tmp_path):
    checked = check(tmp_path, sandwich(), dim="n:1:2:6")

    report, (first, _, last) = checked.report, checked.graphs.staged.parts
    assert report.verdict == "unsupported"
    assert layout(report) == [(TRT, ["in", "fold"]), (ORT, ["det"]), (TRT, ["out"])]
    assert [stage.device for stage in report.stages] == ["gpu", "cpu", "gpu"]
    assert sum(stage.work_share for stage in report.stages) == pytest.approx(1)
    assert report.stages[1].reason == 'Det "det": TensorRT-RTX does not have this operator.'
    assert {n: p.device for n, p in report.placement.nodes.items() if p.device != "gpu"} == {
        "det": "cpu"
    }
    assert first.profiles == report.profiles
    assert last.profiles[0]["d"].model_dump() == {"min": [1, 8], "opt": [2, 8], "max": [6, 8]}
    assert names(last.model.graph.initializers.values()) == ["b"]


def test_what_reads_a_size_that_depends_on_data_follows_it_off_the_target(tmp_path):
    checked = check(tmp_path, detector())

    _, tail = checked.report.stages
    assert tail.nodes == ["nms", "which", "pick"]
    assert tail.work_share < 0.05
    agrees(tmp_path, detector(), checked, image=np.ones((1, 3, 40, 36), np.float32))


def test_refused_nodes_side_by_side_share_a_stage(tmp_path):
    text = """(float[n, 16] x) => (float[n, 16] y) {
        [a] a = MatMul(x, w)  [p] p = Abs(a)  [b] b = MatMul(p, w)
        [c] c = MatMul(x, w)  [q] q = Abs(c)  [d] d = MatMul(q, w)  [e] y = Add(b, d)
    }"""

    report = check(tmp_path, proto(text, w=WEIGHTS), ["p", "q"]).report

    assert layout(report) == [(TRT, ["a", "c"]), (ORT, ["p", "q"]), (TRT, ["b", "d", "e"])]


def test_a_branch_that_passes_a_refused_node_is_cut_where_it_is_narrowest(tmp_path):
    text = """(float[n, 16] x) => (float[n, 16] y) {
        [a] a = MatMul(x, w)  [p] p = Abs(a)
        [wide] b = Relu(a)  [down] c = MatMul(b, narrow)  [up] d = MatMul(c, broad)
        [e] e = MatMul(p, w)  [f] y = Add(e, d)
    }"""
    model = proto(text, w=WEIGHTS, narrow=WEIGHTS[:, :2], broad=WEIGHTS[:2])

    checked = check(tmp_path, model, ["p"])

    assert sorted(names(checked.graphs.staged.parts[2].model.graph.inputs)) == ["c", "p"]
    agrees(tmp_path, model, checked, x=WEIGHTS)


def test_too_little_work_between_refused_nodes_gets_no_plan(tmp_path):
    text = """(float[n, 1024] x) => (float[n, 4] y) {
        [a] a = MatMul(x, w)  [p] p = Abs(a)  [b] b = Neg(p)  [q] y = Abs(b)
    }"""

    report = check(tmp_path, proto(text, w=np.ones((1024, 4), np.float32)), ["p", "q"]).report

    assert layout(report) == [(TRT, ["a"]), (ORT, ["p", "b", "q"])]


def test_weights_are_dequantized_and_shapes_worked_out_in_the_stage_that_uses_them(tmp_path):
    text = """(float[n, 16] x) => (float[n, 16] y) {
        [dq] w = DequantizeLinear(stored, scale)
        [shape] s = Shape(x)  [rows] r = Slice(s, zero, one)  [size] t = Concat<axis=0>(r, rest)
        [a] a = MatMul(x, w)  [p] p = Abs(a)  [b] b = Reshape(p, t)  [c] y = MatMul(b, w)
    }"""
    ints = {name: np.int64([n]) for name, n in (("zero", 0), ("one", 1), ("rest", 16))}
    model = proto(text, stored=(WEIGHTS * 9).astype(np.int8), scale=np.float32(0.1), **ints)

    checked = check(tmp_path, model, ["p"])

    last = checked.graphs.staged.parts[-1]
    assert sorted(names(last.model.graph.inputs)) == ["p", "s"]
    assert last.profiles[0]["s"].values.model_dump() == {
        "min": [1, 16],
        "opt": [8, 16],
        "max": [32, 16],
    }


def test_a_size_that_does_not_grow_with_the_input_never_enters_a_plan(tmp_path):
    text = """(float[n, 16] x) => (float[m, 16] y) {
        s = Shape<end=1>(x)  r = Mod(s, four)  [a] a = MatMul(x, w)
        [p] p = Slice(a, zero, r, zero)  [b] y = MatMul(p, w)
    }"""
    model = proto(text, w=WEIGHTS, four=np.int64([4]), zero=np.int64([0]))

    checked = check(tmp_path, model, ["p"], dim="n:1:5:9")

    assert "b" in checked.report.stages[-1].nodes
    assert checked.report.stages[-1].backend == ORT
    agrees(tmp_path, model, checked, x=WEIGHTS[:7])


def test_a_sequence_stays_inside_one_stage(tmp_path):
    text = """(float[4, 16] x) => (float[4, 16] y) {
        [a] a = MatMul(x, w)  [make] s = SequenceConstruct(a, a)  [first] f = SequenceAt(s, zero)
        [b] b = MatMul(f, w)  [more] t = SequenceInsert(s, b)  [last] y = SequenceAt(t, two)
    }"""
    model = proto(text, w=WEIGHTS, zero=np.int64(0), two=np.int64(2))

    checked = check(tmp_path, model, repair=False)

    assert layout(checked.report) == [(TRT, ["a"]), (ORT, ["make", "first", "b", "more", "last"])]
    agrees(tmp_path, model, checked, x=WEIGHTS[:4])


def test_a_random_tensor_is_drawn_once_for_all_stages(tmp_path):
    text = """(float[16, 16] x) => (float[16, 16] y) {
        r = RandomNormal<shape=[16, 16]>()  a = Add(x, r)  [p] p = Neg(a)  y = Add(p, r)
    }"""

    ((y,),) = run_stages(tmp_path, check(tmp_path, proto(text), ["p"]), [{"x": WEIGHTS}])

    np.testing.assert_allclose(y, -WEIGHTS, atol=1e-5)


def test_outputs_may_be_inputs_weights_and_tensors_that_cross(tmp_path):
    text = """(float[n, 16] x)
    => (float[n, 16] x, float[16, 16] w, float[n, 16] a, float[n, 16] y) {
        a = MatMul(x, w)  [p] y = Abs(a)
    }"""
    model = proto(text, w=WEIGHTS)

    agrees(tmp_path, model, check(tmp_path, model, ["p"]), x=WEIGHTS[:3])


def test_a_refused_node_inside_a_branch_takes_the_branch_with_it(tmp_path):
    text = """(float[n, 16] x, bool c) => (float[n, 16] y) {
        [a] a = MatMul(x, w)
        [if] y = If(c) <then_branch = t () => (u) { [p] u = Abs(a) },
                        else_branch = e () => (v) { v = Neg(a) }>
    }"""
    model = proto(text, w=WEIGHTS)

    checked = check(tmp_path, model, ["p"])

    assert layout(checked.report) == [(TRT, ["a"]), (ORT, ["if"])]
    agrees(tmp_path, model, checked, x=WEIGHTS, c=np.array(True))


def test_the_dla_stays_inside_a_stage(tmp_path):
    text = """(float[1, 64, 32, 32] x) => (float[1, 64, 32, 32] y) {
        [conv] c = Conv<pads = [1, 1, 1, 1]>(x, w)  [last] y = Neg(c)
    }"""
    model = proto(text, w=np.full((64, 64, 3, 3), 0.01, np.float32))

    report = check(tmp_path, model, ["last"], target="orin-10", placement="dla-prefer").report
    strict = check(tmp_path, model, ["last"], target="orin-10", placement="dla-only").report

    assert layout(report) == [(TRT, ["conv"]), (ORT, ["last"])]
    assert [report.placement.nodes[name].device for name in ("conv", "last")] == ["dla", "cpu"]
    assert 0.9 < report.placement.dla_work_share <= report.stages[0].work_share
    assert strict.stages == []


class TestFp64:
    @pytest.mark.parametrize("dtype", ["double", "int64"])
    def test_arithmetic_on_data_stays_off_the_target(self, tmp_path, dtype):
        report = check(tmp_path, seconds_between(dtype)).report

        assert report.verdict == "supported"
        assert [stage.backend for stage in report.stages] == [ORT, TRT]
        assert "sub" in report.stages[0].nodes
        codes = [finding.code for finding in report.findings]
        assert ("fp64-kept" in codes, "fp64-as-fp32" in codes) == (True, False)

    def test_precision_narrows_it(self, tmp_path):
        report = check(tmp_path, seconds_between(), precision="fp32").report

        assert [stage.backend for stage in report.stages] == [TRT]
        assert [port.datatype for port in report.inputs] == ["FP64", "FP64"]
        assert [rewrite.code for rewrite in report.rewrites] == ["converted-precision"]

    def test_an_input_that_is_only_cast_to_fp32_needs_no_stage(self, tmp_path):
        model = proto("(double[n] x) => (float[n] y) { f = Cast<to=1>(x)  y = Neg(f) }")

        assert [stage.backend for stage in check(tmp_path, model).report.stages] == [TRT]

    @pytest.mark.parametrize("source", ["Identity(t)", "Add(t, t)", "Mul(t, size)"])
    def test_an_output_from_constants_and_sizes_passes_no_plan(self, tmp_path, source):
        model = proto(f"""(float[n] x) => (float[n] y, double z) <double t = {{1800000030}}> {{
            y = Neg(x)  count = Size(x)  size = Cast<to=11>(count)  z = {source}
        }}""")

        parts = check(tmp_path, model).graphs.staged.parts

        assert [names(part.model.graph.outputs) for part in parts if not part.on_target] == [["z"]]

    def test_an_input_that_is_handed_back_passes_no_plan(self, tmp_path):
        model = proto("(double[n] x) => (float[n] y, double[n] x) { y = Cast<to=1>(x) }")

        (part,) = check(tmp_path, model).graphs.staged.parts

        assert names(part.model.graph.outputs) == ["y"]


def test_a_fall_back_is_offered_only_for_nodes_that_onnx_runtime_loads(tmp_path):
    text = """(float[n, 2, 2] x) => (float[n] y) {
        [det] d = Det(x)  [own] y = com.example.Mystery(d)
    }"""

    report = check(tmp_path, proto(text)).report

    assert {found.node: "fallback" in found.fix for found in report.blockers} == {
        "det": True,
        "own": False,
    }
    assert report.stages == []


def test_the_offer_names_the_setting_that_would_serve_the_model(tmp_path):
    mostly_refused = proto("(float[n, 8, 8] x) => (float[n] y) { d = Det(x)  y = Neg(d) }")

    (easy,), (hard,) = (check(tmp_path, m).report.blockers for m in (sandwich(), mostly_refused))

    assert easy.fix.endswith("as fallback=auto does by default.")
    assert hard.fix.endswith("Or serve the model with fallback=cpu.")
