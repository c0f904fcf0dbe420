"""Replaces ONNX Runtime's own operators by the standard ones that compute the same."""

from dataclasses import dataclass, field

import onnx_ir as ir

import engines.rewrites.standard.operators  # noqa: F401  Registers the lowerings.
from engines.graph.names import Names
from engines.operators.traits import op_of
from engines.records.report import Finding, Rewrite
from engines.rewrites.standard.notes import as_rewrites, grouped
from engines.rewrites.standard.operators.norms import HAS_LAYER_NORM
from engines.rewrites.standard.registry import LOWERINGS
from engines.rewrites.standard.site import Inexact, Site, Unknown
from engines.rules import Facts, infer
from engines.rules.findings import finding

_OLDEST_OPSET, _USUAL_OPSET = 11, 17


@dataclass
class Lowered:
    """`facts` are those of the graph as it is now."""

    facts: Facts
    done: list[ir.Node] = field(default_factory=list)
    left: dict[ir.Node, str] = field(default_factory=dict)

    @property
    def rewrites(self) -> list[Rewrite]:
        notes = ((node, f"{op_of(node)} was written in standard operators.") for node in self.done)
        return as_rewrites("lowered-operator", notes)

    @property
    def findings(self) -> list[Finding]:
        notes = ((n, f"{op_of(n)} stays as it is, because {why}.") for n, why in self.left.items())
        fix = "To have it checked, verified and batched, export it as standard operators."
        return [finding("warning", "not-lowered", node, text, fix) for node, text in grouped(notes)]


def foreign_nodes(model: ir.Model) -> list[ir.Node]:
    """The nodes that have a lowering."""
    has_norm = model.opset_imports.get("", _USUAL_OPSET) >= HAS_LAYER_NORM
    nodes = (node for node in model.graph.all_nodes() if op_of(node) in LOWERINGS and node.outputs)
    return [node for node in nodes if not (has_norm and op_of(node) == "LayerNormalization")]


def lower(model: ir.Model, facts: Facts, nodes: list[ir.Node]) -> Lowered:
    """Lower these nodes in place. Some have to wait for the shapes that others bring."""
    opset, result = model.opset_imports.setdefault("", _USUAL_OPSET), Lowered(facts)
    if opset < _OLDEST_OPSET:
        result.left = dict.fromkeys(nodes, f"the model's opset is older than {_OLDEST_OPSET}")
        return result
    names = Names.of(model)
    while nodes:
        waiting, count = [], len(result.done)
        for node in nodes:
            result.left.pop(node, None)
            try:
                if node.graph is not None:  # Or else nothing read it, and it has been pruned.
                    LOWERINGS[op_of(node)].apply(Site(node, result.facts, names, opset))
                    result.done.append(node)
            except Inexact as error:
                result.left[node] = str(error)
                waiting += [node] if isinstance(error, Unknown) else []
        if len(result.done) == count:
            break
        nodes, result.facts = waiting, infer(model)
    return result
