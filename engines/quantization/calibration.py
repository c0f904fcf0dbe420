"""Runs the float graph on the samples, and works out each range, weight and bias from that."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.names import Names
from engines.quantization.balancing import choose_adjustment, choose_factors, find_streams
from engines.quantization.layers import LARGEST_STEP, Layer, nodes_by_name, scale_for, store
from engines.quantization.layout import Layout, Reader
from engines.quantization.running import Bench
from engines.quantization.statistics import Channels, Histogram
from engines.rules import Facts

_DRIFT_ROWS = 32  # Enough for a mean.


@dataclass(frozen=True)
class Quantizer:
    """Rounds `(tensor - offsets) * factors` for some readers. Both are shaped to broadcast."""

    tensor: str
    readers: list[Reader] | None
    offsets: Array | None = None
    factors: Array | None = None
    scale: float = 1

    def adjust(self, values: Array) -> Array:
        values = values if self.offsets is None else values - self.offsets
        return values if self.factors is None else values * self.factors

    def error(self, values: Array) -> Array:
        values, scale = self.adjust(values), np.float32(self.scale)
        return np.asarray(
            np.rint(values / scale).clip(-LARGEST_STEP - 1, LARGEST_STEP) * scale - values
        )


@dataclass(frozen=True)
class RoundedLayer:
    """`layer` has the weights in INT8, and a bias that makes up for the mean error."""

    layer: Layer
    scales: Array
    needs: set[str]

    @property
    def in_floats(self) -> Array:
        return self.layer.as_stored(self.layer.weights * self.scales)


@dataclass(frozen=True)
class Calibration:
    """All that could be quantized. `plain` has the layers as the float graph now has them."""

    quantizers: dict[str, Quantizer]
    layers: dict[str, RoundedLayer]
    plain: dict[str, Layer]

    def without(self, tensors: Collection[str]) -> "Calibration":
        return Calibration(
            {name: each for name, each in self.quantizers.items() if name not in tensors},
            {name: each for name, each in self.layers.items() if each.needs.isdisjoint(tensors)},
            self.plain,
        )


def calibrate(
    model: ir.Model, facts: Facts, layers: dict[str, Layer], layout: Layout, bench: Bench
) -> Calibration:
    """Balances the graph's weights in place. A tensor that is not always finite is left out."""
    channels = {layer.source: Channels(layer.axis) for layer in layers.values()}
    for stream in find_streams(model, facts, layers):
        channels |= {name: Channels(1) for name in stream.tensors if name in layout.readers}
    with bench.open(model, list(channels)) as run:
        for _, tensors in bench.over(bench.rows.calibrating, run, "Measuring channels"):
            for name, each in channels.items():
                each.add(tensors[name])
    everyone = layers
    layers = {name: layer for name, layer in layers.items() if channels[layer.source].is_usable}
    balanced = _balance_streams(model, facts, layers, channels)
    readers: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers.values():
        readers[layer.source].append(layer)
    quantizers = {name: Quantizer(name, wanted) for name, wanted in layout.readers.items()}
    for name, found in readers.items():
        # Only where these layers alone read the rounded tensor.
        if name not in balanced and len(layout.readers.get(name) or ()) == len(found):
            quantizers[name] = _adjusted(quantizers[name], found, channels[name])

    with bench.open(model, list(quantizers)) as run:
        groups = [(group, Histogram()) for group in layout.groups]
        for _, tensors in bench.over(bench.rows.calibrating, run, "Choosing ranges"):
            for group, histogram in groups:
                histogram.add(quantizers[name].adjust(tensors[name]) for name in group)
    ranged: dict[str, Quantizer] = {}
    for group, histogram in groups:
        if histogram.is_finite:
            scale = float(scale_for(np.array(histogram.best_range())))
            ranged |= {name: replace(quantizers[name], scale=scale) for name in group}
    usable = [layer for name, layer in layers.items() if layout.needs[name] <= ranged.keys()]
    drifts = {layer.source: Channels(layer.axis) for layer in usable}
    with bench.open(model, list(drifts)) as run:
        for _, tensors in bench.over(
            bench.rows.calibrating[:_DRIFT_ROWS], run, "Correcting biases"
        ):
            for name, each in drifts.items():
                each.add(ranged[name].error(tensors[name]))
    rounded = {
        x.name: _round(
            x, ranged[x.source], channels[x.source], drifts[x.source], layout.needs[x.name]
        )
        for x in usable
    }
    return Calibration(ranged, rounded, everyone | layers)


def _balance_streams(
    model: ir.Model, facts: Facts, layers: dict[str, Layer], channels: Mapping[str, Channels]
) -> set[str]:
    """Changes the layers, the graph and the statistics. Returns the tensors that were balanced."""
    balanced: set[str] = set()
    for stream in find_streams(model, facts, layers):
        if not (readers := [each for each in layers.values() if each.source in stream.tensors]):
            continue
        own = {n: each for n, each in channels.items() if n in stream.tensors and each.is_usable}
        factors, _ = choose_factors(readers, own)
        for layer in readers:
            layers[layer.name] = layer.reading(factors)
        for name in stream.makers:
            layers[name] = layers[name].giving(factors)
        for each in own.values():
            each.scale(factors)
        balanced |= stream.tensors
    nodes, names = nodes_by_name(model), Names.of(model)
    for layer in layers.values():
        store(layer, nodes, names)
    return balanced


def _adjusted(quantizer: Quantizer, readers: list[Layer], channels: Channels) -> Quantizer:
    offsets, factors = choose_adjustment(readers, channels)
    shape = (-1, *(1 for _ in readers[0].shape[2:]))
    return replace(
        quantizer, offsets=offsets, factors=None if factors is None else factors.reshape(shape)
    )


def _round(
    layer: Layer, quantizer: Quantizer, channels: Channels, drift: Channels, needs: set[str]
) -> RoundedLayer:
    means = channels.means
    if quantizer.offsets is not None:
        layer, means = layer.adding(layer.response(quantizer.offsets)), means - quantizer.offsets
    if quantizer.factors is not None:
        layer, means = layer.reading(quantizer.factors), means * quantizer.factors.reshape(-1)
    steps, scales = layer.rounded()
    lost = replace(layer, weights=layer.weights - steps * scales).response(means)
    lost -= layer.response(drift.means) if drift.is_usable else 0
    return RoundedLayer(replace(layer.adding(lost), weights=steps), scales, needs)
