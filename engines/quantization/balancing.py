"""Evens out the channels of a tensor, which all share one INT8 range.

Each channel is multiplied by a factor, and the weights that read it are divided by the same. That
changes no result in floats. It moves error from the tensor to the weights, so the factors are
chosen by the sum of both.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.topology import name_of
from engines.operators.traits import MEASURES, RESHAPES, RESIZES, op_of, ops
from engines.quantization.layers import Layer
from engines.quantization.statistics import Channels
from engines.rules import Facts

# Multiplying a channel of their input by a positive number does the same to their result.
_PASS_FACTORS = ops("AveragePool GlobalAveragePool GlobalMaxPool LeakyRelu MaxPool PRelu Relu")
# How far a factor follows its channel's peak, and the size of the weights that read the channel.
_BY_PEAK, _BY_WEIGHTS = (0.25, 0.5, 0.75), (0, 0.25, 0.5)
# A channel that was nearly silent in the samples may be loud in other inputs.
_QUIETEST = 0.125
_FEWEST_VALUES = 16  # Of a channel. Fewer say too little about it.
_WIDEST = 64  # The largest factor, and the inverse of the smallest.
_LEAST_GAIN = 1.5  # A node is added for the purpose only if it divides the error by this.


@dataclass(frozen=True)
class Stream:
    """Tensors that share their channels: only layers make them, and only layers read them."""

    tensors: set[str]
    makers: list[str]


def find_streams(model: ir.Model, facts: Facts, layers: Mapping[str, Layer]) -> Iterator[Stream]:
    """These can be balanced by a change of weights alone."""
    links: nx.Graph[ir.Value] = nx.Graph()
    passed = {node: inputs for node in model.graph if (inputs := _passed(node, facts))}
    links.add_nodes_from(node.outputs[0] for node in model.graph if node.name in layers)
    links.add_edges_from((v, node.outputs[0]) for node, inputs in passed.items() for v in inputs)

    def is_layer(node: ir.Node | None) -> bool:
        return bool(node and node.name in layers and node.op_type != "MatMul")

    def is_closed(value: ir.Value) -> bool:
        return (
            not value.is_graph_output()
            and (value.producer() in passed or is_layer(value.producer()))
            and all(
                (index == 0 and is_layer(reader))
                or index < len(passed.get(reader, ()))
                or op_of(reader) in MEASURES
                for reader, index in value.uses()
            )
        )

    for values in nx.connected_components(links):
        if all(map(is_closed, values)):
            makers = [name_of(n) for v in values if (n := v.producer()) and n not in passed]
            yield Stream(set(map(name_of, values)), sorted(makers))


def _passed(node: ir.Node, facts: Facts) -> list[ir.Value]:
    """The first inputs, whose channels the node hands on."""
    op = op_of(node)
    if op not in _PASS_FACTORS | RESHAPES | RESIZES | {"Add"} or len(node.outputs) > 1:
        return []
    if node.attributes.get_float("extrapolation_value"):
        return []
    inputs = [value for value in node.inputs[: 2 if op == "Add" else 1] if value]
    shapes = [facts[value].shape or () for value in (*inputs, node.outputs[0])]
    if any(len(shape) < 2 or shape[1] != shapes[0][1] for shape in shapes):
        return []
    if op in RESHAPES and any(size != 1 for shape in shapes for size in shape[2:]):
        return []
    return [] if op == "Add" and len(set(map(len, shapes))) > 1 else inputs


def choose_factors(
    readers: Sequence[Layer], channels: Mapping[str, Channels], offsets: Array | float = 0
) -> tuple[Array, float]:
    """The best factors for quantized tensors that reach these layers, and the error left."""
    peaks = {name: each.peaks(offsets) for name, each in channels.items()}
    errors = [_Error(layer, channels[layer.source], peaks[layer.source][0]) for layer in readers]
    # Without each channel's loudest row, which then shows what an unseen one would do.
    loudness = _relative(np.max([_relative(each[-1], 0) for each in peaks.values()], 0), _QUIETEST)
    influence = np.mean([each.influence for each in errors], 0)
    weights = _relative(np.sqrt(influence), _QUIETEST)
    indirect = [x[0] for name, x in peaks.items() if all(name != each.source for each in readers)]
    candidates = [np.ones(len(loudness))] + [
        np.clip(weights**by_weights / loudness**by_peak, 1 / _WIDEST, _WIDEST)
        for by_peak, by_weights in itertools.product(_BY_PEAK, _BY_WEIGHTS)
    ]
    if min(each.count for each in channels.values()) < _FEWEST_VALUES:
        del candidates[1:]
    totals = [
        sum(error.under(factors) for error in errors)
        + sum(_rounding(each, influence, factors) for each in indirect)
        for factors in candidates
    ]
    return candidates[int(np.argmin(totals))].astype(np.float32), min(totals)


def choose_adjustment(
    readers: Sequence[Layer], channels: Channels
) -> tuple[Array | None, Array | None]:
    """What to subtract from a tensor and then to multiply it by, where that is worth the nodes."""
    own = {readers[0].source: channels}
    plain = sum(_Error(x, channels, channels.peaks()[0]).under(np.ones(1)) for x in readers)
    factors, error = choose_factors(readers, own)
    # A convolution pads with zeros, which an offset would not move.
    if channels.count >= _FEWEST_VALUES and all(len(layer.shape) == 2 for layer in readers):
        offsets = (channels.lows[-1] / 2 + channels.highs[-1] / 2).astype(np.float32)
        others, less = choose_factors(readers, own, offsets)
        if less * _LEAST_GAIN < min(error, plain / _LEAST_GAIN):
            return offsets, others
    return None, factors if error * _LEAST_GAIN < plain else None


def _relative(sizes: Array, least: float) -> Array:
    """As multiples of the usual size."""
    usual = np.median(sizes[sizes > 0]) if sizes.any() else 1
    return np.maximum(sizes / usual, least)


def _rounding(peaks: Array, influence: Array, factors: Array) -> float:
    return float((peaks * factors).max() ** 2 * (influence / factors**2).sum())


class _Error:
    """In proportion to a layer's squared error over its result's variance."""

    def __init__(self, layer: Layer, channels: Channels, peaks: Array) -> None:
        self._layer, self._peaks, self._variances = layer, peaks, channels.variances
        self._largest = np.abs(layer.weights).max(3)
        squares = np.einsum("goit,goit->gi", layer.weights, layer.weights).reshape(-1)
        self._signal = float(squares @ self._variances) or 1
        self.influence = squares / self._signal  # Of each channel.

    def under(self, factors: Array) -> float:
        groups, _, _, taps = self._layer.weights.shape
        factors = np.broadcast_to(factors, self._peaks.shape)
        largest = (self._largest / factors.astype(np.float32).reshape(groups, 1, -1)).max(2)
        power = (self._variances * factors**2).reshape(groups, -1).sum(1) * taps
        of_weights = np.square(largest, dtype=np.float64).sum(1) @ power / self._signal
        return _rounding(self._peaks, self.influence, factors) + float(of_weights)
