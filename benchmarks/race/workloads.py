"""The models of the race, their requests, and answers worked out without any server."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime as ort

from engines.datatypes import Array
from tests.cases.graphs import proto

HEADER = "Inference-Header-Content-Length"
Inputs = dict[str, Array]
Request = tuple[bytes, dict[str, str]]


@dataclass
class Workload:
    name: str
    model: bytes
    draw: Callable[[np.random.Generator], Inputs]
    answer: Callable[[Inputs], Array]

    def inputs(self, seed: int) -> Inputs:
        return self.draw(np.random.default_rng(seed))


def small() -> list[Workload]:
    random = np.random.default_rng(1)
    weights = {}
    for layer, size in enumerate([(256, 1024), (1024, 1024), (1024, 10)]):
        weights[f"w{layer}"] = random.standard_normal(size, np.float32) / np.float32(size[0] ** 0.5)
        weights[f"b{layer}"] = random.standard_normal(size[1], np.float32)

    def mlp(inputs: Inputs) -> Array:
        x = inputs["x"]
        for layer in 0, 1:
            x = np.maximum(x @ weights[f"w{layer}"] + weights[f"b{layer}"], 0)
        return x @ weights["w2"] + weights["b2"]

    tiny = "(float[1, 16] x) => (float[1, 16] y) { y = Abs(x) }"
    layers = """(float[N, 256] x) => (float[N, 10] y) {
        a = Gemm(x, w0, b0)  b = Relu(a)  c = Gemm(b, w1, b1)  d = Relu(c)  y = Gemm(d, w2, b2)
    }"""
    image = "(float[1, 3, 224, 224] x) => (float[1, 3, 1, 1] y) { y = GlobalAveragePool(x) }"
    return [
        Workload("tiny", proto(tiny).SerializeToString(), _noise("x", 16), lambda i: abs(i["x"])),
        Workload("mlp", proto(layers, **weights).SerializeToString(), _noise("x", 256), mlp),
        Workload(
            "image",
            proto(image).SerializeToString(),
            _noise("x", 3, 224, 224),
            lambda inputs: inputs["x"].mean((2, 3), keepdims=True),
        ),
    ]


def real(folder: Path, name: str) -> tuple[Workload, ort.InferenceSession]:
    """`minilm` or `resnet50`, and a session on one thread that gives its answers."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    model = (folder / f"{name}.onnx").read_bytes()
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def tokens(random: np.random.Generator) -> Inputs:
        ids = random.integers(1000, 30000, (1, 128))
        return {"input_ids": ids, "attention_mask": ids**0, "token_type_ids": ids * 0}

    draw = tokens if name == "minilm" else _noise(session.get_inputs()[0].name, 3, 224, 224)
    return Workload(name, model, draw, lambda inputs: session.run(None, inputs)[0]), session


def encode(inputs: Inputs, binary: bool) -> Request:
    tensors = [
        {"name": name, "shape": x.shape, "datatype": "FP32" if x.dtype.kind == "f" else "INT64"}
        | (
            {"parameters": {"binary_data_size": x.nbytes}}
            if binary
            else {"data": x.ravel().tolist()}
        )
        for name, x in inputs.items()
    ]
    request = {"inputs": tensors} | ({"parameters": {"binary_data_output": True}} if binary else {})
    text = json.dumps(request, separators=(",", ":")).encode()
    if not binary:
        return text, {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", HEADER: str(len(text))}
    return text + b"".join(x.tobytes() for x in inputs.values()), headers


def first_output(body: bytes, json_length: str | None) -> Array:
    split = int(json_length or len(body))
    output = json.loads(body[:split])["outputs"][0]
    if "data" in output:
        return np.array(output["data"], np.float32).reshape(output["shape"])
    return np.ndarray(output["shape"], np.float32, body, split)


def _noise(name: str, *shape: int) -> Callable[[np.random.Generator], Inputs]:
    return lambda random: {name: random.standard_normal((1, *shape), np.float32)}
