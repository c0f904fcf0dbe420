"""Judges a model for ONNX Runtime on a CPU.

The graph that the CPU backend loads has had its opset converted, function bodies expanded, time
put first in recurrent layers, and types without a kernel widened, so none of these is a blocker.
"""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from engines.datatypes import datatype_name
from engines.graph.editing import is_function, schema_of
from engines.records.report import Finding
from engines.rules.findings import finding
from engines.support import kernels
from engines.support.limits import by_operator, either
from engines.support.survey import ParserSurvey, TargetSite
from engines.support.tables.cpu import CPU_LIMITS
from engines.text import quote

_LIMITS = by_operator(CPU_LIMITS)


def judge(survey: ParserSurvey) -> Iterator[Finding]:
    for node in survey.model.graph.all_nodes():
        schema = schema_of(node, max(survey.opset, kernels.OLDEST_OPSET))
        for limit in _LIMITS.get(node.op_type, ()) if schema else ():
            yield from limit.findings(TargetSite(node, survey, "ONNX Runtime"))
        if schema is not None and (node.op_type == "Constant" or is_function(schema)):
            continue
        if not kernels.registered(node.domain, node.op_type):
            yield _missing(node)
        elif schema is not None:
            binding = kernels.binding_of(node, schema, survey.facts)
            if not kernels.runs(schema, binding) and not kernels.widened(schema, binding):
                yield _wrong_types(node, schema, binding)


def _wrong_types(node: ir.Node, schema: onnx.defs.OpSchema, binding: kernels.Binding) -> Finding:
    wanted = " with ".join(datatype_name(dtype.name) for dtype in binding.values())
    fix = "Cast to a type that has a kernel before this node, and back after it."
    for variable, dtype in binding.items():
        listed = {name for k in kernels.kernels_for(schema) for name in k.types.get(variable, ())}
        taken = [datatype_name(t.name) for t in ir.DataType if kernels.spelling(t) in listed]
        if taken and kernels.spelling(dtype) not in listed:
            wanted, fix = datatype_name(dtype.name), f"Use {either(taken)} in its place."
    message = f"ONNX Runtime has no CPU kernel for it that takes {wanted}."
    return finding("error", "unsupported-dtype", node, message, fix)


def _missing(node: ir.Node) -> Finding:
    where = f" of the domain {quote(node.domain)}" if node.domain else ""
    return finding(
        "error",
        "unsupported-op",
        node,
        f"ONNX Runtime has no CPU kernel for this operator{where}.",
        "Export the model without it, or install a newer onnxruntime if the operator is recent.",
    )
