"""The entry point."""

import gc
from collections.abc import Mapping, Sequence

import onnx_ir as ir

import engines.rules.operators  # noqa: F401  Registers the rules.
from engines.datatypes import Array
from engines.rules import findings
from engines.rules.analysis import Analysis, Shared
from engines.rules.facts import Facts
from engines.rules.sources import input_proxy
from engines.rules.symbols import Symbols


def infer(
    model: ir.Model,
    shapes: Mapping[str, Sequence[int]] | None = None,
    values: Mapping[str, Array] | None = None,
) -> Facts:
    """Infer every tensor's dtype, shape and small value. Faults of the graph become findings.

    Args:
        model: A model whose nodes are sorted. It is not changed.
        shapes: Shapes that replace those of graph inputs, by name.
        values: Contents of graph inputs, by name.
    """
    # The collector would walk the growing web of proxies again and again, and free none of it.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return _solve(model, shapes or {}, values or {})
    finally:
        if collecting:
            gc.enable()


def _solve(
    model: ir.Model, shapes: Mapping[str, Sequence[int]], values: Mapping[str, Array]
) -> Facts:
    graph, symbols = model.graph, Symbols(model.graph)
    inputs = [
        input_proxy(value, symbols, shapes.get(value.name or ""), values.get(value.name or ""))
        for value in graph.inputs
    ]
    shared = Shared(model.opset_imports, symbols)
    analysis = Analysis(graph, shared).run(inputs)
    tensors, found = analysis.facts(), analysis.findings
    if len(found) > 1:
        order = {node.name: index for index, node in enumerate(graph.all_nodes())}
        found.sort(key=lambda finding: order.get(finding.node, -1))
    for node in graph:
        for value in node.outputs:
            if stale := findings.stale_declaration(value, tensors[value], symbols.data_dependent):
                found.append(stale)
    if analysis.without_rule:
        found.append(findings.no_rule(analysis.without_rule))
    constraints = list(shared.constraints.values())
    in_subgraphs = list({each.alternatives: each for each in analysis.if_run[::-1]}.values())[::-1]
    return Facts(tensors, found, constraints, symbols.aliases, symbols.data_dependent, in_subgraphs)
