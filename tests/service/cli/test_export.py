import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from engines.graph import saving
from tests.cases.graphs import proto
from tests.cases.small import contradiction, dense, determinant, with_external_data
from tests.service.cli.running import invoke, save

F32 = np.float32


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(model, *flags, output="out.onnx"):
        return invoke("export", save(tmp_path / "m.onnx", model), "-o", output, *flags)

    return run


def answers(path, feed):
    """From the two runtimes, once the checker has passed the file."""
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, feed)[0], ReferenceEvaluator(onnx.load(path)).run(None, feed)[0]


@pytest.mark.parametrize("target", ["tensorrt-11", "cpu"])
def test_the_converted_graph_stands_alone(export, tmp_path, target):
    text = """(float[batch,64] x) => (float[batch,64] y) { [square] s = Mul(x, x)
        t = ReduceSum(s, axes)  n = Sqrt(t)  d = Div(x, n)  [head] y = MatMul(d, w) }"""
    model, x = proto(text, axes=[1], w=np.eye(64, dtype=F32)), np.full((3, 64), 200, F32)

    result = export(model, "--precision", "fp16", "--target", target, "--json")

    printed, written = json.loads(result.stdout), onnx.load("out.onnx")
    assert (result.exit_code, printed["files"]) == (0, ["out.onnx"])
    assert "square" in [rewrite["node"] for rewrite in printed["report"]["rewrites"]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "out.onnx"]
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in written.graph.initializer}
    assert list(written.graph.output) == list(model.graph.output)
    assert b"tensorgate" not in written.SerializeToString()
    for y in answers("out.onnx", {"x": x}):
        np.testing.assert_allclose(y, 1 / 8, rtol=1e-3)


def test_an_output_is_declared_as_it_is_and_a_default_stays_one(export):
    model = proto("(float[n,2] x, float k) => (float[7] y) { y = Mul(x, k) }", k=F32(3))

    assert export(model).exit_code == 0

    dims = onnx.load("out.onnx").graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["n", 2]
    x = np.ones((1, 2), F32)
    assert [y[0, 0] for y in answers("out.onnx", {"x": x})] == [3, 3]
    assert [y[0, 0] for y in answers("out.onnx", {"x": x, "k": np.array(5, F32)})] == [5, 5]


@pytest.mark.parametrize("is_huge", [False, True])
def test_weights_lie_beside_the_file_only_if_they_must(export, tmp_path, monkeypatch, is_huge):
    model, data = with_external_data()
    (tmp_path / "weights.bin").write_bytes(data)
    (tmp_path / "there").mkdir()
    if is_huge:
        monkeypatch.setattr(saving, "_LARGEST_FILE", len(data))

    assert export(model, output="there/out.onnx").exit_code == 0

    (tmp_path / "weights.bin").unlink()
    moved = (tmp_path / "there").rename(tmp_path / "moved")
    assert {path.name for path in moved.iterdir()} == {"out.onnx", *["out.onnx.data"] * is_huge}
    for y in answers("moved/out.onnx", {"x": np.eye(64, dtype=F32)}):
        np.testing.assert_array_equal(y, dense()[1])


@pytest.mark.parametrize("output", ["m.onnx", "out.data", "out", "link", "sample.npz"])
def test_no_input_is_overwritten(export, tmp_path, monkeypatch, output):
    model, data = with_external_data("out.data")
    (tmp_path / "out.data").write_bytes(data)
    (tmp_path / "link").symlink_to("m.onnx")
    np.savez("sample.npz", x=np.ones((1, 64), F32))
    monkeypatch.setattr(saving, "_LARGEST_FILE", 0)

    result = export(model, "--sample", "sample.npz", output=output)

    assert (result.exit_code, "would overwrite" in result.stderr) == (2, True)
    assert (tmp_path / "m.onnx").read_bytes() == model.SerializeToString()
    assert (tmp_path / "out.data").read_bytes() == data
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(("make", "is_written"), [(determinant, True), (contradiction, False)])
def test_the_exit_status_is_that_of_check(export, tmp_path, make, is_written):
    (tmp_path / "out.onnx").write_bytes(b"earlier")

    result = export(make())

    assert result.exit_code == invoke("check", "m.onnx").exit_code == 1
    assert ((tmp_path / "out.onnx").read_bytes() != b"earlier") == is_written


def test_an_export_that_fails_halfway_leaves_the_earlier_file(export, tmp_path, monkeypatch):
    (tmp_path / "out.onnx").write_bytes(b"earlier")
    (tmp_path / "out.onnx.data").symlink_to("/dev/full")
    monkeypatch.setattr(saving, "_LARGEST_FILE", 0)

    result = export(dense()[0])

    assert (result.exit_code, "No space left" in result.stderr) == (2, True)
    assert (tmp_path / "out.onnx").read_bytes() == b"earlier"
    assert len(list(tmp_path.iterdir())) == 3
