"""Computes through casts what ONNX Runtime has no CPU kernel for."""

from collections.abc import Container

import onnx
import onnx_ir as ir

from engines.datatypes import datatype_name
from engines.graph.editing import Patch, origin, schema_of
from engines.graph.names import Names
from engines.records.report import Rewrite
from engines.rewrites.repairs.functions import has_body
from engines.rules import Facts
from engines.support.kernels import (
    Binding,
    binding_of,
    ports,
    runs,
    skips_version,
    widened,
)


def cast_around_missing_kernels(
    model: ir.Model, facts: Facts, among: Container[ir.Node] | None = None
) -> list[Rewrite]:
    """Give each node that has no kernel, in place, the nearest wider types in which it has one."""
    names, rewrites = Names.of(model), []
    for node, schema, binding in bindings(model, facts):
        if among is not None and node not in among:
            continue
        if runs(schema, binding) or not (wider := widened(schema, binding)):
            continue
        message = f"ONNX Runtime has {cast_around(node, schema, binding, wider, names)}."
        rewrites.append(Rewrite(code="cast-for-cpu", node=origin(node), message=message))
    return rewrites


def bindings(model: ir.Model, facts: Facts) -> list[tuple[ir.Node, onnx.defs.OpSchema, Binding]]:
    """Each node of the default domain, with its schema and the types that it gives it."""
    opset = model.opset_imports.get("", 1)
    return [
        (node, schema, binding_of(node, schema, facts))
        for node in model.graph.all_nodes()
        if (schema := schema_of(node, opset))
    ]


def versions_without_kernel(model: ir.Model) -> set[int]:
    """The versions of the model's operators that lack the kernel which others have."""
    opset = model.opset_imports.get("", 1)
    return {
        schema.since_version
        for node in model.graph.all_nodes()
        if (schema := schema_of(node, opset))
        and skips_version(schema)
        and not has_body(node, opset)
    }


def cast_around(
    node: ir.Node, schema: onnx.defs.OpSchema, binding: Binding, wider: Binding, names: Names
) -> str:
    """Compute the node in the wider types. Returns the words for what was lacking and done."""
    before, after = Patch(node, names), Patch(node, names, after=True)
    for index, value, variable in ports(node.inputs, schema.inputs):
        if variable in wider:
            node.replace_input_with(index, before.cast(value, wider[variable]))
    for _, value, variable in ports(node.outputs, schema.outputs):
        if variable in wider:
            _ask_for(node, wider[variable])
            after.hand_over(value, after.cast(value, binding[variable]))
            value.type = None
    old, new = (
        " and ".join(dict.fromkeys(datatype_name(types[key].name) for key in wider))
        for types in (binding, wider)
    )
    return f"no {node.op_type} for {old}, so it is computed in {new}"


def _ask_for(node: ir.Node, dtype: ir.DataType) -> None:
    """Change the attribute, if there is one, by which a node chooses its output's type."""
    for name in ("dtype", "output_dtype", "output_datatype"):
        if node.attributes.get_int(name):
            node.attributes.add(ir.AttrInt64(name, int(dtype)))
    if node.op_type == "ConstantOfShape":
        fill = node.attributes["value"].as_tensor().numpy().astype(dtype.numpy())
        node.attributes.add(ir.AttrTensor("value", ir.tensor(fill)))
