import numpy as np
import onnx
import pytest

from engines.graph.editing import is_added
from engines.pipeline import check
from engines.placement import place
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from engines.rules import infer
from tests.cases.graphs import graph, proto
from tests.engines.placement.placing import ORIN, codes, devices, halves, placed
from tests.engines.rewrites.repairs.running import assert_same, noise, run

MIXED = """(float16[1, 8, 8, 8] x) => (float16[] y) {
    [conv] a = Conv(x, w)  [exp] b = Exp(a)  [relu] c = Relu(b)  [erf] y = Erf(c) }"""


def mixed():
    return graph(MIXED, w=halves(8, 8, 3, 3))


def checked(path, **options):
    return check(Submission(files=ModelFiles(path), options=Options.parse(options)), ORIN)


def on(placement, device):
    return [name for name, node in placement.nodes.items() if node.device == device]


@pytest.mark.slow
def test_resnet_without_repairs_is_two_subgraphs_around_its_pooling_and_flatten(resnet_path):
    report = checked(resnet_path, placement="dla-prefer", dim="batch:1", repair=False).report

    assert (report.verdict, report.placement.dla_subgraphs) == ("supported", 2)
    assert on(report.placement, "gpu") == ["/119/GlobalAveragePool", "/120/Flatten"]
    assert 0.999 < report.placement.dla_work_share < 1
    assert not report.placement.confirmed


@pytest.mark.slow
def test_resnet_with_repairs_is_one_subgraph_that_passes_dla_only(resnet_path, tmp_path):
    result = checked(resnet_path, placement="dla-only", dim="batch:1")
    report, inputs = result.report, {"pixel_values": noise(1, 3, 224, 224)}

    assert (report.verdict, report.placement.dla_subgraphs) == ("supported", 1)
    assert (on(report.placement, "gpu"), report.placement.dla_work_share) == ([], 1)
    assert {"dla-implies-fp16", "dla-fp16", "dla-boundary-reformats"} <= {
        finding.code for finding in report.findings
    }
    expected = run(result.graphs.repaired.model, inputs, tmp_path / "file")["logits"]
    found = run(result.graphs.final.model, inputs, tmp_path / "final")["logits"]
    assert_same({"y": found / abs(expected).max()}, {"y": expected / abs(expected).max()}, 5e-3)


@pytest.mark.slow
@pytest.mark.download
def test_minilm_is_not_cut_into_fragments_and_dla_only_refuses_it_with_reasons(minilm_path):
    final = checked(
        minilm_path, placement="dla-prefer", dim="sequence_length:16"
    ).graphs.final.model
    static = ["batch_size:1", "sequence_length:16"]

    preferred, strict = (placed(final, policy, dim=static) for policy in ("dla-prefer", "dla-only"))

    assert strict.placement.dla_subgraphs > 16
    assert (preferred.placement.dla_subgraphs, codes(preferred, "error")) == (0, [])
    blockers = [finding for finding in strict.findings if finding.severity == "error"]
    added = {node.name for node in final.graph if is_added(node)}
    assert {finding.node for finding in blockers} == {*on(strict.placement, "gpu")} - added
    assert "The DLA has no layer for Erf." in {finding.message for finding in blockers}


@pytest.mark.parametrize(("target", "device"), [("orin-10", "gpu"), ("cpu", "cpu")])
def test_the_gpu_policy_puts_every_node_on_one_device(target, device):
    result = placed(mixed(), "gpu", target)

    assert set(devices(result).values()) == {device}
    assert result.findings == []


@pytest.mark.parametrize(("policy", "severity"), [("dla-only", "error"), ("dla-prefer", "warning")])
def test_a_target_without_a_dla_says_so(policy, severity):
    result = placed(mixed(), policy, "tensorrt-rtx")

    assert [(f.severity, f.code) for f in result.findings] == [(severity, "no-dla")]
    assert set(devices(result).values()) == {"gpu"}
    assert (result.placement.policy, result.placement.dla_subgraphs) == (policy, 0)


def test_dla_only_lists_every_node_in_the_way():
    blockers = [finding for finding in placed(mixed()).findings if finding.severity == "error"]

    assert [(finding.node, finding.op) for finding in blockers] == [("exp", "Exp"), ("erf", "Erf")]
    assert all("dla-prefer" in finding.fix for finding in blockers)


def test_dla_prefer_gives_back_an_island_that_is_not_worth_its_transfers():
    result = placed(mixed(), "dla-prefer")

    assert devices(result) == {"conv": "dla", "exp": "gpu", "relu": "gpu", "erf": "gpu"}
    assert "not worth the transfers" in result.placement.nodes["relu"].reason
    # Each of the 288 results costs 72 multiply-adds in the Conv, and 1 in each other node.
    assert result.placement.dla_work_share == pytest.approx(72 / 75)
    assert result.work["conv"] == pytest.approx(72 / 75)


def test_dla_prefer_keeps_the_sixteen_subgraphs_that_do_most():
    blocks = " ".join(
        f"[conv{i}] c{i} = Conv<pads = [2, 2, 2, 2]>(t{i}, {'small' if i < 3 else 'large'})"
        f"  t{i + 1} = Erf(c{i})"
        for i in range(19)
    )
    text = f"(float16[1, 64, 8, 8] t0) => (float16[] t19) {{ {blocks} }}"

    result = placed(
        graph(text, small=halves(64, 64, 5, 4), large=halves(64, 64, 5, 5)), "dla-prefer"
    )

    assert result.placement.dla_subgraphs == 16
    assert on(result.placement, "dla") == [f"conv{i}" for i in range(3, 19)]
    assert "a core holds 16" in result.placement.nodes["conv0"].reason


def test_dla_only_refuses_more_subgraphs_than_a_core_holds():
    def errors(count):
        inputs, outputs = (", ".join(f"float16[4] {v}{i}" for i in range(count)) for v in "xy")
        body = " ".join(f"y{i} = Relu(x{i})" for i in range(count))
        return codes(placed(graph(f"({inputs}) => ({outputs}) {{ {body} }}")), "error")

    assert (errors(16), errors(17)) == ([], ["dla-too-many-subgraphs"])


def test_wide_matrix_products_between_gpu_nodes_are_not_made_fragments():
    blocks = " ".join(f"m{i} = MatMul(e{i}, w)  e{i + 1} = Erf(m{i})" for i in range(6))
    text = f"(float16[4, 2048] x) => (float16[] e6) {{ e0 = Erf(x) {blocks} }}"

    result = placed(graph(text, w=halves(2048, 2048)), "dla-prefer")

    assert result.placement.dla_subgraphs == 0
    assert codes(result, "warning") == ["dla-unused"]


def test_the_dla_is_not_used_for_a_sliver_of_the_work():
    text = """(float16[1, 1, 1, 1024] x, float16[512, 512] z) => (float16[] y, float16[] p) {
        [head] y = MatMul(x, w)  p = MatMul(z, z) }"""

    result = placed(graph(text, w=halves(1024, 1024)), "dla-prefer")

    assert "only 0.8% of the model's work" in result.placement.nodes["head"].reason


def test_a_path_that_leaves_the_dla_and_returns_splits_the_subgraph():
    text = "(float16[4] x) => (float16[4] y) { a = Relu(x)  b = Exp(a)  y = Add(a, b) }"

    assert placed(graph(text)).placement.dla_subgraphs == 2


def test_a_symbolic_dim_counts_as_static_once_every_profile_pins_it():
    model = graph("(float16[n, 8, h, 4] x) => (float16[] y) { y = Relu(x) }")
    pinned = {"x": dict.fromkeys(("min", "opt", "max"), (2, 8, 4, 4))}
    other = {"x": dict.fromkeys(("min", "opt", "max"), (3, 8, 4, 4))}

    assert codes(placed(model, dim=["n:2", "h:4"]), "error") == []
    assert codes(placed(model, profiles=[pinned, pinned]), "error") == []
    assert codes(placed(model, profiles=[pinned, other]), "error") == ["not-on-dla"]
    assert "dim=NAME:1" in placed(model, "dla-prefer").findings[0].fix


def test_constants_shape_arithmetic_and_dead_nodes_need_no_device():
    text = """(float16[1, 2, 4, 4] x) => (float16[] y) {
        [relu] a = Relu(x)  [shape] s = Shape(a)  [same] r = Reshape(a, s)
        [exp] k = Exp(w)  [add] y = Add(r, k)  [dead] d = Erf(x) }"""

    result = placed(graph(text, w=np.float16(1)))

    assert on(result.placement, "none") == ["shape", "exp", "dead"]
    assert codes(result, "error") == []


def test_control_flow_stays_on_the_gpu_and_counts_as_a_reader():
    text = """(float16[4] x, bool c) => (float16[4] y) { a = Relu(x)  [if] b = If(c) <
        then_branch = t () => (float16[4] p) { [inner] p = Relu(a) },
        else_branch = e () => (float16[4] q) { q = Abs(a) }>  y = Add(a, b) }"""

    result = placed(graph(text))

    assert (devices(result)["inner"], result.placement.dla_subgraphs) == ("gpu", 2)
    assert [f.node for f in result.findings if f.severity == "error"] == ["if"]


def test_a_subgraph_that_outgrows_its_memory_gets_a_warning():
    text = "(float16[4, 1, 8192, 8192] x) => (float16[] y) { a = Relu(x)  y = Abs(a) }"

    assert "dla-memory" in codes(placed(graph(text)), "warning")


def checked_text(folder, text, **weights):
    onnx.save(proto(text, **weights), folder / "model.onnx")
    return checked(folder / "model.onnx", placement="dla-only").report


def test_blockers_are_the_uploaded_nodes_once_each_whatever_the_rewrites_add(tmp_path):
    text = """(float[1, 4, 2, 2] x) => (float[] y, float[] mean) { [relu] a = Relu(x)
        [norm] b, mean = LayerNormalization(a, s)  [pool] c = ReduceMean<keepdims = 0>(b, image)
        [exp] y = Exp(c) }"""

    report = checked_text(tmp_path, text, s=noise(2), image=np.array([2, 3]))

    blockers = [(f.node, f.op) for f in report.findings if f.severity == "error"]
    assert blockers == [("norm", "LayerNormalization"), ("pool", "ReduceMean"), ("exp", "Exp")]
    assert [report.placement.nodes[name].device for name in ("relu", "norm")] == ["dla", "gpu"]


def test_an_uploaded_node_that_a_rewrite_removed_has_no_device():
    uploaded = graph("(float16[4] x) => (y) { [same] a = Identity(x)  [relu] y = Relu(a) }")
    model = graph("(float16[4] x) => (y) { [relu] y = Relu(x) }")

    result = place(model, infer(model), ORIN, "gpu", [], uploaded.graph)

    assert devices(result) == {"relu": "gpu", "same": "none"}


def test_a_weakly_typed_comparison_may_be_cast_to_fp32(tmp_path):
    text = """(float[1, 4, 2, 2] x) => (float[] y) { q = QuantizeLinear(x, scale, zero)
        a = DequantizeLinear(q, scale, zero)  b = Greater(a, scale)  y = Cast<to = 1>(b) }"""

    report = checked_text(tmp_path, text, scale=np.float32(0.1), zero=np.int8(0))

    assert report.verdict == "supported"
