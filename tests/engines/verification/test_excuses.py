"""Each difference that is no fault, with a fault planted behind it."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.verification_harness import (
    default_profiles,
    onnxruntime_opener,
    verify_on_onnxruntime,
)
from benchmarks.verification_node_tests import Spoilt
from engines.graph import intake
from engines.records.options import Options
from engines.reference.evaluator import Evaluator
from engines.reference.kernels.vision import non_max_suppression
from engines.verification.rounding import RoundingEngine
from engines.verification.verifier import verify
from tests.cases.graphs import graph, proto
from tests.engines.verification.test_verification import (
    SAMPLE_ONLY,
    W,
    floats,
    omitted,
    refuse,
    verify_with,
)


def judge(model, kernels, sample, **keywords):
    return verify_with(model, kernels, sample, budget=SAMPLE_ONLY, **keywords)


class TestTheBackendIsNotItsOwnWitness:
    def test_a_power_beyond_a_double_is_settled_exactly(self, tmp_path):
        # ONNX Runtime takes an integer's power in FP64, unless the graph is adapted for it.
        model = graph("(int64[n,2] x, int64 p) => (int64[n,2] y) { [bad] y = Pow(x, p) }")
        reopen = onnxruntime_opener(tmp_path)
        sample = {"x": np.int64([[2**53 + 1, 3]]), "p": np.array(1)}

        record = verify(model, model, reopen(model), reopen, [], Options(), [sample])

        assert (record.passed, record.first_divergence) == (False, "bad")
        assert record.outputs["y"].max_abs_error == 1

    def test_where_the_references_own_rounding_goes_astray_fp64_decides(self):
        model = graph("(float[3] x) => (y) { y = CumSum(x, axis) }", axis=np.int64(0))
        sample = {"x": np.float32([2**24, 1, -(2**24)])}
        exact = {"CumSum": lambda x, axis: x.cumsum(dtype=float).astype(np.float32)}
        strict = Options(rtol=0, atol=0)

        assert Evaluator(model).run(sample)["y"][2] == 0
        assert judge(model, exact, sample, options=strict).passed


class TestQuantizers:
    ONE = """(float[n,16] x) => (y) { [bad] q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)  y = MatMul(d, w) }"""

    @staticmethod
    def deep(rows=32, layers=8):
        nodes = "  ".join(
            f"q{i} = QuantizeLinear(t{i}, s, z)  d{i} = DequantizeLinear(q{i}, s, z)  "
            f"m{i} = MatMul(d{i}, w)  t{i + 1} = Sin(m{i})"
            for i in range(layers)
        )
        text = f"(float[{rows},64] t0) => (y) {{ {nodes}  y = MatMul(t{layers}, w) }}"
        return graph(text, s=np.float32(0.03), z=np.int8(0), w=floats(64, 64) / 5)

    @staticmethod
    def rounding(offset):
        def quantize(x, s, z):
            return np.rint(x / s + offset).clip(-128, 127).astype(np.int8)

        return {"QuantizeLinear": quantize}

    @pytest.mark.parametrize(("offset", "passed"), [(0.01, True), (0.1, False), (-0.5, False)])
    def test_only_an_element_near_halfway_may_take_the_other_step(self, offset, passed):
        model = graph(self.ONE, s=np.float32(0.05), z=np.int8(0), w=W)

        record = verify_with(model, self.rounding(offset))

        assert (record.passed, record.first_divergence) == (passed, None if passed else "bad")

    def test_in_steps_the_errors_of_a_deep_graph_do_not_add_up(self):
        record = verify_with(self.deep(), self.rounding(0.005))

        assert (record.passed, record.not_compared) == (True, [])
        assert record.outputs["y"].max_rel_error < 1e-5

    @pytest.mark.parametrize("shows", [True, False])
    @pytest.mark.parametrize(
        "spoil",
        [
            lambda y: y + 1,
            lambda y: y + 0.03 * y.std(),
            lambda y: y * 1.03,
            lambda y: y[:, [1, 0, *range(2, y.shape[1])]],
            lambda y: np.concatenate([y[:-1], y[:1]]),
        ],
        ids=["plus one", "offset", "scale", "channels", "row"],
    )
    def test_a_fault_in_the_engine_that_serves_is_caught(self, spoil, shows):
        model = self.deep()
        engine = Spoilt(RoundingEngine(model), spoil)

        record = verify(model, model, engine, RoundingEngine if shows else refuse, [], Options())

        assert record.passed is False

    def test_on_a_cpu_the_noise_of_the_steps_excuses_nothing(self):
        model = self.deep()
        engine = Spoilt(RoundingEngine(model), lambda y: y * np.float32(1.002))

        assert verify(model, model, engine, RoundingEngine, [], Options()).passed is False

    def test_a_plan_that_shows_no_steps_is_held_to_their_noise(self):
        model = self.deep()
        engine = RoundingEngine(model, {("", "QuantizeLinear"): self.rounding(0.005).popitem()[1]})
        engine.traits = replace(engine.traits, bound_to_ranges=True)

        record = verify(model, model, engine, refuse, [], Options())

        assert record.passed, record.reason
        assert "did not show what it chose at QuantizeLinear" in omitted(record)

    @pytest.mark.parametrize(("offset", "passed"), [(0.005, True), (0.3, False)])
    def test_a_second_build_shows_a_fault_that_is_within_a_plans_noise(self, offset, passed):
        def opener(offset):
            return lambda graph: RoundingEngine(
                graph, {("", "QuantizeLinear"): self.rounding(offset).popitem()[1]}
            )

        model = self.deep()
        plan = opener(-0.005)(model)  # Each build has kernels of its own.
        plan.traits = replace(plan.traits, bound_to_ranges=True, least_precision="TF32")

        assert verify(model, model, plan, opener(offset), [], Options()).passed is passed

    @pytest.mark.parametrize(
        ("spoil", "words"),
        [
            (lambda y: y, None),
            (lambda y: y * np.float32(1.02), "is scaled"),
            (lambda y: y * np.float32(0.98), "is scaled"),
            (lambda y: y + np.float32(0.04 * y.std()) * np.resize([1, -1], 64), "along axis 1"),
            (lambda y: y + np.float32(0.1 * y.std()) * (np.arange(64) == 7), "along axis 1"),
        ],
        ids=["right", "larger", "smaller", "a bias", "one channel"],
    )
    def test_what_is_systematic_shows_through_the_noise_of_a_plan(self, spoil, words):
        model = self.deep(rows=256, layers=3)
        right = RoundingEngine(model, {("", "QuantizeLinear"): self.rounding(0.005).popitem()[1]})
        engine = Spoilt(right, lambda y: spoil(y).astype(np.float32))
        engine.traits = replace(right.traits, bound_to_ranges=True, least_precision="TF32")

        record = verify(model, model, engine, refuse, [], Options())

        assert record.passed is (words is None), record.reason
        assert words is None or words in record.reason

    def test_either_zero_point_of_a_symmetric_range_is_right(self):
        text = """(float[4] x) => (y) { q, s, z = DynamicQuantizeLinear(x)
            y = DequantizeLinear(q, s, z) }"""

        def with_zero(zero):
            def quantize(x):
                scale = np.ptp(x) / 255
                return (np.rint(x / scale) + zero).clip(0, 255).astype("u1"), scale, np.uint8(zero)

            sample = {"x": np.float32([-1, 1, 0.3, 0.5])}
            return judge(graph(text), {"DynamicQuantizeLinear": quantize}, sample).passed

        assert [*map(with_zero, range(126, 130))] == [False, True, True, False]


class TestSelections:
    BOXES = """(float[1,1,40] x) => (y) { s = Sigmoid(x)
        [bad] i = NonMaxSuppression(boxes, s, most, overlap)  y = Cast<to=1>(i) }"""

    def boxes(self):
        weights = {"most": np.int64([30]), "overlap": np.float32([0.3])}
        return graph(self.BOXES, boxes=abs(floats(1, 40, 4)), **weights)

    @pytest.mark.parametrize("x", [floats(1, 1, 40), floats(1, 1, 40).round()], ids=["", "tied"])
    @pytest.mark.parametrize(
        "wrong",
        [
            lambda b, s, n, t: non_max_suppression(b, s, n, t)[:-1],
            lambda b, s, n, t: non_max_suppression(b, s, n, t * 2),
            lambda b, s, n, t: non_max_suppression(b, -s, n, t),
        ],
        ids=["drops a box", "keeps overlaps", "prefers the worst"],
    )
    def test_right_scores_do_not_excuse_a_wrong_choice_of_boxes(self, wrong, x):
        record = judge(self.boxes(), {"NonMaxSuppression": wrong}, {"x": x})

        assert (record.passed, record.first_divergence) == (False, "bad")

    def test_tied_boxes_may_come_in_any_order(self):
        def last_first(boxes, scores, *settings):
            picks = non_max_suppression(boxes[:, ::-1], scores[..., ::-1], *settings)
            return picks * [1, 1, -1] + [0, 0, 39]

        record = judge(
            self.boxes(), {"NonMaxSuppression": last_first}, {"x": floats(1, 1, 40).round()}
        )

        assert record.passed, record.reason
        assert "is right too" in omitted(record)

    @pytest.mark.parametrize("reopen", [RoundingEngine, refuse])
    def test_a_choice_that_is_not_shown_excuses_only_what_it_can_change(self, reopen):
        model = self.boxes()
        engine = Spoilt(RoundingEngine(model), lambda y: y + 1)

        assert verify(model, model, engine, reopen, [], Options()).passed is False

    def test_right_inputs_do_not_excuse_a_wrong_nonzero(self):
        model = graph("(float[9] x) => (y) { e = Erf(x)  r = Relu(e)  [bad] y = NonZero(r) }")

        record = verify_with(model, {"NonZero": lambda x: np.array(np.nonzero(x))[:, 1:]})

        assert (record.passed, record.first_divergence) == (False, "bad")

    def test_a_split_vote_of_trees_may_go_either_way_and_no_other(self):
        given = proto("""(float[2,1] x) => (y, p) { y, p = ai.onnx.ml.TreeEnsembleClassifier<
            nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[0,0,0],
            nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[0.0,0.0,0.0],
            nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], class_treeids=[0,0],
            class_nodeids=[1,2], class_ids=[0,0], class_weights=[0.5,0.9],
            classlabels_int64s=[3,8]>(x) }""")
        given.opset_import.add(domain="ai.onnx.ml", version=1)
        model = intake.from_proto(given).model

        def labelling(*labels):
            engine = Spoilt(RoundingEngine(model), lambda y: y if y.ndim > 1 else np.int64(labels))
            sample = {"x": np.float32([[-1], [1]])}
            return verify(model, model, engine, refuse, [], Options(), [sample], budget=SAMPLE_ONLY)

        assert [labelling(*y).passed for y in [(3, 8), (8, 8), (3, 3)]] == [True, True, False]


class TestWhatOnnxLeavesUndefined:
    @pytest.mark.parametrize(
        ("node", "x", "right", "wrong"),
        [
            ("Relu(x)", [np.nan, 2, -1], [0, 2, 0], [0, 3, 0]),
            ("Max(x, one)", [np.nan, 2, -1], [1, 2, 1], [1, 2, -1]),
            ("ArgMax<axis=1>(x)", [[1, np.nan], [1, 2]], [[0], [1]], [[0], [0]]),
            ("Cast<to=2>(x)", [300, 2.5, 7], [255, 2, 7], [255, 2, 0]),
            ("ScatterElements(x, twice, x)", [1, 2, 3], [1, 2, 3], [1, 9, 3]),
            ("ScatterElements(x, twice, x)", [1, 2, 3], [1, 2, 3], [7, 2, 3]),
        ],
    )
    def test_only_the_undefined_elements_are_free(self, node, x, right, wrong):
        sample = {"x": np.float32(x)}
        text = f"(float{list(sample['x'].shape)} x) => (y) {{ y = {node} }}"
        model = graph(text, one=np.float32(1), twice=[0, 0, 2])
        dtype = Evaluator(model).run(sample)["y"].dtype

        def answering(y):
            kernel = {model.graph[0].op_type: lambda *_, **__: np.array(y, dtype)}
            return judge(model, kernel, sample).passed

        assert [answering(right), answering(wrong)] == [True, False]


class TestRecurrentLayers:
    @staticmethod
    def chaotic(op, gates, attributes="", ways=1):
        nodes = f"[bad] y, h = {op}<hidden_size=64{attributes}>(x, w, r)"
        w, r = floats(ways, 64 * gates, 16) / 10, floats(ways, 64 * gates, 64) * 0.3 * gates
        return graph(f"(float[120,2,16] x) => (y, h) {{ {nodes} }}", w=w, r=r)

    @pytest.mark.parametrize(
        "layer",
        [("RNN", 1), ("GRU", 3, ", layout=1"), ("LSTM", 4, ', direction="bidirectional"', 2)],
    )
    def test_a_layer_that_magnifies_rounding_is_judged_step_by_step(self, layer, tmp_path):
        record = verify_on_onnxruntime(self.chaotic(*layer), tmp_path)

        assert record.passed, record.reason
        assert record.outputs["y"].max_rel_error < 1e-4

    def test_a_late_wrong_step_is_not_taken_for_chaos(self):
        model = self.chaotic("RNN", 1)

        def spoil(y):
            y[20:21] *= 1.05
            return y

        record = verify(model, model, Spoilt(RoundingEngine(model), spoil), refuse, [], Options())

        assert record.passed is False


class TestRounding:
    @pytest.mark.parametrize("end", ["Identity", "Log", "ArgMax"])
    def test_small_scores_must_have_their_digits(self, end):
        model = graph(f"(float[4] x) => (y) {{ s = Sigmoid(x)  y = {end}(s) }}")
        kernel = {"Sigmoid": lambda x: (1 / (1 + np.exp(-x))).round(7)}

        assert judge(model, kernel, {"x": np.float32([-30, -25, -19, -40])}).passed is False

    def test_an_output_that_is_all_excused_is_not_verified(self):
        model = graph("(float[2] x) => (y) { y = Elu(x) }")

        record = judge(model, {"Elu": lambda x: x * 2}, {"x": np.float32([-1e-9, -2e-9])})

        assert record.passed is None
        assert "2 of the 2 elements" in omitted(record)

    def test_noise_does_not_add_to_the_tolerance(self):
        model = graph("(float16[99] x) => (y) { y = Neg(x) }")
        kernel = {"Neg": lambda x: x * np.float16(-1.0605)}

        assert judge(model, kernel, {"x": np.full(99, 0.7, np.float16)}).passed is False

    def test_a_pole_excuses_its_own_element_only(self):
        model = graph("(float[4] x) => (y) { h = Mul(x, half)  y = Tan(h) }", half=np.float32(0.5))
        sample = {"x": np.float32([np.pi, 0.3, 0.5, 0.7])}

        def scaling(factors):
            return judge(model, {"Tan": lambda x: np.tan(x) * np.float32(factors)}, sample).passed

        assert scaling([1.5, 1, 1, 1])
        assert scaling([np.inf, 1, 1, 1])
        assert scaling([np.nan, 1, 1, 1]) is False
        assert scaling([1, 1, 1, np.inf]) is False

    @pytest.mark.parametrize("bad", [np.nan, np.inf, 0.01])
    def test_an_element_that_cancels_to_nothing_may_not_be_just_anything(self, bad):
        model = graph("(float[3] x) => (y) { e = Erf(x)  y = Sub(e, k) }", k=np.float32(0.5204999))
        kernel = {"Sub": lambda a, b: a - b + np.float32([bad, 0, 0])}

        assert judge(model, kernel, {"x": np.float32([0.5, 1, 2])}).passed is False

    def test_small_errors_in_every_node_may_not_add_up(self):
        nodes = "  ".join(f"t{i + 1} = Neg(t{i})" for i in range(40))
        model = graph(f"(float16[n,16] t0) => (t40) {{ {nodes} }}")

        record = verify_with(model, {"Neg": lambda x: x * np.float16(-1.008)})

        assert record.passed is False

    def test_an_fp16_file_may_not_overflow_where_the_answer_is_finite(self):
        model = graph("(float16[2] x) => (y) { [bad] s = Mul(x, x)  y = Sqrt(s) }")

        record = judge(model, {}, {"x": np.float16([300, 2])})

        assert (record.passed, record.first_divergence) == (False, "bad")

    @pytest.mark.parametrize(("error", "passed"), [(0.02, None), (1, False)])
    def test_a_lone_logit_gets_its_usual_size_and_not_that_of_another_column(self, error, passed):
        text = "(float[1,3] x) => (y) {{ {} y = MatMul({}, w) }}"
        w = np.float32([[1e-4], [1], [-1]])
        model = graph(text.format("", "x"), w=w)
        narrow = graph(text.format("h = Cast<to=10>(x)  f = Cast<to=1>(h)", "f"), w=w)
        engine = Spoilt(RoundingEngine(narrow), lambda y: y + np.float32(error))
        samples, profiles = [{"x": np.float32([[1e4, 1, 2]])}], default_profiles(model)

        record = verify(
            model, narrow, engine, refuse, profiles, Options(), samples, budget=SAMPLE_ONLY
        )

        assert record.passed is passed
