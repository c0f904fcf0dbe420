"""What the check and verification make of a file that had to be made standard."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from engines import pipeline
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from engines.rewrites.standard import lowering
from engines.rewrites.standard.operators.activations import fast_gelu
from engines.rewrites.standard.registry import LOWERINGS
from engines.sandbox import verify
from engines.sandbox.steps import Verify
from tests.cases.fused import decoder, feed_forward, with_domain
from tests.cases.graphs import proto
from tests.engines.rewrites.standard.nodes import Fed, Node, floats, run, steps
from tests.engines.verification.accuracy.versions import version


@pytest.fixture
def check(tmp_path):
    def run(model, **options):
        onnx.save(model, tmp_path / "m.onnx")
        submission = Submission(files=ModelFiles(tmp_path / "m.onnx"), options=Options(**options))
        return pipeline.check(submission, TARGETS["tensorrt-rtx"])

    return run


def verified(folder, model, **options):
    made = version(folder / "version", model, **options)
    served = onnx.load(made.loadable.paths[0], "protobuf", load_external_data=False)
    return verify.run(Verify(**vars(made)), None), {node.op_type for node in served.graph.node}


def test_the_report_speaks_of_the_files_own_nodes(check):
    report, names = check(feed_forward()).report, ["project", "activate", "norm"]

    assert (report.verdict, report.batching.safe) == ("supported", True)
    assert [node.name for node in report.graph] == report.stages[0].nodes == names
    assert [(each.code, each.node) for each in report.rewrites] == [
        ("lowered-operator", n) for n in names
    ]
    assert {report.placement.nodes[name].device for name in names} == {"gpu"}
    assert [*report.tensors] == ["p", "g", "y"]
    assert all(fact.shape == ["batch", "sequence", 8] for fact in report.tensors.values())


def test_without_repair_nothing_is_lowered(check):
    report = check(feed_forward(), repair=False).report

    assert (report.rewrites, report.blockers[0].node) == ([], "project")


def test_keep_fp32_takes_the_name_of_a_fused_node(check):
    final = check(feed_forward(), precision="fp16", keep_fp32=["activate"]).graphs.final

    types = {node.op_type: final.facts[node.outputs[0]].dtype.name for node in final.model.graph}
    assert (types["MatMul"], types["Erf"]) == ("FLOAT16", "FLOAT")


def test_a_deep_model_is_not_inferred_once_for_each_layer(check, monkeypatch):
    calls, infer = [], lowering.infer
    monkeypatch.setattr(lowering, "infer", lambda model: calls.append(model) or infer(model))

    assert check(decoder(4)).report.verdict == "supported"
    assert len(calls) == 2


@pytest.mark.parametrize("condition", [False, True])
def test_a_node_inside_a_branch_is_lowered_and_witnessed(tmp_path, condition):
    text = """(float[n, 8] x) => (float[n, 8] y) { y = If(c) <
        then_branch = a () => (float[n, 8] t) { t = com.microsoft.BiasGelu(x, k) },
        else_branch = b () => (float[n, 8] t) { t = com.microsoft.QuickGelu(x) }> }"""

    found = verified(tmp_path, with_domain(proto(text, 17, k=floats(8), c=condition)))[
        0
    ].verification

    assert (found.passed, found.witnessed) == (True, 1)
    assert any("ONNX Runtime's kernels for" in each.what for each in found.not_compared)


def test_onnx_runtime_serves_its_own_operators_and_is_held_to_their_lowering(tmp_path):
    result, served = verified(
        tmp_path, decoder(), dim=["sequence:1:1:4", "total:1:8:8", "past:0:8:8"]
    )

    assert {"MatMulNBits", "GroupQueryAttention"} <= served
    assert (result.verification.passed, result.verification.witnessed) == (True, 5)
    assert result.batching.confirmed


def test_scattered_blocks_keep_their_packed_zero_points_on_the_cpu(tmp_path):
    order, points = np.arange(32, dtype=np.int32) % 2, np.uint8([[3, 12], [0, 9]])

    def product(zeros):
        given = Fed(floats(3, 32), ("n",)), steps(np.uint8, 2, 2, 8), floats(4), zeros, order
        return Node("MatMulNBits", *given, K=32, N=2, bits=4, block_size=16)

    packed, unpacked = product(points[:, 0] | points[:, 1] << 4), product(points.astype("f"))

    result, served = verified(tmp_path, packed.proto())

    assert served == {"MatMulNBits"}
    assert (result.verification.passed, result.verification.witnessed) == (True, 1)
    (wanted,) = run(unpacked.proto(), packed.feed)
    (got,) = run(ir.to_proto(packed.standard().fused), packed.feed)
    np.testing.assert_allclose(got, wanted, rtol=1e-5)


def test_a_wrong_lowering_fails_even_where_the_engine_runs_it_too(tmp_path, monkeypatch):
    name = "com.microsoft.BiasGelu"
    monkeypatch.setitem(LOWERINGS, name, replace(LOWERINGS[name], function=fast_gelu, rounds=True))
    model = with_domain(
        proto(
            "(float[n, 64] x) => (float[n, 64] y) { [act] y = com.microsoft.BiasGelu(x, k) }",
            k=np.full(64, -2.5, "f"),
        )
    )

    result, served = verified(tmp_path, model)

    found = result.verification
    assert "BiasGelu" not in served
    assert found.outputs["y"].passed
    assert (found.passed, found.first_divergence) == (False, "act")
    assert "from ONNX Runtime's kernel" in found.reason


def test_a_map_as_an_input_is_refused_by_name(check):
    model = proto("(map(string, float) x) => (float[1, 1] y) { y = ai.onnx.ml.DictVectorizer(x) }")

    (found,) = check(with_domain(model, "ai.onnx.ml")).report.findings

    assert (found.code, found.message[:22]) == ("map-input", 'The input "x" is a map')
