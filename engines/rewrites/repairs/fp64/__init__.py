"""Spells out in FP64 the operators for which ONNX Runtime has only an FP32 kernel."""

from collections.abc import Container

import onnx_ir as ir

from engines.graph.editing import Patch, origin
from engines.graph.names import Names
from engines.records.report import Rewrite
from engines.rewrites.repairs.fp64.formulas import FORMULAS
from engines.rewrites.repairs.fp64.terms import Term
from engines.rewrites.repairs.fp64.windows import WINDOWS
from engines.rewrites.repairs.kernels import bindings
from engines.rules import Facts
from engines.support.kernels import runs

_LOWEST_OPSET = 11  # From here on, Clip, Pad and Slice take their numbers as inputs.


def spell_out_fp64(
    model: ir.Model, facts: Facts, among: Container[ir.Node] | None = None
) -> list[Rewrite]:
    """Change the model in place."""
    opset = model.opset_imports.get("", 1)
    nodes = [
        node
        for node, schema, binding in bindings(model, facts)
        if binding.get("T") == ir.DataType.DOUBLE and not runs(schema, binding)
        if opset >= _LOWEST_OPSET and (among is None or node in among)
    ]
    if not nodes:
        return []
    # Taken first, as the facts know nothing of the values that replace a node's outputs.
    shapes = {node: [facts[value].shape for value in node.inputs] for node in nodes}
    names, rewrites = Names.of(model), []
    for node in nodes:
        patch, result = Patch(node, names), None
        terms = [Term(patch, value) for value in node.inputs if value is not None]
        if formula := FORMULAS.get(node.op_type):
            attributes = {name: each.value for name, each in node.attributes.items()}
            result = formula(*terms, **attributes)
        elif window := WINDOWS.get(node.op_type):
            result = window(node, terms, shapes[node], opset)
        if result is not None:
            message = f"ONNX Runtime has no {node.op_type} for FP64, so it is spelled out in FP64."
            rewrites.append(Rewrite(code="respelled", node=origin(node), message=message))
            patch.replace(result.value)
    return rewrites
