"""Saves some nodes of a graph that a builder has refused, for the builder to try alone."""

from engines.backends import backend
from engines.backends.stages import Buildable
from engines.graph import intake
from engines.graph.editing import origin, origin_op
from engines.graph.saving import save_by_hash
from engines.records.files import ModelFiles
from engines.records.progress import OnProgress
from engines.sandbox.steps import Excerpt, Excerpted
from engines.staging.windows import window


def run(step: Excerpt, _: OnProgress) -> Excerpted:
    model = intake.load(ModelFiles(step.folder / step.source.graph.model)).model
    profiles, span = step.source.request.profiles, slice(step.start, step.stop)
    found = window(model, profiles, step.target, span, only_last=step.only_last)
    nodes = [(origin(node), origin_op(node)) for node in found.nodes]
    if found.part is None:
        return Excerpted(nodes=nodes, total=found.total)
    adapted = backend(step.backend).prepare(found.part, step.target)
    assert adapted.request
    buildable = Buildable(graph=save_by_hash(adapted.model, step.folder), request=adapted.request)
    return Excerpted(buildable=buildable, nodes=nodes, total=found.total)
