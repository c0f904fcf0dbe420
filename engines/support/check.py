"""Judges a model for a target, without importing TensorRT."""

from collections.abc import Sequence

import onnx_ir as ir

from engines.records.report import Finding, Profile
from engines.records.targets import Target
from engines.rules import Facts
from engines.support import cpu, nodes
from engines.support.shape_tensors import deciding_inputs, is_boundable
from engines.support.survey import ParserSurvey
from engines.support.tables import table_for


def check_support(
    model: ir.Model, facts: Facts, target: Target, profiles: Sequence[Profile]
) -> list[Finding]:
    """Every blocker and doubt. With no profiles, the limits that depend on them are skipped."""
    survey = ParserSurvey(model, facts, profiles)
    if not target.is_tensorrt:
        return list(cpu.judge(survey))
    return nodes.judge(survey, table_for(target), target.title)


def shape_tensor_inputs(model: ir.Model, facts: Facts) -> dict[str, ir.Node]:
    """The inputs whose values a profile must bound, each with the node whose shape it decides."""
    survey = ParserSurvey(model, facts)
    return {
        value.name: node
        for value, node in deciding_inputs(survey).items()
        if value.name and is_boundable(survey, value)
    }
