"""Holds a model against the table of a TensorRT target."""

from collections.abc import Iterator

import onnx_ir as ir

from engines.operators.traits import op_of
from engines.records.report import Finding
from engines.rules.findings import finding
from engines.support.dtypes import DtypeJudge
from engines.support.shape_tensors import judge_shape_tensors
from engines.support.survey import ParserSurvey, TargetSite
from engines.support.tables.advice import INTEGER_OPERATORS, QUANTIZE_SYMMETRICALLY, instead_of
from engines.support.tables.table import LARGEST_DIM, LARGEST_RANK, OLDEST_OPSET, Table
from engines.text import format_shape, quote


def judge(survey: ParserSurvey, table: Table, target: str) -> list[Finding]:
    dtypes = DtypeJudge(survey, table, target)
    findings = [*_opset(survey, table, target), *_ports(survey, target), *dtypes.sources()]
    refused: set[ir.Node | None] = set()
    for node in survey.nodes:
        site = TargetSite(node, survey, target)
        if found := _operator(site, table):
            findings.append(found)
            refused.add(node)
            dtypes.settle(node)
            continue
        findings += [*dtypes.judge(node), *_outputs(site)]
        # What a refused node feeds may turn constant once that node is replaced.
        follows = any(value.producer() in refused for value in node.inputs[1:] if value is not None)
        findings += [
            f for f in _limits(site, table) if not (follows and f.code == "needs-constant")
        ]
    blamed = {found.node for found in findings if found.code == "needs-constant"}
    findings += [f for f in judge_shape_tensors(survey, table, target) if f.node not in blamed]
    position = {node.name: index for index, node in enumerate(survey.nodes)}
    return sorted(findings, key=lambda found: position.get(found.node, -1))


def _opset(survey: ParserSurvey, table: Table, target: str) -> Iterator[Finding]:
    if OLDEST_OPSET <= survey.opset <= table.newest_opset or "" not in survey.model.opset_imports:
        return
    yield finding(
        "warning",
        "unsupported-opset",
        None,
        f"The model is at opset {survey.opset}, but {target} is documented for {OLDEST_OPSET} to "
        f"{table.newest_opset}. It builds regardless, and ignores whatever differs outside these.",
        f"Export the model at an opset from {OLDEST_OPSET} to {table.newest_opset}.",
    )


def _operator(site: TargetSite, table: Table) -> Finding | None:
    node, op, target = site.node, site.node.op_type, site.target
    if source := table.extensions.get((node.domain, op)) or table.extensions.get(("*", op)):
        message = f"It is no standard operator. {target} has it ({source}), with unknown limits."
        return finding("warning", "unchecked-op", node, message, "Build the model to be sure.")
    if op in INTEGER_OPERATORS:
        message = (
            f"The model is quantized with integer operators, but {target} takes quantization only "
            f"as QuantizeLinear and DequantizeLinear around floating-point operators."
        )
        return finding("error", "unsupported-quantization", node, message, QUANTIZE_SYMMETRICALLY)
    if op in table.missing_extensions:
        message = f"{target} {table.missing_extensions[op]}."
        fix = "Export the model with standard ONNX operators only."
        return finding("error", "unsupported-op", node, message, fix)
    if op_of(node) in table.operators:
        return None
    message = f"{target} {table.missing.get(op, 'does not have this operator')}."
    if node.domain:
        message = f"It is from the domain {quote(node.domain)}, which {target} does not have."
        if op in table.operators:
            message += f" The parser ignores domains, and would silently build ONNX's own {op}."
    return finding("error", "unsupported-op", node, message, instead_of(node.domain, op))


def _limits(site: TargetSite, table: Table) -> list[Finding]:
    limits = table.limits_of.get(op_of(site.node), ())
    # A target's own limit may be a stricter form of a shared one, and then say the same.
    return list({f.message: f for limit in limits for f in limit.findings(site)}.values())


def _ports(survey: ParserSurvey, target: str) -> Iterator[Finding]:
    graph = survey.model.graph
    for value in dict.fromkeys((*graph.inputs, *graph.outputs)):
        if value.type is None:
            yield finding(
                "error",
                "unknown-dtype",
                None,
                f"{quote(value.name)} declares no datatype, which {target} needs for every input "
                f"and output.",
                "Declare it in the export; for an output, onnx.shape_inference fills it in.",
            )
    for value in graph.inputs:
        if value.shape is None and isinstance(value.type, ir.TensorType):
            yield finding(
                "error",
                "unknown-rank",
                next(iter(value.consumers()), None),
                f"The input {quote(value.name)} declares no shape, and {target} would silently "
                f"take it for a scalar.",
                "Declare its rank in the export; its sizes may stay symbolic.",
            )
    for value in (*graph.inputs, *graph.initializers.values()):
        yield from _extent(survey, value, next(iter(value.consumers()), None), target)


def _outputs(site: TargetSite) -> Iterator[Finding]:
    """Only the node that first takes a tensor past a limit is blamed."""
    survey, node = site.survey, site.node
    for value in node.outputs:
        for found in _extent(survey, value, node, site.target):
            given = (source for source in node.inputs if source is not None)
            if not any(any(_extent(survey, source, node, site.target)) for source in given):
                yield found


def _extent(
    survey: ParserSurvey, value: ir.Value, node: ir.Node | None, target: str
) -> Iterator[Finding]:
    shape = survey.shape(value) or ()
    if len(shape) > LARGEST_RANK:
        yield finding(
            "error",
            "unsupported-rank",
            node,
            f"{quote(value.name)} has rank {len(shape)}, but {target} stops at {LARGEST_RANK}.",
            "Merge neighbouring axes with Reshape.",
        )
    elif (longest := max((survey.largest(d) or 0 for d in shape), default=0)) > LARGEST_DIM:
        yield finding(
            "error",
            "unsupported-size",
            node,
            f"{quote(value.name)} is {format_shape(shape)}, where an axis reaches {longest}, but "
            f"{target} takes at most {LARGEST_DIM}.",
            "Narrow the ranges with the dim option, or split the axis in two.",
        )
