"""The convolutions and matrix products that have weights, all in one form."""

import math
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import Patch, prune
from engines.graph.names import Names
from engines.graph.topology import data_dependent, input_at, name_of
from engines.operators.traits import CONVOLUTIONS, MATRIX_PRODUCTS, op_of
from engines.rewrites.repairs.constants import Constants
from engines.rules import Facts

LARGEST_STEP = 127


@dataclass(frozen=True)
class Layer:
    """It goes by names, so that it can be found in any copy of its graph.

    Attributes:
        source: The tensor that it multiplies, whose channels are along `axis`.
        weights: As [groups, outputs of a group, inputs of a group, positions in the kernel].
        shape: That of the weights in the graph, where the outputs are along `output_axis`.
        adder: The node and the input that take the bias.
        coverage: The share of the kernel's positions that meet in one result.
    """

    name: str
    source: str
    axis: int
    weights: Array
    bias: Array
    shape: tuple[int, ...]
    output_axis: int
    adder: tuple[str, int]
    coverage: float = 1

    def as_stored(self, weights: Array) -> Array:
        if self.output_axis:
            weights = weights.swapaxes(1, 2)
        return np.ascontiguousarray(weights).reshape(self.shape)

    def response(self, levels: Array) -> Array:
        """What each output gains when each channel of the source rises by its level."""
        sums = self.weights.sum(3, dtype=np.float64)
        gains = np.einsum("goi,gi->go", sums, levels.reshape(len(sums), -1))
        return np.asarray(gains.reshape(-1) * self.coverage)

    def reading(self, factors: Array) -> "Layer":
        """The same function of a source whose channels have been multiplied."""
        divisors = factors.astype(np.float32).reshape(len(self.weights), 1, -1, 1)
        return replace(self, weights=self.weights / divisors)

    def giving(self, factors: Array) -> "Layer":
        """With its outputs multiplied."""
        factors = factors.astype(np.float32)
        weights = self.weights * factors.reshape(len(self.weights), -1, 1, 1)
        return replace(self, weights=weights, bias=self.bias * factors)

    def adding(self, amounts: Array) -> "Layer":
        return replace(self, bias=(self.bias + amounts).astype(np.float32))

    def rounded(self) -> tuple[Array, Array]:
        """The weights as INT8, and the scale of each output."""
        scales = scale_for(np.abs(self.weights).max((2, 3), keepdims=True))
        return np.rint(self.weights / scales).astype(np.int8), scales


def scale_for(peaks: Array) -> Array:
    """TensorRT takes no scale of zero."""
    scales = np.maximum(peaks / LARGEST_STEP, np.finfo(np.float32).tiny)
    return np.where(peaks > 0, scales, 1).astype(np.float32)


def find_layers(model: ir.Model, facts: Facts, names: Names, among: Container[str]) -> list[Layer]:
    """Those of the main graph in FP32. In place, each gets a bias and absorbs its batch norm.

    The graph is whole again only once `store` has written each layer back.
    """
    constants, varying = Constants(model, facts), data_dependent(model.graph)
    found, axes = [], dict[str, int]()
    for node in model.graph:
        is_layer = op_of(node) in CONVOLUTIONS | MATRIX_PRODUCTS and node.inputs[0] in varying
        if is_layer and name_of(node) in among:
            layer = _read(node, facts, constants)
            if layer and axes.setdefault(layer.source, layer.axis) == layer.axis:
                found.append((node, layer))
    layers = [_complete(node, layer, constants, names, among) for node, layer in found]
    # Absorbing a node can rename what a later layer reads.
    return [
        replace(layer, source=name_of(node.inputs[0] or node))
        for (node, _), layer in zip(found, layers, strict=True)
    ]


def store(
    layer: Layer, nodes: dict[str, ir.Node], names: Names, weights: ir.Value | None = None
) -> None:
    """Write the layer's bias into a graph, and its weights unless others are given."""
    node, adder = nodes[layer.name], nodes[layer.adder[0]]
    patch = Patch(node, names)
    set_input(node, 1, weights or patch.constant(layer.as_stored(layer.weights)))
    set_input(adder, layer.adder[1], patch.constant(layer.bias))


def set_input(node: ir.Node, index: int, value: ir.Value) -> None:
    before = input_at(node, index)
    node.resize_inputs(max(len(node.inputs), index + 1))
    node.replace_input_with(index, value)
    prune([before])


def nodes_by_name(model: ir.Model) -> dict[str, ir.Node]:
    return {name_of(node): node for node in model.graph}


def only_reader(value: ir.Value) -> ir.Node | None:
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    ((reader, _),) = uses
    return reader if reader.graph is value.graph else None


def _read(node: ir.Node, facts: Facts, constants: Constants) -> Layer | None:
    source, op, attributes = node.inputs[0], node.op_type, node.attributes
    weights = _constant(node.inputs[1], constants)
    if source is None or weights is None or weights.dtype != np.float32 or not weights.size:
        return None
    groups, shape = attributes.get_int("group", 1), weights.shape
    if attributes.get_int("transA") or (op == "ConvTranspose" and groups > 1):
        return None  # TensorRT has no scale for each output of the latter.
    if (op == "MatMul" and weights.ndim != 2) or len(facts[source].shape or ()) < 2:
        return None
    output_axis = 0 if op == "Conv" or attributes.get_int("transB") else 1
    if (alpha := attributes.get_float("alpha", 1.0)) != 1:
        weights = weights * np.float32(alpha)
    weights = weights.reshape(groups, shape[0] // groups, shape[1], -1)
    given, outputs = input_at(node, 2), shape[output_axis]
    bias = _row(given, outputs, constants) if given else np.zeros(outputs, np.float32)
    if bias is None or not np.isfinite(weights).all():
        return None
    strides = attributes.get_ints("strides", ()) if op == "ConvTranspose" else ()
    return Layer(
        name=name_of(node),
        source=name_of(source),
        axis=-1 if op == "MatMul" and len(facts[source].shape or ()) > 2 else 1,
        weights=weights.swapaxes(1, 2) if output_axis else weights,
        bias=bias * np.float32(attributes.get_float("beta", 1.0)),
        shape=shape,
        output_axis=output_axis,
        adder=(name_of(node), 2),
        coverage=1 / math.prod(strides),
    )


def _complete(
    node: ir.Node, layer: Layer, constants: Constants, names: Names, among: Container[str]
) -> Layer:
    node.attributes.pop("alpha", None)
    node.attributes.pop("beta", None)
    if op_of(node) in CONVOLUTIONS:  # TensorRT 10.3 cannot tell it from quantized weights.
        node.attributes.add(ir.AttrInt64s("kernel_shape", layer.shape[2:]))
    result, reader = node.outputs[0], only_reader(node.outputs[0])
    reader = reader if reader and name_of(reader) in among else None
    if node.op_type != "MatMul":
        return _absorb_norm(node, layer, reader, constants, names) if reader else layer
    if reader and op_of(reader) == "Add":
        other = 1 - reader.inputs.index(result)
        if (bias := _row(reader.inputs[other], len(layer.bias), constants)) is not None:
            return replace(layer, bias=bias, adder=(name_of(reader), other))
    patch = Patch(node, names, after=True)
    total = patch.add("Add", result, patch.constant(layer.bias))
    patch.hand_over(result, total)
    return replace(layer, adder=(name_of(total.producer() or node), 1))


def _absorb_norm(
    node: ir.Node, layer: Layer, norm: ir.Node, constants: Constants, names: Names
) -> Layer:
    if op_of(norm) != "BatchNormalization" or norm.attributes.get_int("training_mode"):
        return layer
    rows = [_row(value, len(layer.bias), constants) for value in norm.inputs[1:]]
    if len(norm.outputs) > 1 or len(known := [row for row in rows if row is not None]) < 4:
        return layer
    gain, shift, mean, variance = known
    gain = gain / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
    if not np.isfinite(gain).all():
        return layer
    parameters, result = norm.inputs[1:], node.outputs[0]
    Patch(norm, names).replace(result)
    prune(parameters)
    return layer.adding(-mean).giving(gain).adding(shift)


def _constant(value: ir.Value | None, constants: Constants) -> Array | None:
    tensor = constants.tensor(value) if value and value in constants else None
    return None if tensor is None else tensor.numpy()


def _row(value: ir.Value | None, size: int, constants: Constants) -> Array | None:
    """A constant with one number for each output, or one for all."""
    array = _constant(value, constants)
    if array is None or array.shape not in ((), (1,), (size,), (1, size)):
        return None
    return np.resize(array, size).astype(np.float32)
