"""Loads what will serve a model, first here where a crash costs little, and verifies it."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import onnx_ir as ir

from engines.backends.base import Engine
from engines.backends.loading import open_and_measure, open_engine
from engines.comparison.tolerances import default_tolerances, precision_of
from engines.datatypes import Array
from engines.errors import ModelRefused
from engines.graph import intake
from engines.graph.defaults import with_inputs
from engines.inputs.rows import pieces
from engines.inputs.samples import runnable
from engines.pipeline import samples_of
from engines.profiles import declare_ranks
from engines.records.files import ModelFiles
from engines.records.progress import OnProgress
from engines.records.report import Batching
from engines.records.verification import NodeTrace, Verification
from engines.rewrites.standard import standardize
from engines.rules import Facts, infer
from engines.sandbox import handover
from engines.sandbox.measure import measure
from engines.sandbox.racing import fastest_runs
from engines.sandbox.steps import Verified, Verify
from engines.sandbox.variants import reopen
from engines.verification.batching import confirm, unconfirmed
from engines.verification.exposure import Reopen
from engines.verification.rounding import RoundingEngine
from engines.verification.verifier import verify
from engines.verification.witness import witness


def run(step: Verify, _: OnProgress) -> Verified:
    options, prepared = step.submission.options, step.prepared
    if options.verify == "off" and not (options.min_agreement or step.rival):
        verified = _unverified(step, None)
    else:
        judge = _unverified if options.verify == "off" else _verified
        verified = judge(step, given := _Given(step))
        if step.rival:
            return _faster(step, given, verified, judge)
    return verified.model_copy(update={"served_graph": "quantized" if prepared.quantized else None})


class _Given:
    """The upload and its samples. `few` are those that the reference may run."""

    def __init__(self, step: Verify) -> None:
        submission, signature = step.submission, step.loadable.signature
        if (uploaded := handover.take(step.folder, submission)) is None:
            taken = intake.load(submission.files)
            declare_ranks(taken.model, submission.options)
            model = with_inputs(taken, signature.defaults)
            uploaded = handover.Uploaded(standardize(model, repair=submission.options.repair))
        self.uploaded, self.standard, self._folder = uploaded, uploaded.standard, step.folder
        model, is_int8 = uploaded.standard.model, submission.options.precision == "int8"
        in_parts = is_int8 and signature.comes_in_rows(step.prepared.batchable)
        self.samples = samples_of(submission, model, signature, in_parts=in_parts)
        self.few = runnable(
            self.samples.few() if is_int8 else self.samples, model, signature.defaults
        )

    def load(self, file: str | None) -> ir.Model:
        assert file
        if file == self.uploaded.saved_as:
            return self.standard.model
        return intake.load(ModelFiles(self._folder / file)).model


def _verified(step: Verify, given: _Given, *, measures: bool = True) -> Verified:
    prepared, options, signature = step.prepared, step.submission.options, step.loadable.signature
    original, facts, runs = given.standard.model, given.standard.facts, given.few
    if prepared.quantized:
        facts = infer(original := given.load(prepared.quantized))
    by_ranges = any(plan.buildable.request.dynamic_ranges for plan in prepared.plans)
    trace: list[NodeTrace] = []

    def compare(
        candidate: ir.Model, engine: Engine, opener: Reopen, traced: bool = False
    ) -> Verification:
        if traced:
            trace.clear()
        tracer, profiles = trace.append if traced else None, signature.profiles
        return verify(
            original,
            candidate,
            engine,
            opener,
            profiles,
            options,
            runs,
            trace=tracer,
            facts=facts,
            by_ranges=by_ranges,
        )

    rounding = measurement = spare_failure = None
    pads_to = 0
    engine, footprint = open_and_measure(step.loadable)
    with closing(engine):
        final = given.load(prepared.served)
        verification = compare(final, engine, partial(reopen, step, step.loadable), step.trace)
        verification = witness(verification, given.standard, signature.profiles, options, runs)
        batching = _batching(step, engine, verification, original, facts, next(iter(runs), None))
        may_serve = verification.passed is not False or options.verify == "warn" or bool(step.rival)
        if may_serve and signature.adapter:
            batching, pads_to = _adapted(step, engine, original, verification, batching)
        if may_serve and prepared.converted:
            final = given.load(prepared.converted)
            if verification.passed is not False or step.rival:
                rounding = compare(final, RoundingEngine(final), RoundingEngine, step.trace)
                may_serve = rounding.passed is not False or options.verify == "warn"
        if may_serve and measures:
            measurement = measure(step, given.standard.model, final, engine, given.samples)
    if may_serve:
        spare_failure = _try_spare(step, compare, given)
    return Verified(
        verification=verification,
        rounding=rounding,
        trace=trace,
        batching=batching,
        pads_to=pads_to,
        spare_failure=spare_failure,
        measurement=measurement,
        footprint=footprint,
    )


def _unverified(step: Verify, given: _Given | None, *, measures: bool = True) -> Verified:
    """It must still load, and meet `min_agreement`."""
    measurement = None
    engine, footprint = open_and_measure(step.loadable)
    with closing(engine):
        reason = "Verification is turned off."
        skipped = Verification(passed=None, backend=engine.traits.backend, reason=reason)
        batching = _batching(step, engine, skipped)
        if given and measures and step.submission.options.min_agreement:
            final = given.load(step.prepared.converted or step.prepared.served)
            measurement = measure(step, given.standard.model, final, engine, given.samples)
    return Verified(
        verification=skipped,
        batching=batching,
        spare_failure=_try_spare(step, None),
        measurement=measurement,
        footprint=footprint,
    )


def _faster(
    step: Verify, given: _Given, quantized: Verified, judge: Callable[..., Verified]
) -> Verified:
    """Of the quantized graph and its rival, the faster one that passes."""
    rival, stage = step.rival, step.prepared.rival
    assert rival
    assert stage
    inputs = next(pieces(given.few[0], [rival.signature], step.prepared.batchable)).inputs
    ours, theirs = fastest_runs([step.loadable, rival], inputs)
    why = (
        f"On this CPU the quantized graph takes {ours / theirs:.2f} times as long as the float one."
    )
    has_failed = quantized.verification.passed is False
    if has_failed or theirs < ours:
        files = {"served": stage.file, "quantized": None, "converted": None}
        prepared = step.prepared.model_copy(update=files)
        changes = {"loadable": rival, "rival": None, "prepared": prepared, "trace": False}
        plain = judge(step.model_copy(update=changes), given, measures=False)
        if plain.verification.passed is not False:
            if has_failed:
                why = f"The quantized graph fails verification. {quantized.verification.reason}"
            names = "verification", "batching", "pads_to", "footprint"
            own = {name: getattr(plain, name) for name in names}
            return quantized.model_copy(update=own | {"served_graph": "float", "choice": why})
        why = f"The float graph fails verification. {plain.verification.reason}"
    return quantized.model_copy(update={"served_graph": "quantized", "choice": why})


def _try_spare(
    step: Verify,
    compare: Callable[[ir.Model, Engine, Reopen], Verification] | None,
    given: _Given | None = None,
) -> str | None:
    """Why the spare must not serve. It is held to the same standard as the engine."""
    if (spare := step.spare) is None:
        return None
    try:
        with closing(open_engine(spare)) as engine:
            found = (
                compare
                and given
                and compare(given.load(spare.stages[0].file), engine, partial(reopen, step, spare))
            )
    except ModelRefused as error:
        return str(error)
    if found and found.passed is False and step.submission.options.verify == "require":
        return f"It fails verification. {found.reason}"
    return None


def _adapted(
    step: Verify,
    engine: Engine,
    model: ir.Model,
    verification: Verification,
    batching: Batching | None,
) -> tuple[Batching | None, int]:
    """The word on batching once the adapter has been tried, and the length that it may pad to."""
    from engines.adapters.items import Items
    from engines.verification.adapting import check_least_length, try_adapter, try_padding

    signature = step.loadable.signature.model_copy(
        update={"batched_inputs": step.prepared.batchable}
    )
    try_adapter(engine, items := Items(signature, step.submission.companions.get("tokenizer")))
    texts = signature.adapter and signature.adapter.texts
    if texts and texts.least_tokens > 1:
        unbound = RoundingEngine(model) if engine.traits.bound_to_ranges else engine
        check_least_length(unbound, items, default_tolerances(precision_of(model)))
    varies = texts and texts.least_tokens != texts.most_tokens
    if not (varies and batching and batching.confirmed and verification.tolerances):
        return batching, 0
    pads_to, words = try_padding(engine, items, verification.tolerances)
    return batching.model_copy(update={"reason": f"{batching.reason} {words}"}), pads_to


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
