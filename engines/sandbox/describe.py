"""Tells what a model takes and gives, and which files it needs, without judging it."""

from engines.describing import describe_ports
from engines.graph import intake
from engines.graph.defaults import overridable, with_inputs
from engines.graph.reading import read_with_data
from engines.records.progress import OnProgress
from engines.rewrites.standard import standardize
from engines.sandbox.steps import Describe, Described


def run(step: Describe, _: OnProgress) -> Described:
    proto, data = read_with_data(step.files)
    taken = intake.from_proto(proto)
    defaults = overridable(taken)
    standard = standardize(with_inputs(taken, defaults))
    model, facts = standard.model, standard.facts
    return Described(
        inputs=describe_ports(model.graph.inputs, facts, defaults),
        outputs=describe_ports(model.graph.outputs, facts),
        data=sorted(data),
    )
