"""Finds the inputs whose values decide shapes. TensorRT reads those on the host, before a run."""

import math
from collections.abc import Iterator

import onnx_ir as ir

from engines.graph.topology import subgraphs
from engines.operators.traits import op_of
from engines.records.report import Finding
from engines.rules.findings import finding
from engines.support.conditions.control_flow import has_scan_outputs
from engines.support.shapes import DEVICE_ONLY, SHAPE_OPERANDS
from engines.support.survey import ParserSurvey, TargetSite, values_read
from engines.support.tables.table import Table
from engines.text import format_shape, quote


def deciding_inputs(survey: ParserSurvey) -> dict[ir.Value, ir.Node]:
    """Each input of fixed size that a shape is computed from, and the first node with that shape.

    Past an input of dynamic size, or an operator that only the GPU can run, a shape is
    data-dependent instead, and needs nothing from the profile.
    """
    found: dict[ir.Value, ir.Node] = {}
    seen: set[ir.Value] = set()
    ports = set(survey.model.graph.inputs)
    for node, operand in _operands(survey):
        pending = [operand]
        while pending:
            value = pending.pop()
            if value in seen or survey.is_fixed(value):
                continue
            seen.add(value)
            shape, producer = survey.facts[value].static_shape, value.producer()
            if value in ports and shape is not None and 0 not in shape:
                found[value] = node
            elif producer is not None and op_of(producer) not in DEVICE_ONLY:
                pending += values_read(producer)
                pending += [result for body in subgraphs(producer) for result in body.outputs]
    return found


def is_boundable(survey: ParserSurvey, value: ir.Value) -> bool:
    return survey.dtype(value) in ("INT32", "INT64")


def judge_shape_tensors(survey: ParserSurvey, table: Table, target: str) -> Iterator[Finding]:
    for value, node in deciding_inputs(survey).items():
        start = f"The values of the input {quote(value.name)} decide a shape here"
        size = math.prod(survey.facts[value].static_shape or ())
        if not is_boundable(survey, value):
            yield finding(
                "error",
                "needs-constant",
                node,
                f"{start}, which {target} allows only for INT32 and INT64, "
                f"but it is {survey.dtype(value)}.",
                "Export the model with this input fixed, or pass the size itself as INT64.",
            )
        elif table.largest_shape_tensor and size > table.largest_shape_tensor:
            yield finding(
                "error",
                "unsupported-shape-tensor",
                node,
                f"{start}, so {target} takes at most {table.largest_shape_tensor} of them, "
                f"but it has {size}.",
                "Pass the values that decide the shape as a small input of their own.",
            )
    for node, value in _operands(survey):
        shape = survey.shape(value)
        if (
            value in survey.model.graph.inputs
            and shape
            and survey.facts[value].static_shape is None
        ):
            yield finding(
                "error",
                "unsupported-shape-tensor",
                node,
                f"The input {quote(value.name)} holds a shape, so {target} needs its length to be "
                f"fixed, but it is {format_shape(shape)}.",
                "Export the model with a fixed length for this input.",
            )


def _operands(survey: ParserSurvey) -> Iterator[tuple[ir.Node, ir.Value]]:
    for node in survey.nodes:
        indices = SHAPE_OPERANDS.get(op_of(node), ())
        if not indices:
            continue
        site = TargetSite(node, survey, "")
        if node.op_type != "Loop" or has_scan_outputs(site):
            yield from ((node, value) for i in indices if (value := site.input(i)) is not None)
