import subprocess
import sys

import pytest

from engines.graph import intake
from engines.records.targets import TARGETS
from engines.rules import infer
from engines.support import check_support, shape_tensor_inputs
from engines.support.tables import TABLES
from engines.support.tables.rtx import RTX
from engines.support.tables.table import Operator
from tests.cases.graphs import graph, proto
from tests.engines.support.judging import blockers, findings

IMAGES = "float[1,1,4,4] x"


def severities(text, target, opset=20):
    return [(f.severity, f.code) for f in findings(text, target, opset)]


def test_independent_blockers_all_come_at_once_in_graph_order():
    text = """(float[2,2] x, int64 axis) => (d, s, p) {
        d = Det(x)
        s = CumSum(x, axis)
        b = Cast<to=2>(x)
        i = Cast<to=6>(b)
        p = MatMul(i, i)
    }"""

    assert blockers(text) == [
        ("d", "unsupported-op"),
        ("s", "needs-constant"),
        ("b", "unsupported-dtype"),
        ("p", "unsupported-dtype"),
    ]


@pytest.mark.parametrize("code", [2, 5, 12, 17], ids=["UINT8", "INT16", "UINT32", "FP8"])
def test_a_refused_datatype_is_blamed_only_where_it_is_made(code):
    text = f"""(float[2,2] x) => (y) {{
        a = Cast<to={code}>(x)  b = Transpose(a)  c = Identity(b)  y = Cast<to=1>(c)
    }}"""

    assert blockers(text) == [("a", "unsupported-dtype")]


def test_a_refused_input_type_is_blamed_on_its_first_reader():
    (found,) = findings("(int16[2] x) => (y) { a = Abs(x)  b = Neg(x)  y = Add(a, b) }")

    assert (found.node, found.fix) == ("a", "Export the model with INT32 in its place.")
    assert found.message == '"x" is INT16, a type that TensorRT-RTX does not have.'


@pytest.mark.parametrize("target", TABLES)
def test_an_axis_that_comes_with_the_request_is_reported_once(target):
    text = "(float[2] x, int64 axis) => (y) { y = CumSum(x, axis) }"

    assert blockers(text, target) == [("y", "needs-constant")]


def test_bytes_may_enter_and_leave_beside_a_cast():
    assert findings("(uint8[2] x) => (y) { f = Cast<to=1>(x)  y = Cast<to=2>(f) }") == []


def test_a_rank_beyond_eight_is_blamed_only_where_it_begins():
    text = """(float[1,1,1,1,1,1,1,1] x) => (y) <int64[1] a={0}> {
        u = Unsqueeze(x, a)  v = Abs(u)  y = Neg(v)
    }"""

    assert blockers(text) == [("u", "unsupported-rank")]


def test_an_output_with_no_declared_type_is_refused():
    model = graph("(float[2] x) => (y) { y = Abs(x) }")

    (found,) = check_support(model, infer(model), TARGETS["tensorrt-11"], [])

    assert (found.severity, found.code) == ("error", "unknown-dtype")


def test_a_sequence_input_is_refused():
    text = "(seq(float[2]) x) => (y) { y = Identity(x) }"

    assert blockers(text) == [("y", "unsupported-dtype")]


@pytest.mark.parametrize("target", TABLES)
class TestWhatTheParserLetsThrough:
    def test_a_foreign_operator_with_a_standard_name_is_an_error(self, target):
        (found,) = findings("(float[2] x) => (y) { y = com.example.Relu(x) }", target, 20)

        assert (found.severity, found.code) == ("error", "unsupported-op")
        assert "silently build ONNX's own Relu" in found.message

    def test_an_input_of_unknown_rank_is_an_error(self, target):
        text = "(float[] x) => (y) { y = Relu(x) }"

        assert severities(text, target) == [("error", "unknown-rank")]

    def test_doubles_get_one_warning(self, target):
        text = "(double[2] x, double[2] z) => (y) { a = Abs(x)  y = Add(a, z) }"

        assert severities(text, target) == [("warning", "fp64-as-fp32")]

    @pytest.mark.parametrize("opset", [6, 99])
    def test_an_undocumented_opset_is_a_warning(self, target, opset):
        text = "(float[2] x) => (y) { y = Relu(x) }"

        assert severities(text, target, opset) == [("warning", "unsupported-opset")]

    def test_an_ignored_seed_is_a_warning(self, target):
        text = "(float[2] x) => (y) { y = RandomNormalLike<seed=1.0>(x) }"

        assert severities(text, target) == [("warning", "ignored-attribute")]


@pytest.mark.parametrize(
    ("inputs", "body", "refusing"),
    [
        (IMAGES, "y = NonZero(x)", {"tensorrt-rtx"}),
        (IMAGES, "y = Swish(x)", {"tensorrt-10", "orin-10"}),
        (IMAGES, "y = RMSNormalization(x, x)", {"orin-10"}),
        (IMAGES, "y = HardSwish(x)", set()),
        (IMAGES, "y = com.example.EfficientNMS_TRT(x)", {"tensorrt-rtx", "cpu"}),
        ("float8e4m3fn[2] x, float s", "y = DequantizeLinear(x, s)", {"orin-10", "orin-11"}),
        ("float[2,2] x", "y = Det(x)", set(TABLES)),
    ],
)
def test_targets_differ_in_what_they_have(inputs, body, refusing):
    text = f"({inputs}) => (y) {{ {body} }}"

    assert {target for target in TARGETS if blockers(text, target)} == refusing


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("(float[4] x) => (y) { y = ArgMax(x) }", "unsupported-rank"),
        ("(int32[4] x) => (y) { y = Relu(x) }", "unsupported-dtype"),
        ("(bool[4] x) => (y) { y = Equal(x, x) }", "unsupported-dtype"),
    ],
)
def test_mainline_only_warns_where_its_documents_and_the_rtx_builder_disagree(text, code):
    (found,) = findings(text, "tensorrt-11")

    assert (found.severity, found.code) == ("warning", code)
    assert "TensorRT-RTX" in found.message


@pytest.mark.parametrize("target", TABLES)
def test_every_fact_has_a_source(target):
    rows = [*TABLES[target].operators.values(), *TABLES[target].limits]

    assert all(row.source.startswith(("https://", "observed with")) for row in rows)


def test_every_tensorrt_target_has_a_table():
    assert set(TABLES) == {name for name, target in TARGETS.items() if target.is_tensorrt}


class TestShapeTensors:
    def deciders(self, inputs, body):
        model = graph(f"(float[8] x, {inputs}) => (y) <int64[1] z={{0}}> {{ {body} }}")
        return {name: n.op_type for name, n in shape_tensor_inputs(model, infer(model)).items()}

    def test_they_are_found_through_arithmetic(self):
        body = "k = Add(a, b)  y = Slice(x, z, k)"

        assert self.deciders("int64[1] a, int64[1] b", body) == {"a": "Slice", "b": "Slice"}

    def test_an_input_read_only_for_its_shape_is_not_one(self):
        assert self.deciders("int64[n] a", "k = Shape(a)  y = Slice(x, z, k)") == {}

    def test_an_input_of_dynamic_size_is_not_one(self):
        assert self.deciders("int64[n] a", "k = ReduceMax(a)  y = Slice(x, z, k)") == {}

    def test_they_are_not_found_through_what_only_a_gpu_computes(self):
        body = "k = ArgMax<keepdims=0>(a)  y = Slice(x, z, k)"

        assert self.deciders("int64[3,1] a", body) == {}

    def test_a_float_input_cannot_be_one(self):
        text = "(float[2] x, float[1] s) => (y) { k = Cast<to=7>(s)  y = Tile(x, k) }"

        assert blockers(text) == [("y", "needs-constant")]

    def test_mainline_takes_at_most_64_elements(self):
        text = "(float[2] x, int64[65] s) => (y) { k = ReduceMax(s)  y = Tile(x, k) }"

        assert blockers(text, "tensorrt-11") == [("y", "unsupported-shape-tensor")]
        assert blockers(text.replace("65", "64"), "tensorrt-11") == []


class TestCpu:
    @pytest.mark.parametrize(
        ("text", "opset"),
        [
            ("(bfloat16[2] x) => (y) { y = Sin(x) }", 22),
            ("(uint16[2] x) => (y) { y = Max(x, x) }", 18),
            ("(float[2] x) => (y) { y = Add(x, x) }", 6),
            ("(float[2] x) => (y) { y = Relu(x) }", 99),
            ("(float[2] x) => (y) { y = Mish(x) }", 18),
        ],
    )
    def test_what_its_backend_converts_is_no_blocker(self, text, opset):
        assert findings(text, "cpu", opset) == []

    def test_a_type_with_no_kernel_names_those_that_have_one(self):
        (found,) = findings("(complex64[2] x, bool[2] c) => (y) { y = Where(c, x, x) }", "cpu")

        assert (found.code, found.node) == ("unsupported-dtype", "y")
        assert "COMPLEX64" in found.message
        assert "FP32" in found.fix

    def test_a_limit_of_a_kernel_is_a_blocker(self):
        text = '(float[2] x, int64[2] i) => (y) { y = ScatterElements<reduction="mean">(x, i, x) }'

        assert blockers(text, "cpu") == [("y", "unsupported-attribute")]


@pytest.mark.parametrize(
    ("statement", "spared"),
    [
        ("from engines.support import check_support", "tensorrt tensorrt_rtx onnxruntime"),
        ("import engines.records.submission", "onnx onnx_ir"),
    ],
)
def test_importing_it_spares_the_heavy_libraries(statement, spared):
    script = f"{statement}; import sys; print(sorted({set(spared.split())} & set(sys.modules)))"

    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_table_row_takes_an_operator_of_another_domain_by_its_full_name(monkeypatch):
    text = "(float[2] x, int32[2] i) => (y, z) { y = acme.Squash(x)  z = acme.Squash(i) }"
    given = proto(text, 24)
    given.opset_import.add(domain="acme", version=1)
    model = intake.from_proto(given).model
    for value, source in zip(model.graph.outputs, model.graph.inputs, strict=True):
        value.type = source.type

    def codes():
        return [f.code for f in check_support(model, infer(model), TARGETS["tensorrt-rtx"], [])]

    assert codes() == ["unsupported-op"] * 2
    monkeypatch.setitem(RTX.operators, "acme.Squash", Operator(("FP32",), "a test"))
    assert codes() == ["unsupported-dtype"]
