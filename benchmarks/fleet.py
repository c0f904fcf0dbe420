"""Pushes real models with default options, and calls each with an input of its usual size.

Usage: python -m benchmarks.fleet MODEL.onnx ...

`fleet_models.py` and `real_models.py` make the files. The last column is the largest difference
from ONNX Runtime with its optimizations off, as a share of the largest value.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.exports.judge import unoptimized
from engines.records.report import Report
from engines.records.signature import misfit, shapes_of
from tests.servers import Server, tensorgate

# By the start of a model's name: the usual size of each free axis after the first, by its input.
USUAL = {
    "detr": {"pixel_values": [800, 1333]},
    "dinov2": {"pixel_values": [518, 518]},
    "yolo": {"images": [640, 640]},
    "wav2vec2": {"input_values": [160_000]},
    "whisper_decoder": {"input_ids": [448], "encoder_hidden_states": [1500]},
    "distilgpt2_past": {"attention_mask": [1001], "past": [1000], "": [1]},
    "distilgpt2": {"": [1024]},
    "minilm": {"": [256]},
    "t5": {"decoder_input_ids": [128], "": [512]},
    "piper": {"input": [200]},
}


def usual_inputs(name, ports):
    sizes = next((each for start, each in USUAL.items() if name.startswith(start)), {})
    random, inputs = np.random.default_rng(0), {}
    for port in ports:
        free = iter(next((s for start, s in sizes.items() if port.name.startswith(start)), []))
        rows, *dims = port.shape
        shape = [rows if isinstance(rows, int) else 1]
        shape += [dim if isinstance(dim, int) else next(free) for dim in dims]
        if port.name in ("scales", "input_lengths", "position_ids"):
            given = {"scales": [0.667, 1, 0.8], "input_lengths": [200], "position_ids": [[1000]]}
            inputs[port.name] = np.array(given[port.name], "f" if port.name == "scales" else None)
        elif port.datatype == "FP32":
            inputs[port.name] = random.standard_normal(shape, np.float32)
        else:
            low, high = {"attention_mask": (1, 2), "token_type_ids": (0, 1)}.get(
                port.name, (3, 130)
            )
            inputs[port.name] = random.integers(low, high, shape)
    return inputs


def difference(served, right):
    if isinstance(right, list):  # A ZipMap's.
        right = np.array([list(row.values()) for row in right])
    if served.shape != right.shape:
        return np.inf
    return np.abs(served - right).max(initial=0) / max(np.abs(right).max(initial=0), 1e-30)


def without_saturation(path):
    """With UINT8 weights for MatMulInteger, whose kernel saturates on INT8 on some processors."""
    model = onnx.load(path, load_external_data=False)
    names = {n for x in model.graph.node if x.op_type == "MatMulInteger" for n in x.input[1::2]}
    for weight in model.graph.initializer:
        if weight.name in names and weight.data_type == onnx.TensorProto.INT8:
            shifted = (numpy_helper.to_array(weight).astype(np.int16) + 128).astype(np.uint8)
            weight.CopyFrom(numpy_helper.from_array(np.asarray(shifted), weight.name))
    del model.graph.value_info[:]
    return model.SerializeToString() if names else path


def measure(server, path):
    name, started = path.stem, time.perf_counter()
    pushed = tensorgate("push", path, "--name", name, "--url", server.url)
    seconds, record = time.perf_counter() - started, server.record(name)
    if record.get("state") != "ready":
        return [name, (record.get("error") or pushed.stderr)[:300]]
    report = Report.model_validate(server.report(name))
    in_plans = sum(stage.work_share for stage in report.stages if stage.backend == "tensorrt")
    inputs, passed = usual_inputs(name, report.inputs), record["verification"]["passed"]
    outside = misfit(report.profiles[0], shapes_of(inputs), inputs) if report.profiles else None
    served = server.infer(name, inputs).values()
    error = max(map(difference, served, unoptimized(without_saturation(path)).run(None, inputs)))
    largest = max(inputs.values(), key=np.size).shape
    return [
        name,
        report.verdict,
        f"{in_plans:.1%}" if record["engines"] else "none",
        str(passed).lower() if passed is not None else "null",
        outside or "x".join(map(str, largest)),
        f"{error:.0e}" if passed else "",
        f"{seconds:.0f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    print("| Model | Verdict | Work in plans | `passed` | Usual input | Difference | Seconds |")
    for path in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
            print("|", " | ".join(measure(server, path.resolve())), "|", flush=True)


if __name__ == "__main__":
    main()
