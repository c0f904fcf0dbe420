"""Finds the Sigmoids whose smallest results count, and not just their distance from zero."""

import onnx_ir as ir

from engines.graph.topology import data_dependent
from engines.operators.traits import (
    COMPARISONS,
    CONVOLUTIONS,
    MATRIX_PRODUCTS,
    MEASURES,
    MOVES,
    QUANTIZERS,
    RECURRENT,
    op_of,
    ops,
)

# These tell 1e-9 from 1e-12.
_MAGNIFIERS = ops("ArgMax ArgMin Hardmax Log NonMaxSuppression ReduceLogSum TopK")
# So do these, but they also follow any activation, in a normalization that is spelled out.
_RATIOS = COMPARISONS | ops("Div LpNormalization Pow Reciprocal Sqrt")
# In these a small element is lost among larger ones, or is not read.
_LAYERS = CONVOLUTIONS | MATRIX_PRODUCTS | MEASURES | QUANTIZERS | RECURRENT


def delicate_sigmoids(model: ir.Model) -> set[ir.Node]:
    """Those that give scores. One that scales another tensor, as in SiLU, is only a gate."""
    if not any(op_of(node) == "Sigmoid" for node in model.graph.all_nodes()):
        return set()
    varying, found = data_dependent(model.graph), set[ir.Node]()
    # The Sigmoids that a value is made of, each with whether it has served as a gate on the way.
    origins: dict[ir.Value | None, set[tuple[ir.Node, bool]]] = {}
    for node in model.graph.all_nodes():
        op = op_of(node)
        operands = [origins.get(v, set()) for v in node.inputs if v in varying or v in origins]
        sources = {source for operand in operands for source in operand}
        if op in _MAGNIFIERS or op in _RATIOS:
            found.update(sigmoid for sigmoid, gate in sources if op in _MAGNIFIERS or not gate)
        if op == "Sigmoid":
            sources = {(node, False)}
        elif op == "Mul" and not all(any(not gate for _, gate in each) for each in operands):
            sources = {(sigmoid, True) for sigmoid, _ in sources}
        elif op in _LAYERS or not (op in MOVES or all(operands)):
            continue
        origins.update(dict.fromkeys(node.outputs if sources else (), sources))
    ends = [origins.get(value, ()) for graph in model.graphs() for value in graph.outputs]
    return found | {sigmoid for sources in ends for sigmoid, gate in sources if not gate}
