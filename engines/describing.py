"""Inferred facts in the words of the report."""

import re
from collections.abc import Container, Iterable

import onnx_ir as ir

from engines.datatypes import datatype_name
from engines.graph.topology import reads, subgraphs
from engines.records.report import GraphNode, Port, ReportedDim, TensorFact
from engines.rules import Fact, Facts, pinned


def describe_tensors(model: ir.Model, facts: Facts) -> dict[str, TensorFact]:
    facts = pinned(facts)
    return {
        value.name: TensorFact(datatype=_datatype(facts[value].dtype), shape=_shape(facts[value]))
        for node in model.graph
        for value in node.outputs
        if value.name
    }


def describe_graph(model: ir.Model) -> list[GraphNode]:
    def describe(node: ir.Node) -> GraphNode:
        read = [value for value in reads(node) if value.graph is model.graph]
        weights = {str(value.name): _weight(value) for value in read if value.is_initializer()}
        inner = [str(inner.name) for graph in subgraphs(node) for inner in graph.all_nodes()]
        return GraphNode(
            name=str(node.name),
            op=node.op_type,
            inputs=list(
                dict.fromkeys(str(value.name) for value in read if not value.is_initializer())
            ),
            outputs=[value.name for value in node.outputs if value.name],
            weights=weights or None,
            inner=inner or None,
            modules=_modules(node),
        )

    return [describe(node) for node in model.graph]


def describe_ports(
    values: Iterable[ir.Value], facts: Facts, optional: Container[str] = ()
) -> list[Port]:
    """What the rules infer, and where they know nothing, what the file declares."""
    ports, facts = {}, pinned(facts)
    for value in values:
        name, shape = str(value.name), _shape(facts[value])
        declared_type = value.dtype if isinstance(value.type, ir.TensorType) else None
        if shape is None and declared_type is not None and value.shape is not None:
            shape = [dim if isinstance(dim, int) and dim >= 0 else None for dim in value.shape]
        ports[name] = Port(
            name=name,
            datatype=_datatype(facts[value].dtype or declared_type),
            shape=shape,
            optional=name in optional or None,
        )
    return list(ports.values())


def _weight(value: ir.Value) -> TensorFact:
    tensor = value.const_value
    assert tensor is not None
    return TensorFact(datatype=_datatype(tensor.dtype), shape=list(tensor.shape.numpy()))


def _modules(node: ir.Node) -> list[str] | None:
    """PyTorch writes a list: the root, each module on the way in, and the call itself."""
    scopes = node.metadata_props.get("pkg.torch.onnx.name_scopes")
    return re.findall(r"'([^']*)'", scopes)[1:-1] if scopes else None


def _datatype(dtype: ir.DataType | None) -> str | None:
    return datatype_name(dtype.name) if dtype else None


def _shape(fact: Fact) -> list[ReportedDim] | None:
    if fact.shape is None:
        return None
    return [dim if dim is None or isinstance(dim, int) else str(dim) for dim in fact.shape]
