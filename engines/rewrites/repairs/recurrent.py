"""Gives a GRU, LSTM or RNN its inputs in the form that a backend takes."""

import onnx_ir as ir

from engines.graph.editing import Patch, origin
from engines.graph.names import Names
from engines.operators.traits import RECURRENT, op_of
from engines.records.report import Rewrite
from engines.rewrites.repairs.axes import integers
from engines.rules import Facts
from engines.support.conditions.recurrent import trailing_axis_states

_SWAP = [1, 0, 2]
# The sequence, the first hidden state and an LSTM's first cell state.
_LAID_OUT_INPUTS = (0, 5, 6)
# From [time, directions, batch, hidden], and from [directions, batch, hidden] for the last states.
_BATCH_FIRST = ([2, 0, 1, 3], _SWAP, _SWAP)
# A Reshape to this changes nothing, but fails if an axis with a 0 here is empty.
_GUARDS = {"GRU": (0, 0, -1), "LSTM": (-1, 0, 0)}


def guard_against_empty_inputs(model: ir.Model, facts: Facts) -> list[Rewrite]:
    """ONNX Runtime ends its process on an empty batch, and on a GRU's empty sequence.

    The rules refuse such a request, but not where a branch or the data decides the size.
    """
    nodes = [
        node
        for node in model.graph.all_nodes()
        if op_of(node) in _GUARDS and not all(facts[node.inputs[0]].static_shape or [0])
    ]
    names = Names.of(model) if nodes else Names(())
    for node in nodes:
        patch = Patch(node, names)
        guard = integers(patch, *_GUARDS[node.op_type])
        node.replace_input_with(0, patch.add("Reshape", node.inputs[0], guard))
    message = "Its input passes a Reshape that refuses an empty one, which would crash the runtime."
    return [Rewrite(code="respelled", node=origin(node), message=message) for node in nodes]


def has_batch_first(node: ir.Node) -> bool:
    return op_of(node) in RECURRENT and bool(node.attributes.get_int("layout"))


def put_time_first(node: ir.Node, names: Names) -> str:
    before, after = Patch(node, names), Patch(node, names, after=True)
    del node.attributes["layout"]
    for index, value in enumerate(node.inputs):
        if index in _LAID_OUT_INPUTS and value is not None:
            node.replace_input_with(index, before.add("Transpose", value, perm=_SWAP))
    for result, order in zip(node.outputs, _BATCH_FIRST, strict=False):
        if result.name:
            after.hand_over(result, after.add("Transpose", result, perm=order))
            result.shape = None
    return "Its layout=1 became layout=0, between transposes."


def gather_states(node: ir.Node, facts: Facts, opset: int, names: Names) -> str:
    """The builder sees through any other copy, to the reshape that it fails on."""
    patch = Patch(node, names)
    directions = range(2 if node.attributes.get_string("direction") == "bidirectional" else 1)
    for index in trailing_axis_states(node, facts):
        copy = patch.add("Gather", node.inputs[index], integers(patch, *directions), axis=0)
        node.replace_input_with(index, copy)
    return "Its first states are copied by a Gather."
