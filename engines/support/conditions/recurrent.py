"""Conditions on the states of GRU, LSTM and RNN."""

import onnx_ir as ir

from engines.graph.topology import input_at
from engines.operators.traits import ELEMENTWISE, RECURRENT, REDUCTIONS, RESHAPES, op_of
from engines.rules import Facts
from engines.support.survey import TargetSite

_STATES, _STATE_RANK = (5, 6), 3
_SEEN_THROUGH = RESHAPES | (ELEMENTWISE - {"Clip"})


def trailing_axis_states(node: ir.Node, facts: Facts) -> list[int]:
    """The places of the first states that are made by dropping a last axis."""
    if op_of(node) not in RECURRENT:
        return []
    return [index for index in _STATES if _lost_a_last_axis(input_at(node, index), facts)]


def states_from_a_last_axis(site: TargetSite) -> str | None:
    survey = site.survey
    if not (places := trailing_axis_states(site.node, survey.facts)):
        return None
    if next(node for node in survey.nodes if op_of(node) in RECURRENT) is site.node:
        return None
    return (
        f"Its state {site.name(places[0])} is made by dropping a last axis, which {site.target} "
        f"fails to compile in any recurrent layer but the first."
    )


def _lost_a_last_axis(state: ir.Value | None, facts: Facts) -> bool:
    value, shape = state, facts[state].shape
    while value and (node := value.producer()) and op_of(node) in _SEEN_THROUGH:
        value = node.inputs[0]
    if value is None or shape is None or value.is_initializer():
        return False
    if (node := value.producer()) and (op_of(node) in REDUCTIONS or _picks_from_last(node)):
        return (facts[node.inputs[0]].shape or ())[:-1] == shape == facts[value].shape
    return facts[value].shape == (*shape, 1) and facts[value].constant is None


def _picks_from_last(node: ir.Node) -> bool:
    return op_of(node) == "Gather" and node.attributes.get_int("axis", 0) in (-1, _STATE_RANK)
