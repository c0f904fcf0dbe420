"""Loads what will serve a model, first here where a crash costs little, and verifies it."""

from contextlib import closing
from pathlib import Path

import onnx_ir as ir

from engines import pipeline
from engines.backends.base import Engine
from engines.backends.loading import PlanSetup, open_engine
from engines.batching.confirmation import confirm, unconfirmed
from engines.datatypes import Array
from engines.describing import describe_ports
from engines.graph import intake
from engines.graph.defaults import with_inputs
from engines.graph.files import ModelFiles, SavedGraph
from engines.graph.saving import save
from engines.jobs.steps import OnProgress, Verified, Verify
from engines.reference.engine import RoundingEngine
from engines.reference.exposure import Reopen
from engines.reference.record import NodeTrace, Verification
from engines.reference.verification import verify
from engines.report import Batching
from engines.rules import infer


def run(step: Verify, _: OnProgress) -> Verified:
    prepared, options, signature = step.prepared, step.submission.options, step.loadable.signature
    with closing(open_engine(step.loadable)) as engine:
        if options.verify == "off":
            reason = "Verification is turned off."
            skipped = Verification(passed=None, backend=engine.traits.backend, reason=reason)
            return Verified(verification=skipped, batching=_batching(step, engine, skipped))
        original = with_inputs(intake.load(step.submission.files), signature.defaults)
        sample = pipeline.load_sample(step.submission, original)
        trace: list[NodeTrace] = []

        def compare(candidate: ir.Model, engine: Engine, reopen: Reopen) -> Verification:
            trace.clear()
            tracer = trace.append if step.trace else None
            profiles = signature.profiles
            return verify(
                original, candidate, engine, reopen, profiles, options, sample, trace=tracer
            )

        on_cpu = engine.traits.device == "cpu"
        served = _load(step.folder, prepared.for_cpu if on_cpu else prepared.for_target)
        verification = compare(served, engine, lambda variant: _reopen(variant, step))
        batching = _batching(step, engine, verification, original, sample)

    rounding = None
    if on_cpu and prepared.converted and prepared.for_target and verification.passed is not False:
        converted = _load(step.folder, prepared.for_target)
        rounding = compare(converted, RoundingEngine(converted), RoundingEngine)
    return Verified(verification=verification, rounding=rounding, trace=trace, batching=batching)


def _batching(
    step: Verify,
    engine: Engine,
    verification: Verification,
    model: ir.Model | None = None,
    sample: dict[str, Array] | None = None,
) -> Batching | None:
    """The report's word on batching from now on, if it changes."""
    proved, batchable = step.prepared.report.batching, step.prepared.batchable
    if not batchable:
        return None
    if step.submission.options.batching == "off":
        return unconfirmed(proved, "Batching is turned off.")
    # Where verification could afford no run, one here might cost the model its time limit.
    if not (model and verification.cases and verification.tolerances):
        return unconfirmed(proved, verification.reason or "Verification ran nothing.")
    signature = step.loadable.signature.model_copy(update={"batched_inputs": batchable})
    return confirm(proved, model, signature, engine, verification.tolerances, sample)


def _load(folder: Path, graph: SavedGraph | None) -> ir.Model:
    assert graph
    return intake.load(ModelFiles(folder / graph.model)).model


def _reopen(variant: ir.Model, step: Verify) -> Engine:
    """Open a graph that has more outputs, on the same backend. For TensorRT that is a build."""
    loadable, path = step.loadable, save(variant, step.folder / "variant")
    outputs = describe_ports(variant.graph.outputs, infer(variant))
    changes = {
        "path": path,
        "signature": loadable.signature.model_copy(update={"outputs": outputs}),
    }
    if loadable.backend == "tensorrt":
        from engines.backends.tensorrt.builder import build_plan
        from engines.backends.tensorrt.plans import BuildRequest

        # Exposed tensors would cut a DLA's subgraphs apart, so this build is for the GPU alone.
        request = BuildRequest(profiles=loadable.signature.profiles)
        plan = path.with_suffix(".plan")
        plan.write_bytes(build_plan(path, request, loadable.host.machine).plan)
        changes |= {"path": plan, "setup": PlanSetup()}
    return open_engine(loadable.model_copy(update=changes))
