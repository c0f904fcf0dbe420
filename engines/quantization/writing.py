"""Puts a calibration into a graph, as Q/DQ nodes."""

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.graph.topology import name_of
from engines.quantization.calibration import Calibration, Quantizer
from engines.quantization.layers import nodes_by_name, set_input, store

_FP32 = ir.DataType.FLOAT
_Site = tuple[ir.Value, list[tuple[ir.Node, int]] | None, Quantizer]


def with_quantization(model: ir.Model, calibration: Calibration) -> ir.Model:
    """A copy. The nodes that read quantized tensors must be in FP32, whatever the others are."""
    model = model.clone()
    nodes, names = nodes_by_name(model), Names.of(model)
    for value, uses, quantizer in _sites(model, calibration):
        _insert(value, uses, quantizer, names)
    for name, rounded in calibration.layers.items():
        layer, patch = rounded.layer, Patch(nodes[name], names)
        scales = rounded.scales.reshape(-1)
        stored = layer.as_stored(layer.weights), scales, np.zeros(len(scales), np.int8)
        weights = patch.add(
            "DequantizeLinear", *map(patch.constant, stored), axis=layer.output_axis
        )
        store(layer, nodes, names, weights)
    return model


def with_switches(model: ir.Model, calibration: Calibration) -> ir.Model:
    """A copy that can run with any part of the calibration. `switches` gives its further inputs."""
    model = model.clone()
    nodes, names = nodes_by_name(model), Names.of(model)

    def fed(name: str, dtype: ir.DataType, shape: tuple[int, ...]) -> ir.Value:
        model.graph.inputs.append(value := ir.val(name, dtype, ir.Shape(shape)))
        return value

    for value, uses, quantizer in _sites(model, calibration):
        _insert(
            value, uses, quantizer, names, fed(f"round {quantizer.tensor}", ir.DataType.BOOL, ())
        )
    for name, layer in calibration.plain.items():
        set_input(nodes[name], 1, fed(f"weights of {name}", _FP32, layer.shape))
        set_input(
            nodes[layer.adder[0]], layer.adder[1], fed(f"bias of {name}", _FP32, layer.bias.shape)
        )
    return model


def switches(calibration: Calibration, tensors: set[str]) -> dict[str, Array]:
    """The inputs that differ from the float graph's when these tensors are quantized."""
    feed = {f"round {name}": np.array(True) for name in tensors}
    for name, rounded in calibration.layers.items():
        if rounded.layer.source in tensors:
            feed |= {f"weights of {name}": rounded.in_floats, f"bias of {name}": rounded.layer.bias}
    return feed


def switches_off(calibration: Calibration) -> dict[str, Array]:
    feed = {f"round {name}": np.array(False) for name in calibration.quantizers}
    for name, layer in calibration.plain.items():
        feed |= {
            f"weights of {name}": layer.as_stored(layer.weights),
            f"bias of {name}": layer.bias,
        }
    return feed


def _sites(model: ir.Model, calibration: Calibration) -> list[_Site]:
    """Each value to quantize, with its readers. Casts may have come between it and its name."""
    nodes, sites = nodes_by_name(model), list[_Site]()
    values = {
        name_of(v): v for v in (*model.graph.inputs, *(v for n in model.graph for v in n.outputs))
    }
    for quantizer in calibration.quantizers.values():
        if quantizer.readers is None:
            sites.append((values[quantizer.tensor], None, quantizer))
            continue
        uses = [
            (nodes[name], index)
            for name, index in quantizer.readers
            if name in calibration.layers or name not in calibration.plain
        ]
        if uses and (value := uses[0][0].inputs[uses[0][1]]):
            sites.append((value, uses, quantizer))
    return sites


def _insert(
    value: ir.Value,
    uses: list[tuple[ir.Node, int]] | None,
    quantizer: Quantizer,
    names: Names,
    switch: ir.Value | None = None,
) -> None:
    graph, maker = value.graph, value.producer()
    assert isinstance(graph, ir.Graph)
    patch = Patch(maker, names, after=True) if maker else Patch(graph[0], names)
    readers, result = list(value.uses()) if uses is None else uses, value
    if quantizer.offsets is not None:
        result = patch.add("Sub", result, patch.constant(quantizer.offsets))
    if quantizer.factors is not None:
        result = patch.add("Mul", result, patch.constant(quantizer.factors))
    scale = patch.constant(np.array(quantizer.scale, np.float32))
    zero = patch.constant(np.array(0, np.int8))
    result = patch.add("QuantizeLinear", result, scale, zero)
    result = patch.add("DequantizeLinear", result, scale, zero)
    if switch:
        result = patch.add("Where", switch, result, value)
    for node, index in readers:
        node.replace_input_with(index, result)
    if uses is None and maker and value.is_graph_output():
        patch.hand_over(value, result, readers=False)
