"""Finds the tensors that no input decides, and turns them into weights."""

import math

import numpy as np
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.editing import Patch, is_read, prune
from engines.graph.names import Names
from engines.graph.topology import subgraphs
from engines.operators.traits import MAYBE_RANDOM, op_of
from engines.rules import Facts

# A few bytes of graph can describe a tensor of any size, so what folding adds is bounded.
_LARGEST_BYTES = 256 * 2**20
# Beyond this a fold waits until the model is saved, so that a check reads no large weight.
_MOST_ELEMENTS_NOW = 2**16


class Constants:
    """The values of a model that are the same in every run."""

    def __init__(self, model: ir.Model, facts: Facts) -> None:
        self._model, self._facts = model, facts
        self._computed: set[ir.Value] = set()
        for node in model.graph.all_nodes():
            if self._folds(node):
                self._computed.update(node.outputs)

    def __contains__(self, value: ir.Value) -> bool:
        return value in self._computed or self._is_leaf(value)

    def computes(self, node: ir.Node) -> bool:
        """Whether the node's results are all constant."""
        return all(value in self for value in node.outputs if value.name)

    def tensor(self, value: ir.Value) -> ir.TensorProtocol | None:
        """The contents of a constant. None if the evaluator cannot work them out."""
        if self._is_leaf(value):
            return self._leaf(value)
        from engines.reference.evaluator import EvaluationError, Evaluator

        dtype, shape = self._facts[value].dtype, self._facts[value].static_shape
        assert dtype is not None
        assert shape is not None
        cone = self._cone(value)
        evaluator = Evaluator(self._copy(cone, value))

        def compute() -> ir.TensorProtocol:
            (result,) = evaluator.run({}).values()
            return ir.tensor(np.asarray(result, dtype.numpy()))

        if evaluator.missing:
            return None
        if any(self._elements(part) > _MOST_ELEMENTS_NOW for part in cone):
            return ir.LazyTensor(compute, dtype, ir.Shape(shape), cache=True)
        try:
            return compute()
        except EvaluationError:
            return None

    def array(self, value: ir.Value | None) -> Array | None:
        """The contents of a constant that is small enough to be read during a check."""
        if value is None or value not in self or self._elements(value) > _MOST_ELEMENTS_NOW:
            return None
        tensor = self.tensor(value)
        return None if tensor is None else tensor.numpy()

    def _is_leaf(self, value: ir.Value) -> bool:
        return value.is_initializer() or self._facts[value].constant is not None

    def _leaf(self, value: ir.Value) -> ir.TensorProtocol:
        if value.const_value is not None:
            return value.const_value
        known, dtype = self._facts[value].constant, self._facts[value].dtype
        assert known is not None
        return ir.tensor(known.astype(dtype.numpy()) if dtype else known)

    def _elements(self, value: ir.Value) -> int:
        return math.prod(self._facts[value].static_shape or ())

    def _folds(self, node: ir.Node) -> bool:
        if node.domain or op_of(node) in MAYBE_RANDOM or subgraphs(node):
            return False
        return all(value in self for value in _operands(node)) and all(
            self._can_be_stored(value) for value in node.outputs if value.name
        )

    def _can_be_stored(self, value: ir.Value) -> bool:
        dtype = self._facts[value].dtype
        if dtype in (None, ir.DataType.STRING) or self._facts[value].static_shape is None:
            return False
        return bool(dtype and self._elements(value) * dtype.itemsize <= _LARGEST_BYTES)

    def _cone(self, value: ir.Value) -> list[ir.Value]:
        """The value and all that it is computed from."""
        cone, seen = [value], {value}
        for part in cone:
            if (node := part.producer()) and not self._is_leaf(part):
                cone += (new := [v for v in dict.fromkeys(_operands(node)) if v not in seen])
                seen.update(new)
        return cone

    def _copy(self, cone: list[ir.Value], wanted: ir.Value) -> ir.Model:
        """A model of the cone alone, which later edits to the graph leave as it is."""
        copies = {part: ir.Value(name=part.name) for part in cone}
        leaves = [part for part in cone if self._is_leaf(part)]
        for leaf in leaves:
            copies[leaf].const_value = self._leaf(leaf)
        producers = dict.fromkeys(part.producer() for part in cone if not self._is_leaf(part))
        graph = ir.Graph(
            [],
            [copies[wanted]],
            nodes=[self._copy_node(node, copies) for node in producers if node],
            initializers=[copies[leaf] for leaf in leaves],
            opset_imports=dict(self._model.opset_imports),
        )
        graph.sort()
        return ir.Model(graph, ir_version=self._model.ir_version)

    def _copy_node(self, node: ir.Node, copies: dict[ir.Value, ir.Value]) -> ir.Node:
        op, inputs = node.op_type, [value and copies.get(value) for value in node.inputs]
        attributes = list(node.attributes.values())
        if op == "CastLike":
            to = ir.AttrInt64("to", int(self._facts[node.outputs[0]].dtype or 0))
            op, inputs, attributes = "Cast", inputs[:1], [*attributes, to]
        outputs = [
            copies[value] if value in copies and not self._is_leaf(value) else ir.val(name)
            for value in node.outputs
            for name in [value.name and f"{value.name}/unread"]
        ]
        return ir.Node("", op, inputs, attributes, outputs=outputs, name=node.name)


def _operands(node: ir.Node) -> list[ir.Value]:
    """The inputs whose contents matter."""
    inputs = node.inputs[:1] if node.op_type == "CastLike" else node.inputs
    return [value for value in inputs if value is not None]


def foldable(node: ir.Node, constants: Constants) -> list[ir.Value]:
    """A node's results if they are constant, or else its inputs that are computed constants."""
    if constants.computes(node) and node.op_type != "Constant":
        return [value for value in node.outputs if is_read(value)]
    return [
        value
        for value in dict.fromkeys(node.inputs)
        if value is not None and value in constants and (producer := value.producer())
        # Folding away a DequantizeLinear would take the node that reads it out of INT8.
        if producer.op_type not in ("Constant", "DequantizeLinear")
    ]


def fold(tensors: dict[ir.Value, ir.TensorProtocol], names: Names) -> None:
    """Replace each of these computed values by a weight, and remove what computed it."""
    for value, tensor in tensors.items():
        node = value.producer()
        assert node is not None
        patch = Patch(node, names)
        weight = patch.constant(tensor)
        # TensorRT takes no weight as an output of a graph.
        patch.hand_over(value, patch.add("Identity", weight) if value.is_graph_output() else weight)
    prune(tensors)
