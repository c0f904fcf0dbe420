"""Copies a model together with what is known of it, which saves inferring that again."""

from dataclasses import replace

import onnx_ir as ir

from engines.graph.names import all_values
from engines.rules.facts import Facts


def copy_with_facts(model: ir.Model, facts: Facts) -> tuple[ir.Model, Facts]:
    copy = model.clone()
    values = zip(all_values(model), all_values(copy), strict=True)
    nodes = dict(zip(model.graph.all_nodes(), copy.graph.all_nodes(), strict=True))
    return copy, replace(
        facts,
        tensors={twin: facts[value] for value, twin in values if value in facts.tensors},
        constraints=[replace(each, node=nodes[each.node]) for each in facts.constraints],
        in_subgraphs=[replace(each, node=nodes[each.node]) for each in facts.in_subgraphs],
        data_dependent={symbol: nodes[node] for symbol, node in facts.data_dependent.items()},
    )
