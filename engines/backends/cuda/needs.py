"""What a saved graph needs of the provider. No weight is read."""

from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

_HALVES = {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}
# Parts of the names of the operators that multiply matrices.
_PRODUCTS = ("Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN")


@dataclass(frozen=True)
class Needs:
    """`only_half_convolves` says that it convolves, and has no product for TF32 to round."""

    weight_bytes: int = 0
    only_half_convolves: bool = False


def needs_of(path: Path) -> Needs:
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except (OSError, DecodeError):  # ONNX Runtime is about to say what is wrong with it.
        return Needs()
    entries = (entry for weight in model.graph.initializer for entry in weight.external_data)
    files = {path.with_name(entry.value) for entry in entries if entry.key == "location"}
    size = sum(file.stat().st_size for file in (path, *files) if file.is_file())
    return Needs(size, _only_half_convolves(model))


def _only_half_convolves(model: onnx.ModelProto) -> bool:
    nodes = model.graph.node
    if not any("Conv" in node.op_type for node in nodes):
        return False
    if any(node.domain or any(each.HasField("g") for each in node.attribute) for node in nodes):
        return False
    try:
        graph = onnx.shape_inference.infer_shapes(model).graph
    except onnx.shape_inference.InferenceError:
        return False
    values = *graph.value_info, *graph.output
    halves = {value.name for value in values if value.type.tensor_type.elem_type in _HALVES}
    products = (node for node in nodes if any(part in node.op_type for part in _PRODUCTS))
    return all(halves.intersection(node.output) for node in products)
