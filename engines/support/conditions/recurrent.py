"""Conditions on the states of GRU, LSTM and RNN."""

import onnx_ir as ir

from engines.graph.topology import input_at
from engines.operators.traits import ELEMENTWISE, RECURRENT, RESHAPES, op_of
from engines.rules import Facts
from engines.support.survey import TargetSite

_STATES = (5, 6)


def trailing_axis_states(node: ir.Node, facts: Facts) -> list[int]:
    """The places of the first states that are made by dropping a last axis of size 1."""
    if op_of(node) not in RECURRENT:
        return []
    return [index for index in _STATES if _lost_a_last_axis(input_at(node, index), facts)]


def states_from_a_last_axis(site: TargetSite) -> str | None:
    survey = site.survey
    if not (places := trailing_axis_states(site.node, survey.facts)):
        return None
    if not any(n is not site.node and trailing_axis_states(n, survey.facts) for n in survey.nodes):
        return None
    return (
        f"Its state {site.name(places[0])} is made by dropping a last axis of size 1, which "
        f"{site.target} fails to compile in more than one recurrent layer."
    )


def _lost_a_last_axis(state: ir.Value | None, facts: Facts) -> bool:
    value, shape = state, facts[state].shape
    while value and (node := value.producer()) and op_of(node) in RESHAPES | ELEMENTWISE:
        value = node.inputs[0]
    if value is None or shape is None or value.is_initializer():
        return False
    return facts[value].shape == (*shape, 1) and facts[value].constant is None
