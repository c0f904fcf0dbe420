from collections import Counter

import numpy as np
import onnx_ir as ir
import pytest

from benchmarks.verification_harness import (
    default_profiles,
    load,
    onnxruntime_opener,
    verify_on_onnxruntime,
)
from benchmarks.verification_node_tests import verify_node_test
from engines.errors import DeviceLost, ModelRefused
from engines.graph import intake
from engines.inputs.cases import Budget
from engines.records.options import Options
from engines.verification.rounding import RoundingEngine
from engines.verification.verifier import verify
from tests.cases import field, node_tests
from tests.cases.graphs import graph, proto

RNG = np.random.default_rng(0)
W = RNG.standard_normal((16, 16), np.float32) / 4
SAMPLE_ONLY = Budget(total=0)
NETWORK = """(float[n,16] x) => (float[n,16] y) {
    [first] a = MatMul(x, w)   [bend] b = Erf(a)   [elu] c = Elu(b)
    [second] d = MatMul(c, w)  [skip] e = Add(d, a)  [last] y = Softmax(e) }"""


def floats(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def with_fault(model, name, factor=1.05):
    """The same graph, in which one node's result is scaled."""
    model = model.clone()
    node = model.graph.node(name)
    value = node.outputs[0]
    inner = ir.node(node.op_type, node.inputs, node.attributes, name="right")
    constant = ir.node("Constant", [], {"value": ir.tensor(np.float32(factor))}, name="factor")
    model.graph.insert_before(node, [inner, constant])
    inner.outputs[0].name, constant.outputs[0].name = f"{value.name}_right", "factor"
    node.op_type = "Mul"
    node.attributes.clear()
    node.resize_inputs(2)
    node.replace_input_with(0, inner.outputs[0])
    node.replace_input_with(1, constant.outputs[0])
    return model


def verify_with(model, kernels, sample=None, *, reopen=None, options=None, **keywords):
    """Verify a backend that computes some operators in its own way."""

    def backend(variant):
        return RoundingEngine(variant, {("", op): kernel for op, kernel in kernels.items()})

    profiles, options = default_profiles(model), options or Options()
    return verify(
        model,
        model,
        backend(model),
        reopen or backend,
        profiles,
        options,
        [] if sample is None else [sample],
        **keywords,
    )


def refuse(_model):
    raise ModelRefused("No second build.")


def omitted(record):
    return " ".join(f"{omission.what}: {omission.reason}" for omission in record.not_compared)


class TestGoodModels:
    @pytest.mark.parametrize("case", field.CASES, ids=lambda case: case.name)
    def test_every_field_case_passes_on_generated_inputs_and_samples(self, case, tmp_path):
        model = intake.from_proto(case.model()).model

        for index, sample in enumerate([None, *(inputs for inputs, _ in case.requests)]):
            record = verify_on_onnxruntime(model, tmp_path / str(index), sample)
            assert record.passed, record.reason
            assert record.inputs == ("sample" if sample else "generated")

    @pytest.mark.slow
    def test_no_node_test_that_onnx_runtime_passes_is_rejected_unless_spoilt(self, tmp_path):
        verdicts = Counter(
            (kind, record.passed)
            for test in node_tests.small_sample(100)
            for kind, record in verify_node_test(test, tmp_path / test.name).items()
        )

        assert verdicts["sample", False] == verdicts["generated", False] == 0
        assert verdicts["generated", True] > 0.9 * verdicts["sample", True] > 40
        assert verdicts["spoilt", False] > 20 * verdicts["spoilt", True] + 10

    @pytest.mark.slow
    def test_resnet_passes(self, resnet_path, tmp_path):
        assert verify_on_onnxruntime(
            load(resnet_path), tmp_path, budget=Budget(usual=2e9, largest=0)
        ).passed

    @pytest.mark.parametrize(
        "text",
        [
            "(string[n] x) => (string[n] y) { y = Identity(x) }",
            "(string[n] x) => (float[n] y) { y = Cast<to=1>(x) }",
            "(float[n] x) => (string[n] y) { y = Cast<to=8>(x) }",
            "(bfloat16[n] x) => (y) { t = Cast<to=1>(x)  e = Exp(t)  y = Cast<to=16>(e) }",
            "(float x) => (float y) { y = Acosh(x) }",
            "(float[0,3] x) => (float[0,3] y) { y = Softmax(x) }",
            "(float[n] x) => (y) { o = Sub(x, x)  y = Div(x, o) }",
            "(float[n,99] x) => (y) { t = Sin(x)  d = Sub(t, x)  q = Sqrt(d)  y = Max(x, q) }",
            "(float[n] x) => (y) { e = Exp(x)  b = Exp(e)  c = Exp(b)  y = Cast<to=2>(c) }",
            "(int32[n] a, int32[n] b) => (int32[n] y) { y = Div(a, b) }",
            "(float[n,999] x) => (y) { a = Sinh(x)  b = Sinh(a)  y = Tan(b) }",
            "(float16[n,64] x) => (y) { a = Exp(x)  b = Exp(a)  c = Mul(b, b)  y = Sqrt(c) }",
        ],
    )
    def test_awkward_types_and_values_pass(self, text, tmp_path):
        record = verify_on_onnxruntime(graph(text), tmp_path)

        assert record.passed, record.reason

    def test_an_output_of_nothing_but_rounding_is_neither_right_nor_wrong(self, tmp_path):
        text = "(float[n,999] x) => (y) { m = ReduceMean(x)  d = Sub(x, m)  y = ReduceSum(d) }"

        assert verify_on_onnxruntime(graph(text), tmp_path).passed is None

    def test_a_kernel_that_onnx_reference_has_wrong_rejects_nothing(self, tmp_path):
        # The kernel of onnx.reference leaves out `clip`.
        text = "(float[5,1,16] x) => (y) { y = GRU<hidden_size=4, clip=0.1>(x, w, r) }"
        model = graph(text, w=floats(1, 12, 16), r=floats(1, 12, 4))

        record = verify_on_onnxruntime(model, tmp_path)

        assert record.passed, record.reason


class TestFaults:
    @pytest.mark.parametrize("name", ["first", "bend", "elu", "second", "skip", "last"])
    def test_a_fault_in_any_node_is_caught_and_that_node_is_named(self, name, tmp_path):
        model, reopen = graph(NETWORK, w=W), onnxruntime_opener(tmp_path)

        def faulty(variant):
            return reopen(with_fault(variant, name, 1.01))

        record = verify(model, model, faulty(model), faulty, default_profiles(model), Options())

        assert (record.passed, record.first_divergence) == (False, name)
        assert not record.outputs["y"].passed
        assert f'"{name}"' in record.reason

    @pytest.mark.slow
    def test_a_fault_deep_in_resnet_is_named(self, resnet_path, tmp_path):
        model, reopen = load(resnet_path), onnxruntime_opener(tmp_path)
        name = [node.name for node in model.graph if node.op_type == "Conv"][30]
        candidate = with_fault(model, name)

        record = verify(model, candidate, reopen(candidate), reopen, [], Options())

        assert (record.passed, record.first_divergence) == (False, name)

    @pytest.mark.parametrize(
        ("nodes", "op", "kernel"),
        [
            ("[bad] y = Floor(t)", "Floor", np.ceil),
            ("[bad] f = Erf(t)  y = Floor(f)", "Erf", np.negative),
            ("f = Floor(t)  [bad] y = Erf(f)", "Erf", np.tanh),
            ("[bad] y = ArgMax<axis=1>(t)", "ArgMax", lambda x, axis: x.argmin(1, keepdims=True)),
            ("[bad] e = Erf(t)  r = Relu(e)  y = NonZero(r)", "Erf", np.negative),
            ("[bad] y = Equal(x, x)", "Equal", np.less),
            ("[bad] y = Erf(t)", "Erf", lambda x: x * np.nan),
            ("[bad] y = Erf(t)", "Erf", lambda x: x[:, 1:]),
        ],
    )
    def test_steps_ties_and_shapes_hide_no_fault(self, nodes, op, kernel):
        model = graph(f"(float[n,16] x) => (y) {{ t = MatMul(x, w)  {nodes} }}", w=W)

        record = verify_with(model, {op: kernel})

        assert (record.passed, record.first_divergence) == (False, "bad")

    def test_a_small_fault_that_grows_on_its_way_is_named(self):
        text = "(float[8] x) => (y) { [bad] a = Neg(x)  b = Add(a, x)  y = Add(b, small) }"
        model = graph(text, small=np.float32(1e-3))

        record = verify_with(model, {"Neg": lambda x: x * np.float32(-1.0002)})

        assert (record.passed, record.first_divergence) == (False, "bad")

    def test_a_fault_that_shows_only_at_the_largest_shape_is_caught(self):
        model = graph("(float[n] x) => (float[n] y) { y = Neg(x) }")
        largest = default_profiles(model)[0]["x"].max[0]

        record = verify_with(model, {"Neg": lambda x: x if len(x) == largest else -x})

        assert record.reason.startswith("With the largest shapes")

    def test_a_fault_is_caught_even_if_the_backend_cannot_show_where_it_is(self):
        record = verify_with(graph(NETWORK, w=W), {"Erf": np.tanh}, reopen=refuse)

        assert (record.passed, record.first_divergence) == (False, None)
        assert "No second build." in record.reason

    def test_a_fault_that_hides_when_tensors_are_exposed_blames_no_node(self):
        record = verify_with(graph(NETWORK, w=W), {"Erf": np.tanh}, reopen=RoundingEngine)

        assert (record.passed, record.first_divergence) == (False, None)

    def test_an_output_of_the_wrong_type_is_a_fault(self):
        model = graph("(float[2] x) => (float[2] y) { y = Neg(x) }")

        record = verify_with(model, {"Neg": lambda x: -x.astype(float)})

        assert record.reason == 'Output "y" is FP32, but the backend gives float64.'

    def test_a_backend_that_runs_nothing_is_at_fault(self):
        record = verify_with(graph(NETWORK, w=W), {"Erf": lambda x: 1 / 0})

        assert record.passed is False
        assert "which the original graph can run" in record.reason

    def test_a_lost_device_is_not_the_models_fault(self):
        def lose(_model):
            raise DeviceLost("Gone.")

        with pytest.raises(DeviceLost):
            verify_with(graph(NETWORK, w=W), {"Erf": np.tanh}, reopen=lose)


def slightly_low(x, y):
    return np.nextafter(x * y, np.float32(-np.inf))


class TestChoices:
    THIRDS = "(float[n] x) => (y) {{ d = Div(x, three)  m = Mul(d, three)  {} }}"
    WHOLE = np.arange(1, 200, dtype=np.float32)

    @pytest.mark.parametrize(
        "nodes",
        [
            "y = Floor(m)",
            "y = Cast<to=7>(m)",
            "y = Equal(m, x)",
            "y = Mod<fmod=1>(m, three)",
            "h = Constant<value_float=0.5>()  s = Add(m, h)  y = Round(s)",
            "c = GreaterOrEqual(m, x)  y = Where(c, x, three)",
            "i = Cast<to=7>(m)  t = Concat<axis=0>(x, x)  y = Gather(t, i)",
            "c = Less(m, x)  y = NonZero(c)",
        ],
    )
    def test_a_last_bit_that_falls_off_a_step_is_no_fault(self, nodes):
        model = graph(self.THIRDS.format(nodes), three=np.float32(3))

        record = verify_with(model, {"Mul": slightly_low}, {"x": self.WHOLE})

        assert record.passed, record.reason
        assert record.not_compared

    def test_a_choice_that_the_backend_cannot_show_is_not_compared(self):
        model = graph(self.THIRDS.format("c = Less(m, x)  y = NonZero(c)"), three=np.float32(3))

        record = verify_with(
            model, {"Mul": slightly_low}, {"x": self.WHOLE}, reopen=refuse, budget=SAMPLE_ONLY
        )

        assert record.passed is None
        assert "did not show what it chose at Less" in record.reason

    @pytest.mark.parametrize("tail", ["y = Identity(i)", "y = GatherElements<axis=1>(other, i)"])
    @pytest.mark.parametrize("head", ["i = ArgMax<axis=1>(x)", "v, i = TopK(x, k)"])
    def test_either_side_of_a_tie_is_right(self, head, tail):
        text = f"(float[1,4] x) => (y) {{ {head}  {tail} }}"
        model = graph(text, k=np.int64([1]), other=floats(1, 4))

        def choosing(index):
            indices = np.int64([[index]])
            kernels = {"ArgMax": lambda x, axis: indices, "TopK": lambda x, k: (x[:, [1]], indices)}
            return verify_with(
                model, kernels, {"x": np.float32([[0, 5, 5, 1]])}, budget=SAMPLE_ONLY
            )

        assert [choosing(index).passed for index in range(4)] == [False, True, True, False]
        assert "tied" in omitted(choosing(2))

    def test_a_choice_among_boxes_passes_only_if_their_scores_are_right(self):
        text = """(float[1,1,2] x) => (y) {
            [scores] s = Sigmoid(x)  y = NonMaxSuppression(boxes, s, most) }"""
        model = graph(text, boxes=np.float32([[[0, 0, 1, 1]] * 2]), most=np.int64([1]))

        def favouring_the_second(by):
            kernels = {"Sigmoid": lambda x: 1 / (1 + np.exp(-x)) + np.float32([0, by])}
            return verify_with(model, kernels, {"x": np.float32([[[1e-4, 0]]])}, budget=SAMPLE_ONLY)

        assert favouring_the_second(1e-4).passed
        assert favouring_the_second(0.1).first_divergence == "scores"


class TestOmissions:
    BEYOND = "(float[n,16] x) => (y, z) {{ [bend] a = Erf(x)  [odd] y = {}(a)  z = Neg(x) }}"

    def test_an_output_after_a_random_node_is_left_out_and_the_others_are_compared(self, tmp_path):
        record = verify_on_onnxruntime(graph(self.BEYOND.format("RandomNormalLike")), tmp_path)

        assert (record.passed, list(record.outputs), list(record.inner)) == (True, ["z"], ["a"])
        assert 'output "y": It depends on RandomNormalLike "odd", which is random' in omitted(
            record
        )

    def test_a_fault_before_a_random_node_is_caught(self):
        record = verify_with(graph(self.BEYOND.format("RandomNormalLike")), {"Erf": np.tanh})

        assert (record.passed, record.first_divergence) == (False, "bend")

    def test_a_missing_kernel_rejects_nothing(self):
        model = graph("(float[2] x) => (float[2] y) { y = com.example.Twist(x) }")
        engine = RoundingEngine(model, {("com.example", "Twist"): np.negative})

        record = verify(model, model, engine, refuse, [], Options())

        assert record.passed is None
        assert "has no kernel in the reference" in record.reason

    def test_a_kernel_that_the_rounding_evaluator_lacks_too_rejects_nothing(self):
        given = proto("(float[2] x) => (float[2] y) { a = Neg(x)  y = com.microsoft.Gelu(a) }")
        given.opset_import.add(domain="com.microsoft", version=1)

        record = verify_with(intake.from_proto(given).model, {})

        assert (record.passed, list(record.inner)) == (None, ["a"])

    @pytest.mark.parametrize("nodes", ["y = ReduceMax(x)", "y = Resize(e, , , s)"])
    def test_large_inputs_and_resizes_count_towards_the_budget(self, nodes):
        shape = "1000,1000" if "Reduce" in nodes else "1"
        text = f"(float[{shape}] x) => (y) {{ e = Neg(x)  {nodes} }}"

        record = verify_with(graph(text, s=[2_000_000]), {}, budget=Budget(total=5e8))

        assert (record.passed, record.cases) == (None, [])

    def test_a_model_beyond_the_budget_is_not_run(self):
        record = verify_with(graph(NETWORK, w=W), {"Erf": np.tanh}, budget=Budget(total=1))

        assert (record.passed, record.cases) == (None, [])
        assert "beyond the reference's budget" in record.reason

    def test_an_endless_loop_uses_up_the_budget(self):
        model = graph("""(float[1] x) => (y) { y = Loop("", "", x) <
            body = b (int64 i, bool c, float[1] a) => (bool d, float[1] n) {
                d = Identity(c)  n = Neg(a) } > }""")

        record = verify_with(model, {}, budget=Budget(smallest=1e9))

        assert "beyond the reference's budget" in record.reason

    def test_inputs_that_the_reference_refuses_never_reach_the_backend(self):
        model = graph("(int32[2] x) => (y) { o = Sub(x, x)  y = Div(x, o) }")

        record = verify_with(model, {"Sub": lambda a, b: pytest.fail("The backend ran.")})

        assert record.passed is None
        assert "divided by zero. Upload a sample" in record.reason


class TestInputsAndOptions:
    def test_generated_indices_span_their_table_and_masks_pad_the_ends_of_rows(self):
        text = """(int64[n,s] ids, int64[n,s] attention_mask) => (y, z) {
            i = Identity(ids)  y = Gather(table, i)  z = Identity(attention_mask) }"""
        model, seen = graph(text, table=floats(500, 2)), []

        assert verify_with(model, {"Identity": lambda x: seen.append(x) or x}).passed

        ids, mask = seen[-2:]
        assert 0 <= ids.min() < 50 < 450 < ids.max() < 500
        assert set(mask.flat) == {0, 1}
        assert mask[:, 0].all()
        assert (np.diff(mask) <= 0).all()

    def test_a_costly_corner_runs_once_at_its_full_length_and_once_with_all_its_rows(self):
        model = graph("(float[batch,sequence,16] x) => (y) { y = MatMul(x, w) }", w=W)
        rows, length, _ = default_profiles(model)[0]["x"].max

        record = verify_with(model, {}, budget=Budget(cheap=1e7))

        _, usual, long, many = (case.shapes["x"] for case in record.cases)
        assert (usual[0], long[:2], many[0]) == (2, [1, length], rows)

    def test_the_seed_decides_the_inputs(self):
        model = graph(NETWORK, w=W)

        first, again, other = (verify_with(model, {"Erf": np.tanh}, seed=n) for n in (1, 1, 2))

        assert first == again
        assert first.outputs != other.outputs

    @pytest.mark.parametrize(
        ("error", "options", "passed"),
        [
            (1e-5, {}, True),
            (1e-5, {"rtol": 0, "atol": 0}, False),
            (1e-2, {}, False),
            (1e-2, {"rtol": 0.02}, True),
            (1e-2, {"atol": 0.1}, True),
        ],
    )
    def test_tolerances_can_be_set(self, error, options, passed):
        model = graph("(float[n] x) => (y) { y = Neg(x) }")

        record = verify_with(model, {"Neg": lambda x: -x * (1 + error)}, options=Options(**options))

        assert record.passed is passed

    def test_the_trace_gives_every_nodes_range_and_error(self):
        model = graph("(float[2] x) => (y) { [a] t = Neg(x)  [b] u = Abs(t)  [c] y = Add(u, u) }")
        lines = []

        verify_with(model, {"Abs": lambda x: x}, {"x": np.float32([1, -2])}, trace=lines.append)

        assert list(map(str, lines)) == [
            "a  Neg  FP32[2]  from -1 to 2  error 0",
            "b  Abs  FP32[2]  from 1 to 2  error 2  OUT OF TOLERANCE",
            "c  Add  FP32[2]  from 2 to 4  error 4  OUT OF TOLERANCE",
        ]
