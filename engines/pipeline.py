"""From a file to a report and the graphs to build: intake, lower, check, repair, place, cut."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import onnx_ir as ir

from engines.batching import prove
from engines.datatypes import Array
from engines.describing import describe_graph, describe_ports, describe_tensors
from engines.draft import Draft
from engines.graph import intake
from engines.graph.defaults import inputs_behind, overridable, with_inputs
from engines.operators.traits import op_of
from engines.placement import place
from engines.profiles import choose_ranges, declare_ranks
from engines.records.options import Options
from engines.records.progress import OnProgress
from engines.records.report import (
    Batching,
    Finding,
    Placement,
    Refusal,
    Report,
    by_severity,
    has_errors,
)
from engines.records.signature import Default, Signature
from engines.records.submission import Submission
from engines.records.targets import TARGETS, Target
from engines.rewrites.standard import Standard, standardize
from engines.rules import Facts, infer
from engines.staging import Part, Staged, stage
from engines.support import shape_tensor_inputs
from engines.text import quote_all

if TYPE_CHECKING:
    from engines.inputs.samples import Samples
    from engines.quantization import Bench

_NO_BATCHING = Batching(safe=False, reason="Nothing is proved of an invalid model.")


@dataclass(frozen=True)
class Graphs:
    uploaded: ir.Model
    standard: Standard  # What the uploaded graph means, and the reference runs.
    repaired: Part  # In the file's own precision, except where that overflows.
    final: Part  # As the target would get the whole of it.
    staged: Staged
    signature: Signature
    batchable: list[str]  # The inputs whose rows are proved independent.
    fused: Part | None  # For ONNX Runtime in place of `repaired`, with its own operators.
    quantized: Part | None  # With the rounding that was added to it, and otherwise in FP32.

    @property
    def facts(self) -> Facts:
        """Of the uploaded graph."""
        return self.standard.facts_of(self.uploaded)


@dataclass(frozen=True)
class Checked:
    report: Report
    graphs: Graphs | None = None  # An invalid model has none.


def check(
    submission: Submission,
    target: Target,
    refusals: Sequence[Refusal] = (),
    on_progress: OnProgress = lambda _: None,
) -> Checked:
    """Raises UnreadableModel and BadOptions. Whatever else is wrong is in the report.

    `refusals` are what a real builder made of an earlier result.
    """
    checked = _check_whole(submission, target, on_progress)
    if (graphs := checked.graphs) is None:
        return checked
    options = submission.options
    report, staged = stage(checked.report, graphs.uploaded, graphs.final, target, options, refusals)
    return Checked(report, replace(graphs, staged=staged))


def _check_whole(submission: Submission, target: Target, on_progress: OnProgress) -> Checked:
    submission.check_complete()
    options = submission.options
    try:
        taken = intake.load(submission.files)
    except intake.MalformedGraph as error:
        return Checked(_invalid(target, options, error.findings))
    declare_ranks(taken.model, options)

    def keeping(defaults: dict[str, Default]) -> Checked:
        checked = _check(with_inputs(taken, defaults), defaults, submission, target, on_progress)
        if frozen := [value for value in taken.defaults if value.name not in defaults]:
            return replace(checked, report=checked.report.adding([_frozen(frozen)]))
        return checked

    defaults = overridable(taken) if options.placement == "gpu" else {}
    checked = keeping(defaults)
    if not defaults or checked.report.verdict == "supported":
        return checked
    # A default gives way only where that removes a blocker.
    constant = keeping({})
    if not (culprits := _more_blockers(checked, constant)):
        return checked
    suspects = inputs_behind(with_inputs(taken, defaults), {found.node for found in culprits})
    others = {name: default for name, default in defaults.items() if name not in suspects}
    if (
        suspects & defaults.keys()
        and others
        and not _more_blockers(some := keeping(others), constant)
    ):
        return some
    return constant


def _more_blockers(checked: Checked, other: Checked) -> list[Finding]:
    known = {(found.code, found.node) for found in other.report.blockers}
    return [found for found in checked.report.blockers if (found.code, found.node) not in known]


def check_names(submission: Submission) -> None:
    """Raise BadOptions if the ranges, the other files or `keep_fp32` do not fit the model."""
    with suppress(intake.MalformedGraph):
        taken = intake.load(submission.files)
        _named_nodes(taken.model, submission.options)
        if not (submission.samples or submission.companions or submission.options.has_ranges):
            return
        declare_ranks(taken.model, submission.options)
        model = with_inputs(taken, defaults := overridable(taken))
        standard = standardize(model, repair=submission.options.repair)
        if not has_errors(standard.facts.findings):
            choose_ranges(standard.model, standard.facts, submission.options, TARGETS["cpu"])
            signature, _ = _adapt(submission, standard, _ports(standard, defaults))
            bare = signature.model_copy(update={"defaults": {}})  # The file has them as constants.
            _load_samples(submission, taken.model, bare, few=True, in_parts=True)


def samples_of(
    submission: Submission, model: ir.Model, signature: Signature, *, in_parts: bool
) -> "Samples":
    from engines.adapters.items import Items
    from engines.inputs.samples import Samples

    items = Items(signature, submission.companions.get("tokenizer"))
    adapted = items.tensors if signature.adapter else None
    return Samples(submission.samples, model, signature.defaults, in_parts, adapted)


def _load_samples(
    submission: Submission, model: ir.Model, signature: Signature, *, few: bool, in_parts: bool
) -> list[dict[str, Array]]:
    if not submission.samples:
        return []
    from engines.inputs.samples import runnable

    samples = samples_of(submission, model, signature, in_parts=in_parts and few)
    return runnable(samples.few() if few else samples, model, signature.defaults)


def _ports(standard: Standard, defaults: dict[str, Default]) -> Signature:
    graph, facts = standard.model.graph, standard.facts
    outputs = [
        port.model_copy(update={"labels": standard.labels.get(port.name)})
        for port in describe_ports(graph.outputs, facts)
    ]
    inputs = describe_ports(graph.inputs, facts, defaults)
    return Signature(inputs=inputs, outputs=outputs, defaults=defaults)


def _adapt(
    submission: Submission, standard: Standard, signature: Signature
) -> tuple[Signature, list[Finding]]:
    if not submission.companions:
        return signature, []
    from engines.adapters.fitting import fit

    return fit(submission, standard.model, standard.facts, signature)


def _named_nodes(model: ir.Model, options: Options) -> set[str]:
    if not options.keep_fp32:
        return set()
    from engines.rewrites.precision import named_nodes

    return named_nodes(model, options.keep_fp32)


def _check(
    uploaded: ir.Model,
    defaults: dict[str, Default],
    submission: Submission,
    target: Target,
    on_progress: OnProgress,
) -> Checked:
    options = submission.options
    standard = standardize(uploaded, repair=options.repair)
    model, facts = standard.model, standard.facts
    ports = _ports(standard, defaults)
    described = _invalid(target, options, facts.findings).model_copy(
        update={
            "inputs": ports.inputs,
            "outputs": ports.outputs,
            "tensors": describe_tensors(uploaded, standard.facts_of(uploaded)),
            "symbols": facts.symbols,
            "graph": describe_graph(uploaded),
            "rewrites": standard.rewrites,
        }
    )
    if has_errors(facts.findings):
        return Checked(described)

    proof = prove(model, facts, defaults)
    named = _named_nodes(uploaded, options)
    ports, adapted = _adapt(submission, standard, ports)
    in_parts = ports.comes_in_rows(proof.inputs)
    samples = _load_samples(
        submission, model, ports, few=options.precision == "int8", in_parts=in_parts
    )

    def bench() -> "Bench":
        from engines.quantization import Bench, Rows

        read = samples_of(submission, model, ports, in_parts=in_parts)
        return Bench(Rows(read, ports, proof.inputs), ports, on_progress)

    draft = Draft(model, facts, options, target, samples, named)
    draft.repair(quantization=False)
    narrow = draft.model
    draft.widen()
    ranges, fused = draft.ranges, None
    if standard.fused and draft.model is narrow:
        fused = Part(standard.fused, standard.facts_of(standard.fused), profiles=ranges.profiles)
    repaired = Part(draft.model, draft.facts, profiles=ranges.profiles)
    draft.repair(quantization=True)  # Only for a GPU: a CPU is faster with the integers.
    ranges = draft.ranges
    draft.specialize(bench)
    nodes = uploaded.graph.all_nodes()
    placed = place(draft.model, draft.facts, target, options.placement, ranges.profiles, nodes)

    findings = [*draft.support, *ranges.findings, *facts.findings, *draft.notes, *placed.findings]
    findings += standard.findings + adapted
    report = described.model_copy(
        update={
            "verdict": "unsupported" if has_errors(findings) else "supported",
            "findings": by_severity(findings),
            "rewrites": standard.rewrites + draft.rewrites,
            "profiles": ranges.profiles,
            "placement": placed.placement,
            "batching": proof.batching,
        }
    )
    signature = ports.model_copy(
        update={
            "profiles": ranges.profiles,
            "bounded_axes": ranges.given,
            "predictable": _is_predictable(model, facts),
        }
    )
    final = Part(draft.model, draft.facts, profiles=ranges.profiles, placed=placed)
    staged = Staged([final], {})
    quantized = None
    if rounded := draft.quantized:
        its_facts = draft.facts if rounded is draft.model else infer(rounded)
        quantized = Part(rounded, its_facts, profiles=ranges.profiles)
    graphs = Graphs(
        uploaded, standard, repaired, final, staged, signature, proof.inputs, fused, quantized
    )
    return Checked(report, graphs)


def _invalid(target: Target, options: Options, findings: list[Finding]) -> Report:
    return Report(
        target=target.name,
        verdict="invalid",
        findings=by_severity(findings),
        placement=Placement(policy=options.placement),
        batching=_NO_BATCHING,
        inputs=[],
        outputs=[],
        tensors={},
        symbols={},
        rewrites=[],
        profiles=[],
    )


def _frozen(defaults: list[ir.Value]) -> Finding:
    names = quote_all(value.name for value in defaults)
    return Finding(
        severity="warning",
        code="default-made-constant",
        message=f"Inputs with a default are built as constants, so no request can set {names}.",
        fix="To set one in each request, export the model without its default.",
    )


def _is_predictable(model: ir.Model, facts: Facts) -> bool:
    has_loop = any(op_of(node) in ("Loop", "If") for node in model.graph.all_nodes())
    return not (has_loop or facts.data_dependent or shape_tensor_inputs(model, facts))
