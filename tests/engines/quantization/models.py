"""Small float models with uneven channels, and the means to quantize and run them."""

import io

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from engines import pipeline
from engines.graph.saving import without_declarations, write
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from tests.cases.graphs import proto

F32 = np.float32


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(F32)


def weights(*shape, seed=0):
    return normal(*shape, seed=seed) / F32(np.sqrt(np.prod(shape[1:])))


def residual(opset=17, gains=1.0):
    """`gains` multiply the channels of the trunk, and change no answer."""
    gains = np.broadcast_to(F32(gains), 8)
    text = """(float[n, 3, 8, 8] x) => (float[n, 10] y) {
        [stem] a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  b = Relu(a)
        [inner] c = Conv<pads = [1, 1, 1, 1]>(b, w2)
        [norm] d = BatchNormalization(c, gain, shift, mean, variance)  e = Relu(d)
        [outer] f = Conv(e, w3)  [join] g = Add(f, b)  h = Relu(g)
        [side] i = Conv(h, w4)  [both] j = Concat<axis = 1>(i, e)
        [pool] k = GlobalAveragePool(j)  l = Flatten(k)
        [head] y = Gemm<transB = 1>(l, w5, b5)
    }"""
    return proto(
        text, opset,
        w1=weights(8, 3, 3, 3) * gains[:, None, None, None], b1=normal(8) * gains / 4,
        w2=weights(8, 8, 3, 3) / gains[:, None, None], gain=1 + normal(8) / 4,
        shift=normal(8, seed=1) / 4, mean=normal(8, seed=2) / 4, variance=F32([0.5, 2] * 4),
        w3=weights(8, 8, 1, 1) * gains[:, None, None, None],
        w4=weights(4, 8, 1, 1) / gains[:, None, None], w5=weights(10, 12), b5=normal(10) / 10,
    )  # fmt: skip


def pictures(count, seed=0):
    return normal(count, 3, 8, 8, seed=seed) + 2 * normal(count, 3, 1, 1, seed=seed)


def submit(folder, model, samples, **options):
    """`samples` are the files' arrays, each for the input x or by name."""
    onnx.save(model, folder / "m.onnx")
    paths = [folder / f"s{index}.npz" for index in range(len(samples))]
    for path, sample in zip(paths, samples, strict=True):
        np.savez(path, **(sample if isinstance(sample, dict) else {"x": sample}))
    options = Options.parse({"precision": "int8", "target": "tensorrt-rtx"} | options)
    return Submission(files=ModelFiles(folder / "m.onnx"), options=options, samples=paths)


def check(folder, model, samples, **options):
    submission = submit(folder, model, samples, **options)
    return pipeline.check(submission, TARGETS[submission.options.target])


def as_proto(model):
    if not isinstance(model, ir.Model):
        return model
    write(without_declarations(model), file := io.BytesIO())
    return onnx.load_from_string(file.getvalue())


def run(model, x):
    """On ONNX Runtime, with nothing fused."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = ort.InferenceSession(as_proto(model).SerializeToString(), options)
    return session.run(None, x if isinstance(x, dict) else {"x": x})[0].astype(float)


def error(checked, model, x):
    """Of the graph that a builder gets, as a share of the float model's answers."""
    right = run(model, x)
    return np.linalg.norm(run(checked.graphs.final.model, x) - right) / np.linalg.norm(right)


def in_int8(checked):
    """The layers that read both their factors from DequantizeLinear nodes."""
    return {
        node.name
        for node in checked.graphs.final.model.graph
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
        if all(v.producer() and v.producer().op_type == "DequantizeLinear" for v in node.inputs[:2])
    }


def rewrites(checked, code):
    return {each.node: each.message for each in checked.report.rewrites if each.code == code}


def findings(checked):
    return {each.code: each for each in checked.report.findings}
