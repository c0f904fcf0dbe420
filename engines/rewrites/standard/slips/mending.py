"""Tries each kind of mending on the nodes that inference finds fault with."""

import onnx_ir as ir

from engines.graph.editing import schema_of
from engines.graph.names import Names
from engines.records.report import Rewrite
from engines.rewrites.standard.notes import Note, as_rewrites
from engines.rewrites.standard.site import Site
from engines.rewrites.standard.slips import forms, types
from engines.rules import Facts, infer

_CODES = "bad-arity", "bad-attribute", "type-conflict", "type-not-allowed"
# Each changes the node in place and says how, or yields nothing.
_KINDS = (
    forms.move_attributes,
    forms.move_inputs,
    forms.drop_defaults,
    forms.convert_numbers,
    forms.fill_in,
    types.cast_settings,
    types.cast_bounds,
    types.widen_norm,
    types.choose_integers,
)
_MOST_ROUNDS = 8  # A slip may hide behind another, whose result had no known type.


def slipped(model: ir.Model, facts: Facts) -> list[ir.Node]:
    names = {f.node for f in facts.findings if f.severity == "error" and f.code in _CODES}
    return [node for node in model.graph.all_nodes() if node.name in names] if names else []


def mend(model: ir.Model, facts: Facts) -> tuple[Facts, list[Rewrite]]:
    """Change the model in place, and return what is known of it then."""
    notes: list[Note] = []
    opset, names = model.opset_imports.get("", 1), Names.of(model)
    for _ in range(_MOST_ROUNDS):
        made = [
            (node, message)
            for node in slipped(model, facts)
            if (schema := schema_of(node, opset))
            for kind in _KINDS
            if node.graph is not None and node.inputs and node.outputs
            for message in kind(Site(node, facts, names, opset), schema)
        ]
        if not made:
            break
        facts, notes = infer(model), notes + made
    return facts, as_rewrites("mended-slip", notes)
