"""Writes a model out for a backend to read."""

from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir

from engines.graph.names import PLACEHOLDERS
from engines.graph.reading import all_tensors
from engines.records.files import SavedGraph, sha256_of

MODEL_FILE, WEIGHTS_FILE = "model.onnx", "weights.bin"
# ONNX Runtime infers shapes before it loads external data, so shape constants must stay inline.
_LARGEST_INLINE = 4096
_LARGEST_FILE, _BYTES_PER_NODE = 2**31 - 2**24, 4096


def save(model: ir.Model, folder: Path) -> Path:
    """Write the model and its weights under names of our own, and return the model's path."""
    folder.mkdir(parents=True, exist_ok=True)
    path, model = folder / MODEL_FILE, without_declarations(model)
    ir.save(model, path, external_data=WEIGHTS_FILE, size_threshold_bytes=_LARGEST_INLINE)
    return path


def without_declarations(model: ir.Model) -> ir.Model:
    """A copy without the declared types of inner tensors, and the declared shapes of outputs.

    A stale one would make a backend refuse a graph that is otherwise sound.
    """
    model = model.clone()
    for value in model.graph.inputs:
        if value.shape is not None:  # TensorRT would require all axes named "?" to be equal.
            value.shape = ir.Shape([None if str(d) in PLACEHOLDERS else d for d in value.shape])
    for node in model.graph.all_nodes():
        for value in node.outputs:
            value.shape = None
            if not value.is_graph_output():
                value.type = None
        _inline_attributes(node)
    return model


def needs_weights_file(model: ir.Model) -> bool:
    """Whether the model is too large for protobuf to hold in one file."""
    tensors = [value.const_value for value in _weights(model)]
    nodes = list(model.graph.all_nodes())
    tensors += [
        a.value for n in nodes for a in n.attributes.values() if a.type == ir.AttributeType.TENSOR
    ]
    held = sum(tensor.nbytes for tensor in tensors if tensor is not None)
    return held + _BYTES_PER_NODE * len(nodes) > _LARGEST_FILE


def write(model: ir.Model, file: BinaryIO, weights: tuple[str, BinaryIO] | None = None) -> None:
    """Write to open files: the model's, and the one of that name for its large weights, if any.

    The model's weights then refer to what was written, so it must be a copy.
    """
    for value in _weights(model):
        if (tensor := value.const_value) is None or tensor.dtype == ir.DataType.STRING:
            continue
        if weights and tensor.nbytes > _LARGEST_INLINE:
            name, data = weights
            offset, shape = data.tell(), ir.Shape(tensor.shape.numpy())
            length = data.write(tensor.tobytes())
            value.const_value = ir.ExternalTensor(
                name, offset, length, tensor.dtype, shape=shape, name=str(value.name)
            )
        elif isinstance(tensor, ir.ExternalTensor):
            (value.const_value,) = ir.external_data.convert_tensors_from_external([tensor])
    file.write(ir.to_proto(model).SerializeToString(deterministic=True))


def _weights(model: ir.Model) -> list[ir.Value]:
    return [value for graph in model.graphs() for value in graph.initializers.values()]


def save_by_hash(model: ir.Model, folder: Path) -> SavedGraph:
    """Save under names that any number of models can share a folder with.

    The model names its weights by their hash, so its own hash covers them too.
    """
    path = save(model, folder)
    weights = _rename_to_hash(folder / WEIGHTS_FILE)
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    for tensor in all_tensors(proto):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = weights
    path.write_bytes(proto.SerializeToString(deterministic=True))
    return SavedGraph(_rename_to_hash(path), weights)


def _rename_to_hash(path: Path) -> str:
    path.touch()  # A model with no large weights may have no such file.
    return path.replace(path.with_name(sha256_of(path))).name


def _inline_attributes(node: ir.Node) -> None:
    for name, attribute in list(node.attributes.items()):
        if isinstance(attribute.value, ir.ExternalTensor):
            (tensor,) = ir.external_data.convert_tensors_from_external([attribute.value])
            node.attributes[name] = ir.AttrTensor(name, tensor)
