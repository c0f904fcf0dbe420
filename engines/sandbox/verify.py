"""Loads what will serve a model, first here where a crash costs little, and verifies it."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import onnx_ir as ir

from engines.backends.base import Engine
from engines.backends.loading import open_and_measure, open_engine
from engines.datatypes import Array
from engines.errors import ModelRefused
from engines.graph import intake
from engines.graph.defaults import with_inputs
from engines.inputs.samples import read_samples, runnable
from engines.profiles import declare_ranks
from engines.records.files import ModelFiles
from engines.records.report import Batching
from engines.records.verification import NodeTrace, Verification
from engines.rewrites.standard import standardize
from engines.rules import Facts
from engines.sandbox import handover
from engines.sandbox.measure import measure
from engines.sandbox.steps import OnProgress, Verified, Verify
from engines.sandbox.variants import reopen
from engines.verification.batching import confirm, unconfirmed
from engines.verification.exposure import Reopen
from engines.verification.rounding import RoundingEngine
from engines.verification.verifier import verify
from engines.verification.witness import witness


def run(step: Verify, _: OnProgress) -> Verified:
    prepared, options, signature = step.prepared, step.submission.options, step.loadable.signature
    assert prepared.served
    if options.verify == "off":
        return _unverified(step)
    uploaded, samples = _read(step)
    original, facts = uploaded.standard.model, uploaded.standard.facts
    trace: list[NodeTrace] = []

    def compare(
        candidate: ir.Model, engine: Engine, opener: Reopen, traced: bool = False
    ) -> Verification:
        if traced:
            trace.clear()
        tracer, profiles = trace.append if traced else None, signature.profiles
        return verify(
            original, candidate, engine, opener, profiles, options, runs, trace=tracer, facts=facts
        )

    runs = runnable(samples, original, signature.defaults)
    rounding = measurement = spare_failure = None
    engine, footprint = open_and_measure(step.loadable)
    with closing(engine):
        final = _load(step.folder / prepared.served, uploaded)
        verification = compare(final, engine, partial(reopen, step, step.loadable), step.trace)
        verification = witness(verification, uploaded.standard, signature.profiles, options, runs)
        batching = _batching(step, engine, verification, original, facts, next(iter(runs), None))
        may_serve = verification.passed is not False or options.verify == "warn"
        if may_serve and prepared.converted:
            final = _load(step.folder / prepared.converted, uploaded)
            if verification.passed is not False:
                rounding = compare(final, RoundingEngine(final), RoundingEngine, step.trace)
                may_serve = rounding.passed is not False or options.verify == "warn"
        if may_serve:
            measurement = measure(step, original, final, engine, samples)
    if may_serve:
        spare_failure = _try_spare(step, compare, uploaded)
    return Verified(
        verification=verification,
        rounding=rounding,
        trace=trace,
        batching=batching,
        spare_failure=spare_failure,
        measurement=measurement,
        footprint=footprint,
    )


def _unverified(step: Verify) -> Verified:
    """It must still load, and meet `min_agreement`."""
    measurement = None
    engine, footprint = open_and_measure(step.loadable)
    with closing(engine):
        reason = "Verification is turned off."
        skipped = Verification(passed=None, backend=engine.traits.backend, reason=reason)
        batching = _batching(step, engine, skipped)
        if step.submission.options.min_agreement:
            uploaded, samples = _read(step)
            file = step.prepared.converted or step.prepared.served
            final = _load(step.folder / str(file), uploaded)
            measurement = measure(step, uploaded.standard.model, final, engine, samples)
    return Verified(
        verification=skipped,
        batching=batching,
        spare_failure=_try_spare(step, None),
        measurement=measurement,
        footprint=footprint,
    )


def _read(step: Verify) -> tuple[handover.Uploaded, list[dict[str, Array]]]:
    defaults = step.loadable.signature.defaults
    if (uploaded := handover.take(step.folder, step.submission)) is None:
        taken = intake.load(step.submission.files)
        declare_ranks(taken.model, step.submission.options)
        model = with_inputs(taken, defaults)
        uploaded = handover.Uploaded(standardize(model, repair=step.submission.options.repair))
    return uploaded, list(read_samples(step.submission.samples, uploaded.standard.model, defaults))


def _try_spare(
    step: Verify,
    compare: Callable[[ir.Model, Engine, Reopen], Verification] | None,
    uploaded: handover.Uploaded | None = None,
) -> str | None:
    """Why the spare must not serve. It is held to the same standard as the engine."""
    if (spare := step.spare) is None:
        return None
    try:
        with closing(open_engine(spare)) as engine:
            found = compare and compare(
                _load(spare.paths[0], uploaded), engine, partial(reopen, step, spare)
            )
    except ModelRefused as error:
        return str(error)
    if found and found.passed is False and step.submission.options.verify == "require":
        return f"It fails verification. {found.reason}"
    return None


def _batching(
    step: Verify,
    engine: Engine,
    verification: Verification,
    model: ir.Model | None = None,
    facts: Facts | None = None,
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
    return confirm(proved, model, signature, engine, verification.tolerances, sample, facts)


def _load(path: Path, uploaded: handover.Uploaded | None) -> ir.Model:
    if uploaded and path.name == uploaded.saved_as:
        return uploaded.standard.model
    return intake.load(ModelFiles(path)).model
