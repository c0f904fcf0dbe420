"""Changes the types in a graph, and casts wherever a converted node meets one that is not."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names, all_values
from engines.graph.topology import subgraphs
from engines.operators.schemas import type_variables
from engines.operators.traits import MEASURES, op_of
from engines.reference.floats import limits, round_to
from engines.rules import Facts

WIDE = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
_LARGEST_EAGER = 1024
# They read a tensor in whichever type it has.
_INDIFFERENT = MEASURES | {"Cast"}
# Inputs that are settings, whose type is independent of the data's.
_SETTINGS = {"Dropout": {1}, "OneHot": {0, 1}, "Resize": {1, 2}, "Upsample": {1}}
_TYPE_ATTRIBUTES = {
    "Bernoulli": "dtype",
    "Cast": "to",
    "EyeLike": "dtype",
    "RandomNormal": "dtype",
    "RandomNormalLike": "dtype",
    "RandomUniform": "dtype",
    "RandomUniformLike": "dtype",
}


@dataclass(frozen=True)
class Ports:
    """The positions of the inputs and outputs that change type when a node is converted."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def values(self, node: ir.Node) -> list[ir.Value]:
        inputs = [value for i in self.inputs if (value := node.inputs[i])]
        return inputs + [node.outputs[i] for i in self.outputs]


def find_ports(
    model: ir.Model, facts: Facts, wide: Collection[ir.DataType] = WIDE
) -> dict[ir.Node, Ports]:
    """Every node that computes in a wide type. Constants follow the nodes that read them."""
    found = {}
    for node in model.graph.all_nodes():
        skipped = range(1) if op_of(node) in _INDIFFERENT else _SETTINGS.get(op_of(node), ())
        ports = Ports(
            tuple(
                i for i, v in enumerate(node.inputs) if facts[v].dtype in wide and i not in skipped
            ),
            tuple(i for i, v in enumerate(node.outputs) if facts[v].dtype in wide),
        )
        if (ports.inputs or ports.outputs) and op_of(node) != "Constant":
            found[node] = ports
    return found


def obstacle(node: ir.Node, ports: Ports, facts: Facts, opset: int, low: ir.DataType) -> str | None:
    """Why ONNX does not let this node take the low type, if it does not."""
    if subgraphs(node):
        return "it hands tensors to its subgraphs, whose own nodes are converted"
    variables = None if node.domain else type_variables(node, opset)
    if variables is None:
        return "its operator is not one of standard ONNX"
    if any(facts[v].dtype is None for v in (*node.inputs, *node.outputs) if v and v.name):
        return "the type of one of its tensors is unknown"
    given = {variables.inputs[i] for i in ports.inputs}
    made = {variables.outputs[i] for i in ports.outputs}
    if not all(variables.allows(variable, low) for variable in given | made):
        return f"opset {opset} defines no such {node.op_type}"
    chosen_by_attribute = op_of(node) in _TYPE_ATTRIBUTES or op_of(node) == "ConstantOfShape"
    if op_of(node) == "BitCast" or (made - given and not chosen_by_attribute):
        return "the type of its result does not follow from that of its inputs"
    return None


def retype(
    model: ir.Model,
    facts: Facts,
    ports: dict[ir.Node, Ports],
    kept: Collection[ir.Node],
    low: ir.DataType,
    wide: Collection[ir.DataType] = WIDE,
) -> ir.Model:
    """A copy in which every node of `ports` but the `kept` ones computes in the low type.

    Nodes and tensors keep their names. The inputs and outputs of each graph keep their types.
    """
    copy = model.clone()
    names = Names.of(copy)
    converted = {
        twin: ports[node]
        for node, twin in zip(model.graph.all_nodes(), copy.graph.all_nodes(), strict=True)
        if node in ports and node not in kept
    }
    types = [facts[value].dtype for value in all_values(model)]
    for value, dtype in list(zip(all_values(copy), types, strict=True)):
        if dtype and dtype in wide:
            _retype_value(value, dtype, low, converted, names)
    for node, found in converted.items():
        if found.outputs:
            _retype_attributes(node, low)
    return copy


def _retype_value(
    value: ir.Value,
    wide: ir.DataType,
    low: ir.DataType,
    converted: dict[ir.Node, Ports],
    names: Names,
) -> None:
    uses = [use for use in value.uses() if op_of(use.node) not in _INDIFFERENT]
    low_uses = [
        use for use in uses if use.node in converted and use.idx in converted[use.node].inputs
    ]
    wide_uses = [use for use in uses if use not in low_uses]
    producer, graph = value.producer(), value.graph
    assert isinstance(graph, ir.Graph)
    if producer in converted:
        assert producer is not None
        if wide_uses or value.is_graph_output():
            patch = Patch(producer, names, after=True)
            other = patch.cast(value, wide)
            if value.is_graph_output():
                other.type, other.shape = ir.TensorType(wide), value.shape
                patch.hand_over(value, other, readers=False)
            _redirect(wide_uses, other)
        value.type = ir.TensorType(low)
    elif low_uses:
        patch = Patch(producer, names, after=True) if producer else Patch(graph[0], names)
        constant = None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
        if constant is None:
            _redirect(low_uses, patch.cast(value, low))
        elif len(low_uses) < len(value.uses()) or value.is_graph_output():
            _redirect(low_uses, patch.constant(_narrow(constant, low)))
        else:
            _replace_constant(value, _narrow(constant, low))


def _redirect(uses: Collection[tuple[ir.Node, int]], value: ir.Value) -> None:
    for node, index in uses:
        node.replace_input_with(index, value)


def _replace_constant(value: ir.Value, tensor: ir.TensorProtocol) -> None:
    value.type = ir.TensorType(tensor.dtype)
    if node := value.producer():
        value.const_value = None
        node.attributes.clear()
        node.attributes.add(ir.AttrTensor("value", tensor))
    else:
        value.const_value = tensor


def _retype_attributes(node: ir.Node, low: ir.DataType) -> None:
    if name := _TYPE_ATTRIBUTES.get(op_of(node)):
        node.attributes.add(ir.AttrInt64(name, int(low)))
    elif op_of(node) == "ConstantOfShape":
        fill = node.attributes.get_tensor("value") or ir.tensor(np.zeros(1, np.float32))
        node.attributes.add(ir.AttrTensor("value", _narrow(fill, low)))


def _narrow(tensor: ir.TensorProtocol, low: ir.DataType) -> ir.TensorProtocol:
    """A large weight is converted only when somebody reads it."""

    def convert() -> ir.TensorProtocol:
        array = tensor.numpy()
        if array.size <= _LARGEST_EAGER:
            # An epsilon must not become zero: it is there for the inputs that no trace has seen.
            tiny = float(limits(low.numpy()).smallest_subnormal)
            array = np.where(np.abs(array) < tiny, np.sign(array) * tiny, array)
        return ir.tensor(round_to(array, low.numpy()))

    if tensor.size <= _LARGEST_EAGER:
        return convert()
    return ir.LazyTensor(convert, low, ir.Shape(tensor.shape.numpy()))
