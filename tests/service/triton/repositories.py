"""Model repositories for tests."""

import numpy as np

from tests.cases.graphs import proto

ROW = np.float32([[1, 2]])

CLASSIFIER_CONFIG = """\
name: "classifier"
platform: "onnxruntime_onnx"
max_batch_size: 8  # Rows.
input [
  { name: "image" data_type: TYPE_FP32 dims: [ 3 ] format: FORMAT_NCHW },
  { name: "gain" data_type: TYPE_FP32 dims: [ 1 ] reshape: { shape: [ ] } }
]
output [
  { name: "total" data_type: TYPE_FP32 dims: [ 1 ] reshape: { shape: [ ] } },
  { name: "scores" data_type: TYPE_FP32 dims: [ 3 ] label_filename: "labels.txt" }
]
dynamic_batching { max_queue_delay_microseconds: 100 }
parameters { key: "metadata" value { string_value: "for clients" } }
"""


def classifier():
    """The configuration fixes its width, reshapes two tensors, and leaves out an output."""
    return proto(
        """(float[n, w] image, float[n] gain) => (float[n, w] scores, float[n] total,
                                                  float[n, w] debug) {
            column = Unsqueeze(gain, axes)
            scores = Mul(image, column)
            total = ReduceSum<keepdims = 0>(scores, axes)
            debug = Neg(image)
        }""",
        axes=np.int64([1]),
    )


def as_bytes(content):
    if isinstance(content, str):
        return content.encode()
    return content if isinstance(content, bytes) else content.SerializeToString()


def write(root, files):
    """Each file is text, bytes or a ModelProto."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(as_bytes(content))
    return root


def factor(server, name, version=""):
    """What a `scaler` multiplies by."""
    return server.infer(name, {"x": ROW}, version=version)["y"][0, 0]


def states(server, name):
    with server.client() as client:
        entries = client.get_model_repository_index()
    return {each.get("version"): each.get("state") for each in entries if each["name"] == name}
