"""Converts a graph to FP16 or BF16 except where it needs FP32, and says why."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from engines.datatypes import Array, datatype_name
from engines.graph.editing import origin
from engines.records.report import Finding, Profile, Rewrite
from engines.records.targets import Target
from engines.rewrites.precision import opsets, roles
from engines.rewrites.precision.retyping import find_ports, obstacle, retype
from engines.rewrites.precision.selection import Selection
from engines.rewrites.precision.survey import Survey
from engines.rules import Facts, infer
from engines.support import check_support
from engines.text import quote_all

_TYPES = {"fp16": ir.DataType.FLOAT16, "bf16": ir.DataType.BFLOAT16}
_SAMPLE_FIX = "Give a sample, an .npz file of typical inputs."


@dataclass(frozen=True)
class Converted:
    model: ir.Model
    rewrites: list[Rewrite]
    findings: list[Finding]
    facts: Facts | None = None  # Of `model`, where they are at hand.


def convert_precision(
    model: ir.Model,
    facts: Facts,
    precision: str,
    profiles: Sequence[Profile],
    samples: Sequence[Mapping[str, Array]],
    target: Target,
    named: Collection[str] = (),
    settled: Collection[str | None] = (),
) -> Converted:
    """Convert a copy of the model to `fp16` or `bf16`. Inputs and outputs keep their types.

    Args:
        named: The uploaded nodes that the user wants in FP32.
        settled: The nodes that have been moved to FP32, and reported, already.
    """
    low, rewrites = _TYPES[precision], []
    if all(node.name in settled for node in find_ports(model, facts)):
        but = " that could be narrowed" if settled else ""
        message = (
            f"The graph computes nothing in FP32{but}, so precision={precision} changes nothing."
        )
        note = Finding(severity="note", code="nothing-to-convert", message=message)
        return Converted(model, [], [note], facts)
    if low == ir.DataType.BFLOAT16 and (upgraded := _upgrade(model, facts, target, profiles)):
        before, after = model.opset_imports[""], upgraded[0].opset_imports[""]
        message = f"The model was converted from opset {before} to {after}, to have BF16 operators."
        rewrites.append(Rewrite(code="converted-opset", message=message))
        model, facts = upgraded

    name, opset = datatype_name(low.name), model.opset_imports.get("", 1)
    ports = {n: found for n, found in find_ports(model, facts).items() if n.name not in settled}
    selection = Selection(ports, low, partial(retype, model, facts, ports, low=low))
    survey = Survey(model, facts, low, profiles, samples)
    selection.keep_named(named)
    selection.keep(roles.need_digits(model, facts))
    selection.keep_out_of_range(survey)
    selection.keep(roles.quantized(model) | roles.scanning(model))
    obstacles = {node: obstacle(node, ports[node], facts, opset, low) for node in selection.free}
    selection.keep(
        {node: f"it cannot take {name}: {why}" for node, why in obstacles.items() if why}
    )
    selection.keep_unreached(survey)
    judged, its_facts = _keep_refused(selection, name, model, facts, target, profiles)
    selection.keep_lossy(survey)

    summary = (
        f"{len(selection.free)} of the {len(ports)} floating-point nodes now compute in {name}."
    )
    rewrites += [
        Rewrite(code="converted-precision", message=summary),
        *selection.rewrites("Kept in"),
    ]
    converted, findings = selection.build(), _findings(selection, survey, name)
    return Converted(converted, rewrites, findings, its_facts if converted is judged else None)


def _upgrade(
    model: ir.Model, facts: Facts, target: Target, profiles: Sequence[Profile]
) -> tuple[ir.Model, Facts] | None:
    for opset in opsets.useful_opsets(model):
        if upgraded := opsets.upgrade(model, facts, opset):
            before, its_facts = _refused(model, facts, target, profiles), infer(upgraded)
            if _refused(upgraded, its_facts, target, profiles) <= before:
                return upgraded, its_facts
    return None


def _keep_refused(
    selection: Selection,
    name: str,
    model: ir.Model,
    facts: Facts,
    target: Target,
    profiles: Sequence[Profile],
) -> tuple[ir.Model, Facts]:
    """Keep each node that the target refuses only once it is converted. Returns the last try."""
    while True:
        its_facts = infer(converted := selection.build())
        if names := _refused(converted, its_facts, target, profiles):
            names -= _refused(model, facts, target, profiles)
        if not (refused := [node for node in selection.free if node.name in names]):
            return converted, its_facts
        selection.keep(dict.fromkeys(refused, f"{target.title} refuses it in {name}"))


def _refused(
    model: ir.Model, facts: Facts, target: Target, profiles: Sequence[Profile]
) -> set[str | None]:
    findings = [*facts.findings, *check_support(model, facts, target, profiles)]
    return {finding.node for finding in findings if finding.severity == "error"}


def _findings(selection: Selection, survey: Survey, name: str) -> list[Finding]:
    findings = []
    if survey.cases and not survey.has_sample:
        message = (
            f"The ranges that decided what stays in FP32 came from generated inputs. Real "
            f"inputs at an unusual scale may not fit {name}."
        )
        findings.append(
            Finding(severity="note", code="generated-ranges", message=message, fix=_SAMPLE_FIX)
        )
    if unseen := [origin(node) for node in selection.free if not survey.ranges.has_seen(node)]:
        cause = "These inputs do not reach them."
        if survey.omissions and (not survey.cases or survey.evaluator.missing):
            cause = survey.omissions[0].reason
        message = (
            f"No trace shows whether {name} can hold the results of {quote_all(unseen)}, "
            f"which were converted all the same. {cause}"
        )
        findings.append(
            Finding(severity="warning", code="unseen-ranges", message=message, fix=_SAMPLE_FIX)
        )
    return findings
