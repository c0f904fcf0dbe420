"""Turns a GRU, LSTM or RNN whose batch comes first into one whose time does."""

import onnx_ir as ir

from engines.graph.editing import Patch
from engines.graph.names import Names
from engines.operators.traits import RECURRENT, op_of

_SWAP = [1, 0, 2]
# The sequence, the first hidden state and an LSTM's first cell state.
_LAID_OUT_INPUTS = (0, 5, 6)
# From [time, directions, batch, hidden], and from [directions, batch, hidden] for the last states.
_BATCH_FIRST = ([2, 0, 1, 3], _SWAP, _SWAP)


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
