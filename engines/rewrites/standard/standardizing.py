"""The steps that make an upload standard: its maps, its slips, and ONNX Runtime's operators."""

from dataclasses import dataclass, field, replace

import onnx_ir as ir

from engines.graph.names import Names, all_values
from engines.operators.traits import op_of
from engines.records.report import Finding, Rewrite
from engines.rewrites.standard.lowering import foreign_nodes, lower
from engines.rewrites.standard.maps import unzip, zip_maps
from engines.rewrites.standard.operators.blocks import suit_the_kernel
from engines.rewrites.standard.registry import LOWERINGS
from engines.rewrites.standard.slips import mend, slipped
from engines.rules import Facts, infer
from engines.rules.copying import copy_with_facts


@dataclass(frozen=True)
class Standard:
    """What an upload means. `model` is the upload itself where that needs no change.

    Attributes:
        labels: For each output that was a map, its keys, which now name the columns.
        lowered: The nodes that gave way to standard ones, as they were. Tensors keep their names.
        fused: The graph that still has those nodes, if ONNX Runtime is better off with it.
    """

    model: ir.Model
    facts: Facts
    rewrites: list[Rewrite] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    labels: dict[str, list[str]] = field(default_factory=dict)
    lowered: list[ir.Node] = field(default_factory=list)
    fused: ir.Model | None = None

    def facts_of(self, twin: ir.Model) -> Facts:
        """What is known of the tensors of the upload, or of `fused`, by their names."""
        if twin is self.model:
            return self.facts
        known = {value.name: fact for value, fact in self.facts.tensors.items()}
        tensors = {value: known[value.name] for value in all_values(twin) if value.name in known}
        return replace(self.facts, tensors=tensors)


def standardize(uploaded: ir.Model, *, repair: bool = True) -> Standard:
    """`uploaded` is not changed. Without `repair`, only maps go, as no response can carry them."""
    model = uploaded.clone() if zip_maps(uploaded) else uploaded
    labels, rewrites = ({}, []) if model is uploaded else unzip(model)
    standard = Standard(model, infer(model), rewrites, labels=labels)
    return _lowered(_mended(standard)) if repair else standard


def _mended(standard: Standard) -> Standard:
    if not slipped(standard.model, standard.facts):
        return standard
    model, facts = copy_with_facts(standard.model, standard.facts)
    facts, rewrites = mend(model, facts)
    if not rewrites:
        return standard
    return replace(standard, model=model, facts=facts, rewrites=standard.rewrites + rewrites)


def _lowered(standard: Standard) -> Standard:
    if not foreign_nodes(standard.model):
        return standard
    model, facts = copy_with_facts(standard.model, standard.facts)
    result = lower(model, facts, foreign_nodes(model))
    if not result.done:
        return replace(standard, findings=result.findings)
    fused, names = standard.model.clone(), {node.name for node in result.done}
    nodes = [node for node in fused.graph.all_nodes() if node.name in names]
    taken = Names.of(fused)
    for node in nodes:
        if node.op_type == "MatMulNBits":
            suit_the_kernel(node, taken)
    lowered = replace(
        standard,
        model=model,
        facts=result.facts,
        rewrites=standard.rewrites + result.rewrites,
        findings=result.findings,
        lowered=nodes,
        fused=None if any(LOWERINGS[op_of(node)].rounds for node in nodes) else fused,
    )
    # A slip behind a fused node shows only now that its result has a type.
    return lowered if (mended := _mended(lowered)) is lowered else replace(mended, fused=None)
