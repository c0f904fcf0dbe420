"""Opens a graph that has more outputs as its original is opened, to see the tensors inside."""

import onnx_ir as ir

from engines.backends.assigning import Saver, assign
from engines.backends.base import Engine
from engines.backends.loading import Loadable, open_engine
from engines.describing import describe_ports
from engines.graph.saving import save
from engines.placement import place
from engines.rules import infer
from engines.sandbox.steps import Verify
from engines.staging import Part, cut_stages


def reopen(step: Verify, like: Loadable, variant: ir.Model) -> Engine:
    """Where there are plans, that is a build of each."""
    facts, folder = infer(variant), step.folder / "variant"
    outputs = describe_ports(variant.graph.outputs, facts)
    signature = like.signature.model_copy(update={"outputs": outputs})
    if all(stage.weights for stage in like.stages):
        (stage,) = like.stages
        stages, paths = [stage.model_copy(update={"outputs": outputs})], [save(variant, folder)]
        return open_engine(
            Loadable(stages=stages, paths=paths, signature=signature, host=like.host)
        )

    from engines.backends.tensorrt.builder import build_plan

    # Exposed tensors would cut a DLA's subgraphs apart, so these builds are for the GPU alone.
    host, profiles, left_out = like.host, signature.profiles, step.prepared.left_out
    target = host.target(step.submission.options.target)
    placed = place(variant, facts, target, "gpu", profiles)
    whole = Part(variant, facts, profiles=profiles, placed=placed)
    parts = [whole] if left_out is None else cut_stages(whole, target, "gpu", left_out).parts
    saver, stages, paths = Saver(folder, target), [], []
    for part in parts:
        stage, buildable = saver.stage(assign(part, host))
        path = folder / stage.file
        if buildable:
            plan = build_plan(path, buildable.request, host.machine).plan
            (path := path.with_suffix(".plan")).write_bytes(plan)
        stages.append(stage)
        paths.append(path)
    return open_engine(Loadable(stages=stages, paths=paths, signature=signature, host=host))
