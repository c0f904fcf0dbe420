"""Quantizes real models with tensorgate, ONNX Runtime and NVIDIA's ModelOpt, and compares them.

Usage: python benchmarks/int8.py MODELS PHOTOS [NAME ...] [--tensorgate COMMAND] [--only PATTERN]

MODELS comes from `real_models.py`. PHOTOS has the folders `calibration` and `evaluation`. The
sentences are from Python's own reference manual. It needs nvidia-modelopt[onnx], Pillow and
transformers, and imports nothing of tensorgate's: each file runs on ONNX Runtime, unoptimized.
"""

import argparse
import json
import math
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
import onnxruntime as ort
from PIL import Image

MODELS = {
    "resnet50": ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    "vit-dynamo": (0.5, 0.5),
    "minilm": None,
}
DLA = "--target orin-11 --placement dla-only"  # Its export keeps the Q/DQ nodes, so it can be run.
OURS = {"tensorgate": "", "tensorgate, for the DLA": DLA}
PEERS = (
    "ONNX Runtime, min and max",
    "ONNX Runtime, percentile",
    "ModelOpt, entropy",
    "ModelOpt, max",
)


def photographs(folder, mean, spread):
    for path in sorted(folder.iterdir()):
        image = Image.open(path).convert("RGB")
        left, top = (image.width - 224) // 2, (image.height - 224) // 2
        pixels = np.asarray(image.crop((left, top, left + 224, top + 224))) / 255
        yield {"pixel_values": np.float32((pixels - mean) / spread).transpose(2, 0, 1)[None].copy()}


def sentences():
    """Padded to one length, as ModelOpt takes one array for each input."""
    from transformers import AutoTokenizer

    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,-]{30,200}\.", text)))
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return [
        dict(
            tokenizer(
                [line], padding="max_length", max_length=48, truncation=True, return_tensors="np"
            )
        )
        for line in random.Random(0).sample(found, 264)
    ]


def quantize_with_peer(peer, model, samples, output):
    rows = [dict(np.load(path)) for path in sorted(Path(samples).iterdir())]
    if peer.startswith("ModelOpt"):
        from modelopt.onnx.quantization import quantize

        data = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
        shapes = ",".join(f"{name}:{'x'.join(map(str, x.shape))}" for name, x in rows[0].items())
        return quantize(
            model, "int8", data, peer.split()[-1], calibration_shapes=shapes,
            calibration_eps=["cpu"], output_path=output, high_precision_dtype="fp32",
        )  # fmt: skip
    from onnxruntime import quantization as q

    if (loaded := onnx.load(model)).opset_import[0].version < 13:  # It would write an invalid file.
        onnx.save(onnx.version_converter.convert_version(loaded, 13), model := f"{output}.13")
    del loaded

    class Reader(q.CalibrationDataReader):
        def get_next(self):
            return rows.pop() if rows else None

    method = q.CalibrationMethod.Percentile if "percentile" in peer else q.CalibrationMethod.MinMax
    symmetric = {"ActivationSymmetric": True, "WeightSymmetric": True, "QuantizeBias": False}
    # In a transformer, rounding every operator leaves nothing of the answer.
    kinds = None if "resnet" in model else ["Conv", "Gemm", "MatMul"]
    return q.quantize_static(
        model, output, Reader(), per_channel=True, calibrate_method=method,
        op_types_to_quantize=kinds, extra_options=symmetric,
    )  # fmt: skip


def timed(command, log):
    """Its seconds and its peak memory in MiB, or None if it fails."""
    started = time.perf_counter()
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
    return None if status else (time.perf_counter() - started, usage.ru_maxrss / 1024)


def session(path, profile=None):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def answers(path, rows):
    """Labels, or the embeddings of sentences."""
    run, found = session(path).run, []
    for row in rows:
        result = run(None, row)[0][0].astype(np.float64)
        if "attention_mask" in row:
            mean = result[row["attention_mask"][0] > 0].mean(0)
            found.append(mean / np.linalg.norm(mean))
        else:
            found.append(result.argmax())
    return np.array(found)


def share_in_int8(path, row, folder):
    """Of the multiply-adds, those whose two factors come from DequantizeLinear nodes."""
    nodes = onnx.load(path, load_external_data=False).graph.node
    rounded = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    for node in nodes:
        if node.op_type in ("Transpose", "Reshape") and node.input[0] in rounded:
            rounded.add(node.output[0])
    in_int8 = {f"{node.name}_kernel_time" for node in nodes if rounded >= set(node.input[:2])}
    traced, sums = session(path, folder / "profile"), [0, 0]
    traced.run(None, row)
    for event in json.loads(Path(traced.end_profiling()).read_text()):
        if (op := event["args"].get("op_name")) in ("Conv", "Gemm", "MatMul"):
            first, second, *_, result = (
                next(iter(each.values()))
                for each in event["args"]["input_type_shape"] + event["args"]["output_type_shape"]
            )
            depth = math.prod(second[1:]) if op == "Conv" else first[-1]
            sums[event["name"] in in_int8] += math.prod(result) * depth
    return sums[1] / sum(sums)


def compare(name, arguments, folder):
    model, samples, log = arguments.models / f"{name}.onnx", folder / "samples", folder / "log"
    if MODELS[name]:
        sets = (arguments.photos / part for part in ("calibration", "evaluation"))
        seen, others = (list(photographs(each, *MODELS[name])) for each in sets)
    else:
        rows = sentences()
        seen, others = rows[:64], rows[64:]
    samples.mkdir()
    for index, row in enumerate(seen):
        np.savez(samples / f"{index:03}.npz", **row)
    right = answers(model, others)
    for index, tool in enumerate((*OURS, *PEERS)):
        if not re.search(arguments.only, tool) or (OURS.get(tool) and name != "resnet50"):
            continue
        output, command = folder / f"{index}.onnx", [sys.executable, __file__, "--peer", tool]
        command += [model, samples, output]
        if tool in OURS:
            command = [arguments.tensorgate, "export", model, "--precision", "int8"]
            command += ["--sample", samples, "-o", output, *OURS[tool].split()]
        if not (cost := timed(command, log)):
            print(f"| {name} | {tool} | Fails: {log.read_text()[-200:]!r} |", flush=True)
            continue
        given = answers(output, others)
        agreement = (
            f"{(given == right).mean():.1%}"
            if MODELS[name]
            else f"{(given * right).sum(1).mean():.4f}"
        )
        share = share_in_int8(output, others[0], folder)
        print(
            f"| {name} | {tool} | {agreement} | {share:.1%} | {cost[0]:.0f} | {cost[1]:,.0f} |",
            flush=True,
        )


def main():
    if sys.argv[1:2] == ["--peer"]:
        quantize_with_peer(*sys.argv[2:])
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--tensorgate", default="tensorgate")
    parser.add_argument("--only", default="", help="a pattern for the quantizers to run")
    arguments = parser.parse_args()
    print("| Model | Quantizer | Agreement | Multiply-adds in INT8 | Seconds | Peak MiB |")
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, arguments, Path(folder))


if __name__ == "__main__":
    main()
