import struct

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from tests.engines.quantization.models import (
    check,
    error,
    findings,
    pictures,
    residual,
    rewrites,
    run,
    submit,
)  # fmt: skip
from tests.service.cli.running import invoke

DLA = {"target": "orin-10", "placement": "dla-only"}


def precisions(checked):
    places = checked.report.placement.nodes.items()
    return {
        name: p.reason.split()[-1]
        for name, p in places
        if p.device == "dla" and "layer" in p.reason
    }


@pytest.mark.parametrize("target", ["orin-10", "orin-11"])
def test_the_whole_model_is_one_subgraph_in_int8(tmp_path, target):
    checked = check(
        tmp_path, residual(), [pictures(64)], **DLA | {"target": target}, min_agreement=0.5
    )

    placement, found = checked.report.placement, precisions(checked)
    assert (checked.report.verdict, placement.dla_subgraphs) == ("supported", 1)
    assert {"stem", "join", "both", "pool", "head"} <= found.keys()
    assert (set(found.values()), placement.int8_work_share) == ({"INT8."}, 1)
    assert not {"dla-fp16", "dla-unaligned-scales", "dla-implies-fp16"} & findings(checked).keys()
    assert error(checked, residual(), pictures(100, seed=1)) < 0.06


def test_every_convolution_and_sum_of_resnet_is_in_int8(tmp_path, resnet_path):
    model = onnx.load(resnet_path)
    x = np.random.default_rng(0).standard_normal((3, 3, 224, 224), np.float32)

    checked = check(tmp_path, model, [{model.graph.input[0].name: x}], **DLA)

    found = precisions(checked)
    assert checked.report.placement.dla_subgraphs == 1
    assert [found[n.name] for n in model.graph.node if n.op_type in ("Conv", "Add")] == [
        "INT8."
    ] * 69


def test_samples_alone_change_nothing_and_the_fix_is_int8(tmp_path):
    checked = check(tmp_path, residual(), [pictures(64)], **DLA, precision="model")

    assert set(precisions(checked).values()) == {"FP16."}
    assert "precision=int8" in findings(checked)["dla-fp16"].fix


def quantized_elsewhere(folder, model):
    rows = [{"x": x[None]} for x in pictures(32)]

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return rows.pop() if rows else None

    onnx.save(model, folder / "float.onnx")
    symmetric = {"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False}
    quantization.quantize_static(
        folder / "float.onnx",
        folder / "q.onnx",
        Reader(),
        per_channel=True,
        extra_options=symmetric,
    )
    return onnx.load(folder / "q.onnx")


def test_the_scales_of_an_upload_are_aligned_only_where_samples_allow(tmp_path):
    model = quantized_elsewhere(tmp_path, residual())

    blind = check(tmp_path, model, [], **DLA, precision="model")
    aligned = check(tmp_path, model, [pictures(64)], **DLA, precision="model")
    strict = check(tmp_path, model, [pictures(64)], **DLA, precision="model", min_agreement=0.9999)

    for each in blind, strict:
        assert precisions(each)["join"] == "FP16."
        assert '"join"' in findings(each)["dla-unaligned-scales"].message
    assert precisions(aligned)["join"] == precisions(aligned)["both"] == "INT8."
    assert "On 64 rows" in rewrites(aligned, "dla-aligned-scales")[None]
    assert error(aligned, residual(), pictures(100, seed=1)) < 0.06


def test_export_writes_the_graph_and_the_cache_that_trtexec_takes(tmp_path):
    submission, output = submit(tmp_path, residual(), [pictures(64)]), tmp_path / "out.onnx"
    flags = "--precision", "int8", "--target", "orin-10", "--placement", "dla-only"
    flags += "--min-agreement", 0.5

    result = invoke(
        "export", submission.files.model, "-o", output, "--sample", *submission.samples, *flags
    )

    header, *lines = (tmp_path / "out.onnx.cache").read_text().splitlines()
    pairs = (line.rsplit(": ", 1) for line in lines)
    scales = {name: struct.unpack(">f", bytes.fromhex(bits))[0] for name, bits in pairs}
    onnx.checker.check_model(written := onnx.load(output), full_check=True)
    assert (result.exit_code, header) == (0, "TRT-100300-EntropyCalibration2")
    assert f"--calib={output}.cache" in result.stdout
    assert not [node for node in written.graph.node if "uantize" in node.op_type]
    assert scales.keys() == {"x", *(node.output[0] for node in written.graph.node)}
    assert 0.5 < scales["x"] * 127 / np.abs(pictures(64)).max() < 2
    (join,) = (node for node in written.graph.node if node.name == "join")
    assert scales[join.input[0]] == scales[join.input[1]]
    np.testing.assert_allclose(run(written, pictures(1)), run(residual(), pictures(1)), atol=0.05)
