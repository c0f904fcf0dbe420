"""Small edits to a graph, shared by every rewrite."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from engines.datatypes import Array
from engines.graph.names import Names
from engines.graph.topology import subgraphs

_ORIGIN, _ORIGIN_OP = "tensorgate.origin", "tensorgate.origin_op"


def origin(node: ir.Node) -> str:
    """The name of the uploaded node that this one stands in for, or else its own."""
    return node.metadata_props.get(_ORIGIN) or node.name or ""


def origin_op(node: ir.Node) -> str:
    """The operator that the node's origin has in the uploaded file."""
    return node.metadata_props.get(_ORIGIN_OP) or node.op_type


def is_added(node: ir.Node) -> bool:
    return origin(node) != node.name


def inherit(node: ir.Node, source: ir.Node) -> None:
    """Make a node stand in for the same uploaded node as `source`."""
    node.metadata_props[_ORIGIN] = origin(source)
    node.metadata_props[_ORIGIN_OP] = origin_op(source)


def schema_of(node: ir.Node, opset: int) -> onnx.defs.OpSchema | None:
    """The node's schema in that opset of the default domain, if it has one there."""
    if node.domain or not onnx.defs.has(node.op_type, opset):
        return None
    return onnx.defs.get_schema(node.op_type, opset)


def is_function(schema: onnx.defs.OpSchema) -> bool:
    """Whether ONNX defines the operator by simpler ones."""
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


class Patch:
    """New nodes that stand just before or after one node, and are named after it."""

    def __init__(self, node: ir.Node, names: Names, *, after: bool = False) -> None:
        assert node.graph is not None
        self._node, self._graph, self._names = node, node.graph, names
        self._last = node if after else None

    def add(self, op: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Add a node with one output, and return that."""
        node = ir.node(op, inputs, attributes)
        self.adopt(node)
        return node.outputs[0]

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return self.add("Cast", value, to=int(dtype))

    def constant(self, data: Array | ir.TensorProtocol) -> ir.Value:
        name = self._names.fresh(f"{self._node.name}/constant")
        tensor = ir.tensor(data) if isinstance(data, np.ndarray) else data
        value = ir.val(name, tensor.dtype, ir.Shape(tensor.shape.numpy()), const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def derived(
        self,
        weight: ir.TensorProtocol,
        dtype: ir.DataType,
        shape: Sequence[int],
        change: Callable[[Array], Array] = lambda data: data,
    ) -> ir.Value:
        """A new weight, made from another one only when somebody reads it."""

        def compute() -> ir.TensorProtocol:
            return ir.tensor(change(weight.numpy()).astype(dtype.numpy()).reshape(shape))

        return self.constant(ir.LazyTensor(compute, dtype, ir.Shape(shape)))

    def adopt(self, node: ir.Node) -> None:
        """Add a node that was made elsewhere, renaming it and all that is inside it."""
        self._rename(node)
        if self._last is None:
            self._graph.insert_before(self._node, node)
        else:
            self._graph.insert_after(self._last, node)
            self._last = node

    def become(self, op: str, *inputs: ir.Value | None, **attributes: Any) -> None:
        """Turn the node into another operator. It keeps its name and its outputs."""
        node, before = self._node, self._node.inputs
        node.metadata_props[_ORIGIN_OP] = origin_op(node)
        node.op_type = op
        node.attributes.clear()
        for attribute in ir.convenience.convert_attributes(attributes):
            node.attributes.add(attribute)
        node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            node.replace_input_with(index, value)
        prune(before)

    def replace(self, *values: ir.Value | None) -> None:
        """Remove the node. Its outputs, with their names, now come from these new values."""
        for old, new in zip(self._node.outputs, values, strict=False):
            if new is not None:
                self.hand_over(old, new)
        self._graph.remove(self._node, safe=True)

    def hand_over(self, old: ir.Value, new: ir.Value, *, readers: bool = True) -> None:
        """Give a new value the name, the place among the outputs and the readers of an old one."""
        name = old.name
        old.name = self._names.fresh(f"{name}/before")
        new.name = name
        if new.type is None:
            new.type, new.shape = old.type, old.shape
        for reader, index in old.uses() if readers else ():
            if reader is not new.producer():
                reader.replace_input_with(index, new)
        for index, output in enumerate(self._graph.outputs):
            if output is old:
                self._graph.outputs[index] = new

    def _rename(self, node: ir.Node) -> None:
        node.name = self._names.fresh(f"{self._node.name}/{node.op_type}")
        inherit(node, self._node)
        for value in node.outputs:
            if value.name != "":  # An optional output that is left out.
                value.name = self._names.fresh(f"{node.name}_output")
        for graph in subgraphs(node):
            for value in (*graph.inputs, *graph.initializers.values()):
                value.name = self._names.fresh(f"{node.name}/{value.name}")
            for inner in graph:
                self._rename(inner)


def prune(values: Iterable[ir.Value | None]) -> None:
    """Remove whatever served only to compute those of these values that nothing reads any more."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if value is None or value.graph is None or is_read(value):
            continue
        node = value.producer()
        if node is None:
            if value.is_initializer():
                del value.graph.initializers[value.name or ""]
        elif not any(map(is_read, node.outputs)):
            for inner in [n for graph in subgraphs(node) for n in graph.all_nodes()]:
                pending += inner.inputs
                inner.resize_inputs(0)
            pending += node.inputs
            value.graph.remove(node, safe=True)


def is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()
