"""Runs a new version and the live one on the same inputs."""

from collections.abc import Iterable, Mapping
from contextlib import closing

from engines.backends.base import Engine
from engines.backends.loading import Loadable, open_engine
from engines.backends.spare import WithSpare
from engines.graph import intake
from engines.graph.defaults import with_inputs
from engines.inputs.generation import STYLES
from engines.inputs.rows import Piece, pieces
from engines.inputs.samples import read_samples
from engines.records.files import ModelFiles
from engines.sandbox.steps import Compare, Compared, OnProgress
from engines.verification.accuracy.draws import Draws
from engines.verification.accuracy.kinds import Kind, kinds_of
from engines.verification.accuracy.live import Duel, mismatch
from engines.verification.accuracy.sides import Side


def run(step: Compare, _: OnProgress) -> Compared:
    signatures = step.new.signature, step.live.signature
    if reason := mismatch(*signatures):
        return Compared(not_compared=reason)
    model = with_inputs(intake.load(step.submission.files), step.new.signature.defaults)
    kinds = kinds_of(model, step.new.signature)
    with (
        closing(open_with_spare(step.new, step.new_spare)) as new_engine,
        closing(open_with_spare(step.live, step.live_spare)) as live_engine,
    ):
        new, live = Side(new_engine, step.new.signature), Side(live_engine, step.live.signature)
        duel, left_out = Duel(new, live, kinds, "sample"), None
        for sample in read_samples(step.submission.samples, model, new.signature.defaults):
            duel.run(pieces(sample, signatures, new.signature.batched_inputs))
        if duel.obstacle:
            left_out = (
                f"Of the samples' rows, {duel.rows_left_out:,} were left out. {duel.obstacle}"
            )
        if duel.was_answered:
            unrunnable = duel.unrunnable
        else:
            duel = _on_generated(Draws(model, *signatures), new, live, kinds)
            unrunnable = duel.unrunnable or _refuses_indices(step, new, live, kinds)
    if not (accuracy := duel.accuracy):
        left_out = left_out or duel.obstacle or "No inputs were found that both versions answer."
    return Compared(
        accuracy=accuracy, nonfinite=duel.nonfinite, unrunnable=unrunnable, not_compared=left_out
    )


def open_with_spare(loadable: Loadable, spare: Loadable | None) -> Engine:
    engine = open_engine(loadable)
    return WithSpare(engine, lambda: open_engine(spare)) if spare else engine


def _on_generated(draws: Draws, new: Side, live: Side, kinds: Mapping[str, Kind]) -> Duel:
    """With the first style that suits the live version, or else the first that it answers."""
    duels = []
    for style in STYLES:
        duels.append(duel := _first_answered(draws.of(style), new, live, kinds))
        if duel.was_answered and not duel.live_gave_nan:
            return duel
    return next((duel for duel in duels if duel.was_answered), duels[0])


def _first_answered(
    choices: Iterable[Iterable[Piece]], new: Side, live: Side, kinds: Mapping[str, Kind]
) -> Duel:
    duel = Duel(new, live, kinds, "generated")
    for runs in choices:
        if duel.run(runs).was_answered:
            break
    return duel


def _refuses_indices(step: Compare, new: Side, live: Side, kinds: Mapping[str, Kind]) -> str | None:
    """Indices are drawn to suit a graph, so only the live one's show that a table has shrunk."""
    whole = step.live_spare or step.live
    takes_indices = any(str(port.datatype).startswith("INT") for port in live.signature.inputs)
    required = {port.name for port in new.signature.inputs if not port.optional}
    if not takes_indices or len(whole.stages) > 1 or not whole.stages[0].weights:
        return None
    model = intake.load(ModelFiles(whole.paths[0])).model
    if not required <= {value.name for value in model.graph.inputs}:
        return None
    draws = Draws(model, live.signature, new.signature)
    return _first_answered(draws.of(STYLES[0]), new, live, kinds).unrunnable
