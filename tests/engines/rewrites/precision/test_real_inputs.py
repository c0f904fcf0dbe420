"""What a builder gets must hold for inputs that the conversion has not seen.

The witness is onnx.reference, which computes each node in its own type.
"""

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from engines import pipeline
from engines.errors import BadOptions
from engines.inputs.cases import Budget
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from engines.rewrites.precision import survey
from engines.sandbox import admit
from engines.sandbox.steps import Admit
from tests.cases.graphs import proto

F16, F32 = np.float16, np.float32
RATES = (10000 ** -(np.arange(16) / 16)).astype(F32)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, F32)


@pytest.fixture
def submit(tmp_path):
    def run(model, *samples, **options):
        onnx.save(model, tmp_path / "model.onnx")
        paths = [tmp_path / f"{number}.npz" for number in range(len(samples))]
        for path, sample in zip(paths, samples, strict=True):
            np.savez(path, **sample)
        files = ModelFiles(tmp_path / "model.onnx")
        return Submission(files=files, options=Options.parse(options), samples=paths)

    return run


@pytest.fixture
def check(submit):
    def run(model, *samples, **options):
        checked = pipeline.check(submit(model, *samples, **options), TARGETS["tensorrt-rtx"])
        assert [found.message for found in checked.report.blockers] == []
        return checked

    return run


def answer(model, x):
    if isinstance(model, ir.Model):
        model = ir.to_proto(ir.external_data.load_to_model(model))
    inputs = x if isinstance(x, dict) else {model.graph.input[0].name: x}
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, inputs)[0]


def assert_holds(checked, model, x, share=5e-3):
    wanted = answer(model, x)
    found = answer(checked.graphs.final.model, x)
    assert np.isfinite(wanted).all()
    np.testing.assert_allclose(found, wanted, rtol=0, atol=share * np.abs(wanted).max())


def kept(checked):
    return [rewrite.node for rewrite in checked.report.rewrites if rewrite.code == "kept-fp32"]


NORMS = {
    "sum": "s = Mul(x, x)  t = ReduceSum(s, last)  n = Sqrt(t)  y = Div(x, n)",
    "mean": "s = Mul(x, x)  t = ReduceMean<axes=[-1]>(s)  n = Sqrt(t)  y = Div(x, n)",
    "reciprocal": "t = ReduceSumSquare<axes=[-1]>(x)  r = Reciprocal(t)  n = Sqrt(r) y = Mul(x, n)",
    "length": "n = ReduceL2<axes=[-1]>(x)  y = Div(x, n)",
    "operator": "y = LpNormalization(x)",
    "product": "t = Transpose(x)  p = MatMul(x, t)  m = ReduceMax(p)  n = Sqrt(m)  y = Div(x, n)",
    "einsum": 't = Einsum<equation="bi,bi->b">(x, x)  u = Unsqueeze(t, last)  y = Div(x, u)',
}


def normaliser(form, declared):
    name = declared.split()[1]
    text = f"({declared}) => (float[] y) {{ x = Cast<to=1>({name})  {NORMS[form]} }}"
    return proto(text, 17, last=[-1])


@pytest.mark.parametrize("form", NORMS)
@pytest.mark.parametrize("level", [200, 255])
def test_pixels_from_0_to_255_need_no_sample(check, form, level):
    model = normaliser(form, "float[batch,64] pixels")

    assert_holds(check(model, precision="fp16"), model, np.full((1, 64), level, F32))


@pytest.mark.parametrize("form", NORMS)
@pytest.mark.parametrize(
    ("declared", "dtype"),
    [("float[1,400] audio", F32), ("float[1,n] input", F32), ("int32[1,400] pcm", np.int32)],
)
def test_16_bit_audio_needs_no_sample(check, form, declared, dtype):
    model = normaliser(form, declared)
    tone = (30000 * np.sin(np.arange(400) / 5))[None].astype(dtype)

    assert_holds(check(model, precision="fp16"), model, tone)


@pytest.mark.parametrize("pair", ["a, b", "b, c", "a, c"])
@pytest.mark.parametrize(("shape", "levels"), [((1, 2), (255, 0)), ((1, 1, 200), (9000, -9000))])
def test_the_difference_of_any_two_inputs_holds(check, pair, shape, levels):
    declared = ", ".join(f"float{list(shape)} {name}" for name in "abc")
    text = f"({declared}) => (float[] y) {{ d = Sub({pair})  s = Mul(d, d)  y = ReduceSum(s) }}"
    given = dict.fromkeys("abc", 0) | dict(zip(pair.split(", "), levels, strict=True))
    model, inputs = proto(text), {name: np.full(shape, x, F32) for name, x in given.items()}

    assert_holds(check(model, precision="fp16"), model, inputs)


GUARDED = {
    "inverse": "a = Abs(x)  g = Add(a, eps)  r = Reciprocal(g)  y = Mul(x, r)",
    "power": "a = Abs(x)  g = Add(a, eps)  r = Pow(g, minus)  y = Mul(x, r)",
    "quotient": "a = Abs(x)  g = Add(a, eps)  y = Div(x, g)",
    "log": "a = Abs(x)  g = Max(a, eps)  y = Log(g)",
}


@pytest.mark.parametrize("form", GUARDED)
@pytest.mark.parametrize("eps", [F32(1e-10), np.full(4, 1e-8, F32)], ids=["scalar", "vector"])
@pytest.mark.parametrize("samples", [[], [{"x": floats(2, 4)}]], ids=["no sample", "sample"])
def test_zeros_hold(check, form, eps, samples):
    model = proto(f"(float[2,4] x) => (float[] y) {{ {GUARDED[form]} }}", eps=eps, minus=F32(-1))

    assert_holds(check(model, *samples, precision="fp16"), model, F32([[0] * 4, [1, 2, 0, 4]]))


@pytest.mark.parametrize("form", ["inverse", "quotient", "log"])
def test_a_zero_that_no_trace_has_seen_holds(check, form):
    text = f"(float[1,2] i) => (float[] y) {{ x = Sub(i, k)  {GUARDED[form]} }}"
    model = proto(text, k=F32(17), eps=F32([1e-10, 1e-9]))

    assert_holds(check(model, precision="fp16"), model, F32([[17, 2]]))


@pytest.mark.parametrize("name", ["masked_image", "mask_image", "state", "past_frames", "h"])
def test_a_name_alone_does_not_excuse_an_input_from_pixels(check, name):
    text = f"""(float[1,64] {name}, float[1,1] action) => (float[] z) {{
        x = MatMul({name}, w)  {NORMS["sum"]}  z = Add(y, action) }}"""
    model = proto(text, w=floats(64, 8) / 4, last=[-1])
    inputs = {name: np.full((1, 64), 200, F32), "action": F32([[0]])}

    assert_holds(check(model, precision="fp16"), model, inputs)


def test_a_state_that_the_model_gives_back_and_a_mask_are_not_held_to_pixels(check):
    text = """(float[1,8] x, float[1,8] state, float[1,8] mask) => (float[] y, float[] new) {
        t = Tanh(x)  s = Mul(state, state)  m = Mul(mask, mask)  new = Mul(s, m)  y = Add(t, s) }"""

    assert kept(check(proto(text), precision="fp16")) == []


@pytest.mark.parametrize("row", [np.eye(32)[5] * 400, np.full(32, 90)])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_one_unusual_row_of_a_table_holds(check, row, axis):
    table = floats(3000, 32)
    table[1234], table[99, 0] = row, 100
    text = f"""(int64[4] ids) => (float[] y) {{
        e = Gather<axis={axis}>(table, ids)  x = Transpose<perm=[{axis}, {1 - axis}]>(e)
        {NORMS["sum"]} }}"""
    model = proto(text, table=table.T if axis else table, last=[-1])

    assert_holds(check(model, precision="fp16"), model, np.full(4, 1234), 1e-2)


@pytest.mark.parametrize(
    ("nodes", "level", "has_sample"),
    [
        ("y = Conv<strides=[512]>(audio, faint)", 30000, False),
        ("y = MatMul(audio, columns)", 30000, False),
        ("c = Conv<strides=[512]>(audio, basis)  y = Mul(c, c)", 0.8, True),
    ],
)
def test_a_tone_at_the_pitch_of_a_filter_holds(check, nodes, level, has_sample):
    tones = np.cos(np.outer([64, 300], np.arange(2048)) * np.pi / 1024).astype(F32)
    basis = (tones * F32(np.hanning(2048)))[:, None]
    text = f"(float[1,1,2048] audio) => (float[] y) {{ {nodes} }}"
    model = proto(text, basis=basis, faint=basis / 200, columns=basis[:, 0].T / 200)

    checked = check(model, *[{"audio": floats(1, 1, 2048) / 10}] * has_sample, precision="fp16")

    assert_holds(checked, model, tones[:1, None] * F32(level))


def test_a_padding_row_of_zeros_holds(check):
    table = floats(3000, 4)
    table[1234] = 0
    text = f"(int64[4] ids) => (float[] y) {{ x = Gather(table, ids)  {GUARDED['power']} }}"
    model = proto(text, table=table, eps=F32(1e-8), minus=F32(-1))

    assert_holds(check(model, precision="fp16"), model, np.array([1234, 7, 8, 9]))


def test_a_front_end_that_undoes_any_scale_holds_audio_under_any_name(check):
    text = f"(float[n,64] x) => (float[] z) {{ {NORMS['sum']}  [layer] z = MatMul(y, w) }}"
    model = proto(text, last=[-1], w=floats(64, 8))

    checked = check(model, precision="fp16")

    assert_holds(checked, model, floats(2, 64) * 10000)
    assert "layer" not in kept(checked)


def stack(layers, gain, ending="y = Identity(h{})"):
    nodes = [f"p{i} = MatMul(h{i}, w)  h{i + 1} = Relu(p{i})" for i in range(layers)]
    text = f"(float[n,16] h0) => (float[] y) {{ {' '.join(nodes)} {ending.format(layers)} }}"
    return proto(text, w=np.eye(16, dtype=F32) * F32(gain), small=np.eye(16, dtype=F32) / 8000)


def test_a_deep_network_that_gives_nonsense_for_raw_pixels_stays_in_fp16(check):
    assert kept(check(stack(20, 1.4), precision="fp16")) == []


@pytest.mark.parametrize("model", [stack(2, 30), stack(20, 1.4, "y = MatMul(h{}, small)")])
def test_any_other_network_holds_raw_pixels(check, model):
    assert_holds(check(model, precision="fp16"), model, np.full((1, 16), 255, F32), 2e-2)


def test_a_network_on_features_is_not_held_to_the_scale_of_audio(check):
    assert kept(check(stack(2, 3), precision="fp16")) == []


@pytest.mark.parametrize("form", NORMS)
def test_a_sample_that_is_shorter_than_the_range_does_not_hide_a_long_sum(check, form):
    model, clip = normaliser(form, "float[batch,samples] audio"), floats(1, 160000)

    checked = check(model, {"audio": clip[:, :16000]}, precision="fp16")

    assert_holds(checked, model, clip)


@pytest.mark.parametrize("form", NORMS)
def test_a_sum_holds_the_samples_scale_at_a_length_that_no_run_had(check, form):
    model, clip = normaliser(form, "float[1,n] input"), floats(1, 4000) * 10

    checked = check(model, {"input": clip[:, :50]}, precision="fp16", dim="n:1:50:4000")

    assert_holds(checked, model, clip)


def test_a_length_beyond_the_budget_is_allowed_for(check, monkeypatch):
    monkeypatch.setattr(survey, "_BUDGET", Budget(usual=1e8, largest=1e8))
    text = """(float[1,n] x) => (float[] y) {
        t = Sigmoid(x)  u = Mul(t, k)  [sum] y = Einsum<equation="bi->b">(u) }"""
    model = proto(text, k=F32(2e-4))

    assert kept(check(model, precision="fp16", dim="n:1:8:4000")) == []
    assert kept(check(model, precision="fp16", dim="n:1:8:2000000000")) == ["sum"]


@pytest.mark.parametrize(
    "nodes",
    [
        "y = ReduceMean<axes=[0]>(t)",
        "y = ReduceSum(t, first)",
        "y = ReduceL2<axes=[0]>(t)",
        "y = CumSum(t, zero)",
    ],
)
def test_a_long_sum_does_not_stall_though_its_result_would_fit(check, nodes):
    text = f"(float[frames,2] x) => (float[] y) {{ t = Sigmoid(x)  {nodes} }}"
    model = proto(text, 17, first=[0], zero=0)

    checked = check(model, precision="fp16", dim="frames:1:8:8000")

    assert_holds(checked, model, floats(8000, 2))


def test_a_softmax_over_more_terms_than_fp16_can_count_holds(check):
    model = proto("(float[1,n] x) => (float[] y) { t = Tanh(x)  y = Softmax(t) }")

    checked = check(model, precision="fp16", dim="n:1:8:200000")

    assert_holds(checked, model, np.zeros((1, 200000), F32))


def test_a_branch_that_no_generated_input_takes_holds_too(check):
    text = f"""(float[n,64] x, int64 mode) => (float[] z) {{ rare = Equal(mode, magic)
        z = If(rare) < then_branch = t () => (float[n,64] y) {{ {NORMS["sum"]} }},
                       else_branch = e () => (float[n,64] w) {{ [plain] w = Neg(x) }} > }}"""

    checked = check(proto(text, magic=77, last=[-1]), precision="fp16")

    inputs = {"x": np.full((1, 64), 200, F32), "mode": np.array(77)}
    (found,) = ReferenceEvaluator(ir.to_proto(checked.graphs.final.model)).run(None, inputs)
    np.testing.assert_allclose(found, 1 / 8, rtol=5e-3)
    assert "plain" not in kept(checked)


def test_a_quiet_sample_adds_to_the_generated_inputs(check):
    model = proto(
        f"(float[n,64] h) => (float[] y) {{ x = Mul(h, k) {NORMS['sum']} }}", k=F32(90), last=[1]
    )

    checked = check(model, {"h": floats(2, 64) / 100}, precision="fp16")

    assert_holds(checked, model, floats(2, 64))


@pytest.mark.parametrize("square", ["Mul(x, x)", "Pow(x, two)"])
def test_a_mean_of_squares_that_overflow_holds_a_row_far_louder_than_any_traced(check, square):
    text = f"""(float[n,64] x) => (float[] z) {{ s = {square}  m = ReduceMean(s, last)
        g = Add(m, eps)  r = Sqrt(g)  y = Div(x, r)  [after] z = Neg(y) }}"""
    model, row = proto(text, two=F32(2), last=[-1], eps=F32(1e-6)), np.eye(1, 64, dtype=F32)

    checked = check(model, {"x": row * 400}, precision="fp16")

    assert_holds(checked, model, row * 2800)
    assert "after" not in kept(checked)


def test_every_sample_counts(check):
    model, loud = normaliser("sum", "float[n,8] input"), floats(2, 8) * 900

    checked = check(model, {"input": floats(2, 8)}, {"input": loud}, precision="fp16")

    assert_holds(checked, model, loud)


ANGLES = {
    "input": "p = Cast<to=1>(x)  u = Unsqueeze(p, last)  a = Mul(u, rates)",
    "product": """p = Cast<to=1>(x)  u = Unsqueeze(p, last)  r = Unsqueeze(rates, first)
        m = MatMul(u, r)  a = Concat<axis=-1>(m, m)""",
    "einsum": 'p = CastLike(x, rates)  a = Einsum<equation="bi,j->bij">(p, rates)',
    "computed rates": """l = Log(rates)  r = Exp(l)  s = Add(x, one)  p = Cast<to=1>(s)
        u = Unsqueeze(p, last)  a = Mul(u, r)""",
    "size": """s = Shape(x)  n = Gather(s, one)  i = Range(one, n, one)  p = Cast<to=1>(i)
        u = Unsqueeze(p, last)  a = Mul(u, rates)""",
    "counted mask": """b = Less(x, many)  f = Cast<to=1>(b)  p = CumSum(f, one)
        u = Unsqueeze(p, last)  a = Mul(u, rates)""",
    "stored positions": """s = Shape<start=1>(x)  i = Slice(stored, first, s)  p = Cast<to=1>(i)
        u = Unsqueeze(p, last)  a = Mul(u, rates)""",
    "branch": """p = Cast<to=1>(x)  u = Unsqueeze(p, last)  s = Size(x)  q = Less(s, many)
        b = If(q) < then_branch = t () => (float[n,m,1] v) { v = Neg(u) },
                    else_branch = e () => (float[n,m,1] w) { w = Abs(u) } >  a = Mul(b, rates)""",
}


@pytest.mark.parametrize("form", ANGLES)
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_positions_stay_exact_until_they_are_bounded(check, form, precision):
    text = f"(int64[n,m] x) => (float[] y) {{ {ANGLES[form]}  c = Cos(a)  [after] y = Add(c, c) }}"
    model = proto(
        text, last=[-1], first=[0], one=1, many=10**6, rates=RATES, stored=np.arange(4096)
    )

    checked = check(model, precision=precision, dim="m:2:4:8")

    assert_holds(checked, model, np.arange(4096)[None], 1e-2)
    assert "after" not in kept(checked)


def test_a_timestep_that_is_sent_as_a_float_stays_exact(check):
    model = proto("(float[n,1] t) => (float[] y) { a = Mul(t, rates)  y = Sin(a) }", rates=RATES)

    assert_holds(check(model, precision="fp16"), model, F32([[998.7]]))


def test_a_mask_and_an_index_are_no_counts(check):
    text = """(int64[n,4] ids, int64[n,4] mask) => (float[] y) {
        e = Gather(table, ids)  f = Cast<to=1>(mask)  m = Mul(e, f)  y = Tanh(m) }"""

    assert kept(check(proto(text, table=floats(50)), precision="fp16")) == []


def half_normaliser(form="mean"):
    text = f"(float16[n,64] x) => (float16[] z) {{ {NORMS[form]}  [after] z = Neg(y) }}"
    return proto(text, 17, last=[-1])


@pytest.mark.parametrize("form", ["sum", "mean", "reciprocal", "length", "operator", "product"])
@pytest.mark.parametrize("with_sample", [False, True])
def test_a_file_that_overflows_in_its_own_fp16_is_repaired(check, form, with_sample):
    x = np.full((2, 64), 3000 if with_sample else 250, F16)

    checked = check(half_normaliser(form), *[{"x": x}] * with_sample)

    wanted = -answer(normaliser(form, "float[n,64] input"), x.astype(F32))
    for part in (checked.graphs.final, checked.graphs.repaired):
        found = answer(part.model, x)
        assert found.dtype == F16
        np.testing.assert_allclose(found, wanted, rtol=5e-3)
    assert kept(checked)
    assert "after" not in kept(checked)


def test_a_conversion_does_not_undo_that_repair(check):
    text = f"""(float[n,64] i) => (float[] z) {{ [first] a = Abs(i)  x = Cast<to=10>(a)
        {NORMS["mean"]}  z = Cast<to=1>(y) }}"""
    x = np.full((2, 64), 300, F32)

    checked = check(proto(text, 17), {"i": x}, precision="fp16")

    np.testing.assert_allclose(answer(checked.graphs.final.model, x), 1, rtol=5e-3)
    assert len(kept(checked)) == len(set(kept(checked)))
    assert "first" not in kept(checked)


def test_an_fp16_file_is_left_alone_if_it_holds_or_repairs_are_off(check):
    sound = proto(
        "(float16[n,8] x) => (float16[] y) { h = MatMul(x, w)  y = Add(h, h) }", w=F16(floats(8, 8))
    )

    for checked in (check(sound), check(half_normaliser(), repair=False)):
        assert checked.graphs.final.model is checked.graphs.uploaded
        assert checked.report.rewrites == []


def named(kind="float"):
    text = f"""({kind}[2] x, bool c) => ({kind}[2] y) {{ a = Neg(x)  b = Abs(a)  d = Tanh(b)
        [branch] y = If(c) < then_branch = t () => ({kind}[2] p) {{ [inner] p = Relu(d) }},
                             else_branch = e () => ({kind}[2] q) {{ [other] q = Neg(d) }} > }}"""
    model = proto(text)
    for node, name in zip(model.graph.node, ["layer[0]/a", "layer0/a", "what?*"], strict=False):
        node.name = name
    return model


@pytest.mark.parametrize(("kind", "precision"), [("float", "fp16"), ("float16", "model")])
@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["layer[0]/a"], ["layer[0]/a"]),
        (["layer[0]/*"], ["layer[0]/a"]),
        (["layer[0-9]/a"], ["layer0/a"]),
        (["what?*", "inner"], ["what?*", "inner"]),
        (["*/a"], ["layer[0]/a", "layer0/a"]),
        (["branch"], ["inner", "other"]),
    ],
)
def test_keep_fp32_takes_names_as_typed_and_globs(check, kind, precision, patterns, names):
    checked = check(named(kind), precision=precision, keep_fp32=patterns)

    final = checked.graphs.final
    wide = [
        node.name
        for node in final.model.graph.all_nodes()
        if node.op_type not in ("Cast", "If")
        if final.facts[node.outputs[0]].dtype == ir.DataType.FLOAT
    ]
    assert wide == names
    assert [name for name in kept(checked) if name != "branch"] == names


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [("iner", 'Did you mean "inner"'), ("b", 'the node "layer0/a"'), ("z*", "lists the nodes")],
)
def test_a_name_that_matches_nothing_is_refused_at_the_upload(submit, pattern, hint):
    submission = submit(named(), keep_fp32=["inner", pattern])

    with pytest.raises(BadOptions, match=hint):
        admit.run(Admit(submission=submission), lambda _: None)
    with pytest.raises(BadOptions, match=r"keep_fp32.*no node matches"):
        pipeline.check(submission, TARGETS["cpu"])
