"""Replaces an operator by the simpler ones that ONNX defines it with."""

from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from engines.graph.editing import Patch, is_function, schema_of
from engines.graph.names import Names
from engines.graph.topology import subgraphs
from engines.operators.traits import op_of
from engines.rules import Facts

_DOMAIN = "tensorgate"
# Bernoulli's body draws a 1 with the probability of a 0. Range's is a Loop over single elements.
_UNUSABLE_BODIES = {"Bernoulli", "Range"}


def has_body(node: ir.Node, opset: int) -> bool:
    schema = schema_of(node, opset)
    if schema is None or subgraphs(node) or op_of(node) in _UNUSABLE_BODIES:
        return False
    return is_function(schema)


def expand(node: ir.Node, facts: Facts, opset: int, names: Names) -> bool:
    """Put the node's function body in its place. False where ONNX has none for this use of it."""
    body = _body(node, facts, opset) if has_body(node, opset) else None
    if body is None:
        return False
    graph = _inlined(node, body)
    patch, outputs, nodes = Patch(node, names), list(graph.outputs), list(graph)
    graph.outputs.clear()
    graph.remove(nodes)
    for stand_in, value in zip(graph.inputs, filter(None, node.inputs), strict=True):
        stand_in.replace_all_uses_with(value)
    for new in nodes:
        patch.adopt(new)
    patch.replace(*(outputs.pop(0) if old.name else None for old in node.outputs))
    return True


def _body(node: ir.Node, facts: Facts, opset: int) -> onnx.FunctionProto | None:
    schema: Any = schema_of(node, opset)  # Its type stubs lack what concerns functions.
    fixed = schema.has_function
    versions = (
        schema.function_opset_versions
        if fixed
        else schema.context_dependent_function_opset_versions
    )
    version = max((version for version in versions if version <= opset), default=None)
    if version is None:
        return None
    if fixed:
        serialized = schema.get_function_with_opset_version(version)
    else:
        call = ir.to_proto(node).SerializeToString()
        types = [_type(value, facts).SerializeToString() for value in node.inputs]
        serialized = schema.get_context_dependent_function_with_opset_version(version, call, types)
    body = onnx.FunctionProto.FromString(serialized)
    # A body reads the attributes that the node leaves out, too.
    defaults = [a.default_value for a in schema.attributes.values() if a.default_value.type]
    del body.attribute[:]
    body.attribute_proto.extend(defaults)
    return body if body.node else None


def _type(value: ir.Value | None, facts: Facts) -> onnx.TypeProto:
    if value is None or (dtype := facts[value].dtype) is None:
        return onnx.TypeProto()
    shape = facts[value].shape
    dims = None if shape is None else [dim if isinstance(dim, int) else None for dim in shape]
    return onnx.helper.make_tensor_type_proto(int(dtype), dims)


def _inlined(node: ir.Node, body: onnx.FunctionProto) -> ir.Graph:
    """The body as a graph of its own, with an input and an output for each that the node has."""
    body.domain = _DOMAIN
    # A body need not define the outputs that this node leaves out.
    body.output[:] = [
        name for name, old in zip(body.output, node.outputs, strict=False) if old.name
    ]
    function = ir.serde.deserialize_function(body)
    inputs = [value and ir.val(f"input {index}") for index, value in enumerate(node.inputs)]
    call = ir.Node(
        _DOMAIN, function.name, inputs, node.attributes.values(), num_outputs=len(function.outputs)
    )
    graph = ir.Graph(
        list(filter(None, inputs)),
        call.outputs,
        nodes=[call],
        opset_imports={**function.opset_imports, _DOMAIN: 1},
    )
    InlinePass()(ir.Model(graph, ir_version=10, functions=[function]))
    return graph
