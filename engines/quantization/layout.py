"""Decides which tensors are quantized, and which of them must share a range."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import networkx as nx
import onnx_ir as ir

from engines.graph.topology import data_dependent, name_of
from engines.operators.traits import RESHAPES, op_of
from engines.placement import limits
from engines.quantization.layers import Layer, only_reader
from engines.rules import Facts

Reader = tuple[str, int]  # A node, and one of its inputs.
# TensorRT's GPU kernels take the inputs of these in INT8 if their results are.
_JOINS = {"Add", "Sum"}
# The two sides of a gate are of such different sizes that one range would ruin either.
TIED_INPUTS = limits.EQUAL_INPUT_RANGES - {"Mul"}


@dataclass
class Layout:
    """Where the Q/DQ pairs stand.

    Attributes:
        readers: For each tensor, who reads it rounded. None is everyone, the graph's caller too.
        needs: For each layer, the tensors that must be in INT8 if it is to be.
        ties: Joins the tensors that have one range.
    """

    readers: dict[str, list[Reader] | None] = field(default_factory=dict)
    needs: dict[str, set[str]] = field(default_factory=dict)
    ties: "nx.Graph[str]" = field(default_factory=nx.Graph)

    def add(self, tensor: str, reader: Reader | None) -> None:
        known = self.readers.setdefault(tensor, [])
        self.readers[tensor] = None if known is None or reader is None else [*known, reader]
        self.ties.add_node(tensor)

    @property
    def groups(self) -> list[list[str]]:
        order = {tensor: index for index, tensor in enumerate(self.readers)}
        return [sorted(each, key=order.__getitem__) for each in nx.connected_components(self.ties)]


def lay_out(
    model: ir.Model, facts: Facts, layers: Mapping[str, Layer], on_dla: Collection[str]
) -> Layout:
    layout, varying = Layout(), data_dependent(model.graph)
    for node in model.graph:
        data = [v for v in node.inputs if v in varying and facts[v].dtype == ir.DataType.FLOAT if v]
        if node.name in on_dla:
            _for_dla(node, data, layout, layers, on_dla, facts)
        elif layer := layers.get(name_of(node)):
            layout.add(layer.source, (layer.name, 0))
            layout.needs[layer.name] = {layer.source}
    for node in model.graph:
        if op_of(node) in _JOINS and len(node.inputs) == 2 and node.name not in on_dla:
            _add_shortcut(node, layout)
    return layout


def _add_shortcut(node: ir.Node, layout: Layout) -> None:
    """A convolution, the sum with a shortcut and a Relu are one kernel if the shortcut is INT8."""
    makers = [value.producer() if value and only_reader(value) else None for value in node.inputs]
    convolutions = [
        n if n and n.op_type == "Conv" and n.name in layout.needs else None for n in makers
    ]
    for index in (1, 0):
        shortcut, own = name_of(node.inputs[index] or node), convolutions[index]
        if convolutions[1 - index] and (own or shortcut in layout.readers):
            layout.add(shortcut, (name_of(node), index))
            if own:
                layout.needs[name_of(own)].add(shortcut)
            return


def _for_dla(
    node: ir.Node,
    data: list[ir.Value],
    layout: Layout,
    layers: Mapping[str, Layer],
    on_dla: Collection[str],
    facts: Facts,
) -> None:
    """A layer of the DLA is in INT8 only if each tensor that it reads or writes has a range."""
    op = op_of(node)
    results = [value for value in node.outputs if facts[value].dtype == ir.DataType.FLOAT]
    inputs, outputs = ([_decider(value, on_dla) for value in each] for each in (data, results))
    for tensor in (*inputs, *outputs):
        layout.add(tensor, None)
    if op in limits.EQUAL_RANGES | RESHAPES:
        nx.add_path(layout.ties, inputs + outputs)
    elif op in TIED_INPUTS:
        nx.add_path(layout.ties, inputs)
    if node.name in layers:
        layout.needs[name_of(node)] = {*inputs, *outputs}


def _decider(value: ir.Value, on_dla: Collection[str]) -> str:
    """The tensor whose range this one takes. Before a Relu, the negative values need none."""
    reader = only_reader(value)
    if reader and reader.name in on_dla and op_of(reader) in ("Relu", "Clip"):
        return _decider(reader.outputs[0], on_dla)
    return name_of(value)
