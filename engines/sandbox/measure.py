"""The part of the step `Verify` that measures a model against its float form."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial

import onnx_ir as ir

from engines.backends import backend
from engines.backends.base import Engine
from engines.backends.loading import Loadable, open_engine
from engines.backends.spare import WithSpare
from engines.errors import ModelRefused
from engines.graph.saving import save
from engines.inputs.rows import pieces
from engines.inputs.samples import Samples
from engines.records.accuracy import percent
from engines.records.verification import Omission
from engines.rules import infer
from engines.sandbox.steps import Measurement, Verify
from engines.staging import Part
from engines.text import quote, quote_all
from engines.verification.accuracy.floatform import FloatForm, float_form, has_halves
from engines.verification.accuracy.kinds import kinds_of
from engines.verification.accuracy.narrowed import Measured, MeteredRounding, against_float
from engines.verification.accuracy.sides import Side

_FORM = "the float form"
# For the rounding evaluator, as `cost` counts it. A floor is worth waiting for.
_WORK, _WORK_FOR_A_FLOOR = 5e11, 1e13


def measure(
    step: Verify,
    original: ir.Model,
    final: ir.Model,
    engine: Engine,
    samples: Samples,
) -> Measurement:
    """`final` is the graph in the precision that was asked for, and `engine` is what serves."""
    floor = step.submission.options.min_agreement
    is_converted = _is_converted(step)
    form, only_live = float_form(original), "So min_agreement holds only against a live version."
    if not (form.model or is_converted or step.prepared.quantized):
        if form.left:
            return _unmeasured(f"None can be made of {quote_all(form.left)}.", floor)
        if form.rounded_weights:
            reason = "Only the weights are quantized, and the file lacks their float values."
            return _unmeasured(f"{reason} {only_live}" if floor else reason)
        return _unmeasured(f"The model is its own. {only_live}") if floor else Measurement()
    if not samples:
        return _unmeasured("There are no samples to run it on.", floor)
    try:
        measured = _run(step, original, form.model, final, engine, samples)
    except ModelRefused as error:
        return _unmeasured(str(error), floor)
    if (accuracy := measured.accuracy) is None:
        return _unmeasured(measured.obstacle or "The samples give no output an element.", floor)
    shortfall = None
    if floor and accuracy.agreement < floor:
        shortfall = (
            f"Its agreement with its float form is {percent(accuracy.agreement)} "
            f"({accuracy.measure}, output {quote(accuracy.worst_output)}), and min_agreement is "
            f"{floor:g}."
        )
    gaps = [Omission(what=what, reason=reason) for what, reason in _gaps(measured, form)]
    if step.prepared.quantized and step.prepared.converted and has_halves(final):
        reason = "A CPU has computed that part in FP32. `rounding` compares the two."
        gaps.append(Omission(what="the FP16 beside the INT8 layers", reason=reason))
    return Measurement(accuracy=[accuracy], not_measured=gaps, shortfall=shortfall)


def _is_converted(step: Verify) -> bool:
    return any(each.code == "converted-precision" for each in step.prepared.report.rewrites)


def _unmeasured(reason: str, floor: float | None = None) -> Measurement:
    lead = f"Its agreement with its float form could not be measured, and min_agreement is {floor}."
    return Measurement(
        not_measured=[Omission(what=_FORM, reason=reason)],
        shortfall=f"{lead} {reason}" if floor else None,
    )


def _gaps(measured: Measured, form: FloatForm) -> Iterator[tuple[str, str]]:
    if measured.obstacle:
        yield f"{measured.rows_left_out:,} of the samples' rows with {_FORM}", measured.obstacle
    if form.left:
        yield f"the rounding in {quote_all(form.left)}", "The float form has it too."
    if form.rounded_weights:
        yield "the rounding of the weights", "The file lacks their values from before it."


def _run(
    step: Verify,
    original: ir.Model,
    form: ir.Model | None,
    final: ir.Model,
    engine: Engine,
    samples: Samples,
) -> Measured:
    """Without a `form`, the original is its own."""
    signature, spare = step.loadable.signature, step.spare
    kinds = kinds_of(original, signature)
    with ExitStack() as opened:
        wide = engine
        if form or step.prepared.quantized or not step.prepared.converted:
            wide = opened.enter_context(closing(_open_on_cpu(step, form or original, opened)))
        if spare:
            engine = WithSpare(engine, partial(_open_until_closed, spare, opened))
        for narrow in _stand_ins(step, final, engine):
            cut = (
                p for each in samples for p in pieces(each, [signature], step.prepared.batchable)
            )
            measured = against_float(Side(narrow, signature), Side(wide, signature), kinds, cut)
            if measured.accuracy:
                break
    return measured


def _stand_ins(step: Verify, final: ir.Model, engine: Engine) -> Iterator[Engine]:
    """What can run the narrowed graph, the best first. A CPU computes most of FP16 in FP32."""
    if step.prepared.quantized:  # Every row counts, and the evaluator could afford but a few.
        yield engine
        return
    options = step.submission.options
    is_for_a_gpu = step.loadable.host.target(options.target).is_tensorrt
    lacks_gpu = is_for_a_gpu and engine.traits.device == "cpu" and has_halves(final)
    # Quantization that is rewritten for a plan gives the same answers as the engine.
    is_narrower = step.prepared.converted and (_is_converted(step) or has_halves(final))
    if is_narrower or lacks_gpu:
        yield MeteredRounding(final, _WORK_FOR_A_FLOOR if options.min_agreement else _WORK)
    if not is_narrower:
        yield engine


def _open_until_closed(loadable: Loadable, opened: ExitStack) -> Engine:
    return opened.enter_context(closing(open_engine(loadable)))


def _open_on_cpu(step: Verify, model: ir.Model, opened: ExitStack) -> Engine:
    host, folder = step.loadable.host, step.folder / "float"
    opened.callback(shutil.rmtree, folder, ignore_errors=True)
    cpu = backend(host.general_backends[-1])
    adapted = cpu.prepare(Part(model, infer(model)), host.target("cpu")).model
    return cpu.open(step.loadable.stages[0], save(adapted, folder), host, None)
