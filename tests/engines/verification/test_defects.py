"""The user's samples, and models that are useless however rightly they are computed."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.verification_harness import default_profiles, verify_on_onnxruntime
from engines.inputs.cases import Budget
from engines.records.options import Options
from engines.verification.defects import NanWatch
from engines.verification.rounding import RoundingEngine
from engines.verification.verifier import verify
from tests.cases.graphs import graph
from tests.engines.verification.test_verification import W, floats, omitted, refuse, verify_with

NEGATION = "(float[n,4] x) => (y) { y = Neg(x) }"
LOOKUP = "(int64[n,3] ids) => (y) { [lookup] y = Gather(table, ids) }"


def verify_plan(model, kernels, samples, **keywords):
    """On a backend that takes only the shapes of its profile, as a plan does."""
    engine, profiles = RoundingEngine(model, kernels), default_profiles(model)
    engine.traits = replace(engine.traits, bound_to_ranges=True)
    return verify(model, model, engine, refuse, profiles, Options(), samples, **keywords)


class TestSamples:
    def test_a_sample_adds_to_the_generated_cases(self):
        kernels = {"Neg": lambda x: -x if len(x) < 9 else x}

        record = verify_with(graph(NEGATION), kernels, {"x": floats(2, 4)})

        assert record.reason.startswith("With the largest shapes")
        assert (record.cases[0].name, record.inputs, record.seed) == ("the sample", "sample", 0)

    def test_rows_beyond_a_plans_range_run_in_pieces_and_each_sample_has_a_turn(self):
        samples = [{"x": floats(70, 4)}, {"x": floats(3, 4)}]

        record = verify_plan(graph(NEGATION), {}, samples)

        assert [case.name for case in record.cases[:4]] == [
            "rows 0 to 31 of sample 1",
            "sample 2",
            "rows 32 to 63 of sample 1",
            "rows 38 to 69 of sample 1",
        ]

    def test_a_sample_that_is_too_long_for_a_plan_rejects_nothing(self):
        model = graph("(float[1,n] x) => (y) { y = Neg(x) }")

        record = verify_plan(model, {}, [{"x": floats(1, 100_000)}])

        assert (record.passed, record.inputs) == (True, "generated")
        assert "beyond the ranges" in omitted(record)

    def test_a_row_beyond_the_references_budget_must_still_run(self, tmp_path):
        model, ids = graph(LOOKUP, table=floats(10, 4)), np.ones((100, 3), np.int64)
        ids[-1] = 50

        record = verify_on_onnxruntime(model, tmp_path, {"ids": ids}, budget=Budget(samples=0))

        assert record.reason.startswith("The model cannot run rows 68 to 99 of the sample.")
        assert [case.name for case in record.cases] == ["rows 0 to 31 of the sample"]

    def test_a_plan_that_checks_no_index_still_cannot_run_the_sample(self):
        unchecked = {("", "Gather"): lambda table, ids: table.take(ids, 0, mode="clip")}
        model = graph(LOOKUP, table=floats(10, 4))

        record = verify_plan(model, unchecked, [{"ids": np.int64([[1, 2, 50]])}])

        assert record.passed is False
        assert 'cannot run the sample. The reference cannot run Gather "lookup"' in record.reason

    def test_a_sample_must_run_where_the_reference_can_compare_nothing(self, tmp_path):
        text = "(int64[n] i) => (y) { r = RandomNormalLike(table)  y = Gather(r, i) }"

        record = verify_on_onnxruntime(graph(text, table=W), tmp_path, {"i": np.int64([50])})

        assert record.passed is False

    def test_a_first_axis_that_holds_no_rows_is_no_reason_to_reject(self, tmp_path):
        model = graph("(float[n] x, int64[2] i) => (y) { y = Gather(x, i) }")
        sample = {"x": floats(5000), "i": np.int64([0, 4999])}

        assert verify_on_onnxruntime(model, tmp_path, sample).passed


class TestNan:
    BROKEN = np.where(np.arange(256).reshape(16, 16) == 3, np.float32(np.nan), W)

    @pytest.mark.parametrize(
        ("nodes", "part"),
        [
            ("h = MatMul(x, w)  y = Softmax(h)", "NaN for"),
            ("y = MatMul(x, w)", "NaN in 1 of its 16 elements for"),
            ("o = Sub(x, x)  y = Div(o, o)", "NaN for"),
        ],
    )
    def test_an_element_that_is_nan_for_every_input_rejects(self, nodes, part, tmp_path):
        model = graph(f"(float[n,16] x) => (z, y) {{ z = Neg(x)  {nodes} }}", w=self.BROKEN)

        record = verify_on_onnxruntime(model, tmp_path)

        assert record.passed is False
        assert f'Output "y" is {part} every input' in record.reason

    @pytest.mark.parametrize("w", [BROKEN, W * np.nan], ids=["one", "all"])
    @pytest.mark.parametrize(
        "nodes",
        [
            "p = Softmax(h)  [hides] y = ArgMax<axis=1>(p)",
            "[hides] g = Greater(h, zero)  y = Where(g, h, zero)",
            "[hides] y = Less(zero, h)",
            "[hides] g = IsNaN(h)  y = Where(g, zero, h)",
            "[hides] q = QuantizeLinear(h, step)  y = DequantizeLinear(q, step)",
        ],
    )
    def test_so_does_one_that_never_reaches_an_output(self, nodes, w, tmp_path):
        text = f"(float[n,16] x) => (y) {{ h = MatMul(x, w)  {nodes} }}"
        model = graph(text, w=w, zero=np.float32(0), step=np.float32(0.02))

        record = verify_on_onnxruntime(model, tmp_path)

        assert record.passed is False
        assert '"hides" is given NaN for every input' in record.reason

    @pytest.mark.parametrize(
        "nodes",
        [
            "h = Sqrt(x)  y = Greater(h, w)",
            "m = Mul(x, w)  h = Div(m, m)  y = Greater(h, w)",
            "o = Sub(x, x)  h = Div(o, o)  g = IsNaN(h)  y = Where(g, x, h)",
        ],
    )
    def test_a_model_may_make_nan_and_drop_it(self, nodes, tmp_path):
        model = graph(f"(float[n,4] x) => (y) {{ {nodes} }}", w=np.float32([0, 2, 2, 2]))

        assert verify_on_onnxruntime(model, tmp_path).passed

    def test_nan_that_comes_and_goes_with_the_inputs_does_not(self, tmp_path):
        text = "(float[1,999] a, float[1,999] b) => (y) { d = Sub(a, b)  y = Sqrt(d) }"

        assert verify_on_onnxruntime(graph(text), tmp_path).passed

    def test_a_sample_clears_a_model_that_needs_particular_values(self, tmp_path):
        text = "(float[n] x) => (y) { d = Sub(x, k)  y = Log(d) }"
        model = graph(text, k=np.float32(1000))

        assert verify_on_onnxruntime(model, tmp_path / "a").passed is False
        assert verify_on_onnxruntime(model, tmp_path / "b", {"x": np.float32([2000])}).passed


class TestRuinedQuantization:
    PAIR = "[pair] q = QuantizeLinear(h, s, z)  d = DequantizeLinear(q, s, z)"

    def verdict(self, nodes, scale, zero=0, x=None):
        weights = {"w": W, "s": np.float32(scale), "z": np.int8(zero), "one": np.float32(0.02)}
        weights |= {"o": np.int8(0), "v": (W * 100).astype(np.int8)}
        weights |= {"bias": floats(16) * 500, "low": np.float32(-20)}
        model = graph(f"(float[n,16] x) => (y) {{ {nodes} }}", **weights)
        return verify_with(model, {}, {"x": floats(4, 16) if x is None else x})

    @pytest.mark.parametrize(
        ("scale", "words"), [(1000, "too coarse"), (4, "too coarse"), (1e-5, "saturates")]
    )
    @pytest.mark.parametrize(
        "nodes",
        [
            f"h = MatMul(x, w)  {PAIR}  y = MatMul(d, w)",
            f"h = MatMul(x, w)  {PAIR}  y = ArgMax<axis=1>(d)",
            f"h = Identity(w)  {PAIR}  m = MatMul(x, d)  y = Softmax(m)",
            """a = QuantizeLinear(x, one, o)  [pair] q = QLinearMatMul(a, one, o, v, one, o, s, z)
                y = DequantizeLinear(q, s, z)""",
        ],
        ids=["scores", "labels", "weights", "QLinearMatMul"],
    )
    def test_a_scale_that_leaves_nothing_of_the_sample_rejects(self, nodes, scale, words):
        assert self.verdict(nodes, 0.04).passed

        record = self.verdict(nodes, scale * (3 if "QLinear" in nodes else 1))

        assert record.passed is False
        assert 'Linear "pair"' in record.reason.replace("MatMul", "")
        assert words in record.reason

    @pytest.mark.parametrize("rows", [1, 4, 100])
    @pytest.mark.parametrize("scale", [0.04, 4, 1000])
    def test_a_bias_is_no_signal(self, scale, rows):
        nodes = f"h = Identity(x)  {self.PAIR}  y = Gemm(d, w, bias)"

        assert self.verdict(nodes, scale, x=floats(rows, 16)).passed is (scale < 1)

    @pytest.mark.parametrize("rows", [1, 4])
    @pytest.mark.parametrize(
        "nodes",
        [
            f"h = Add(x, low)  {PAIR}  y = Identity(d)",
            f"h = Add(x, low)  {PAIR}  y = MatMul(d, w)",
            f"h = Identity(x)  {PAIR}  y = Gemm(d, w, bias)",
        ],
    )
    def test_a_quantizer_that_lets_nothing_through_is_no_relu(self, nodes, rows):
        record = self.verdict(nodes, 0.02, zero=-128, x=-abs(floats(rows, 16)))

        assert record.passed is False
        assert "saturates" in record.reason

    def test_a_dead_relu_beside_a_live_path_is_no_loss(self):
        assert self.verdict(f"h = Add(x, low)  {self.PAIR}  y = Add(d, x)", 0.02, -128).passed

    def test_a_relu_that_is_left_to_the_quantizer_is_no_loss(self):
        nodes = f"h = MatMul(x, w)  {self.PAIR}  y = MatMul(d, w)"

        assert self.verdict(nodes, 0.02, zero=-128).passed

    def test_a_loss_that_the_outputs_do_not_feel_is_none(self):
        nodes = f"h = Mul(x, one)  {self.PAIR}  y = Add(d, x)"

        assert self.verdict(nodes, 1).passed

    def test_a_silent_sample_has_no_signal_to_lose(self):
        nodes = f"h = MatMul(x, w)  {self.PAIR}  y = MatMul(d, w)"

        assert self.verdict(nodes, 0.04, x=np.zeros((1, 16), np.float32)).passed


def test_a_nan_that_only_a_made_up_count_causes_rejects_nothing():
    text = """(float[2] x, int64 n) => (float[2] y) {
        enough = Greater(n, one)
        factor = Cast<to = 1>(enough)
        ratio = Div(factor, factor)
        y = Mul(x, ratio)
    }"""
    model, watch = graph(text, one=np.int64(1)), NanWatch()
    watch.see({"x": floats(2), "n": np.array(1)}, {"y": np.float32([np.nan] * 2)})

    assert watch.verdict(RoundingEngine(model)) is None
