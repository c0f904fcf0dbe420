"""Runs a new version and the live one on the same inputs."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace

import numpy as np

from engines.adapters.items import Items
from engines.backends.base import Engine
from engines.backends.loading import Loadable, open_engine
from engines.backends.spare import WithSpare
from engines.graph import intake
from engines.graph.defaults import with_inputs
from engines.inputs.generation import STYLES, Style
from engines.inputs.rows import Piece, pieces
from engines.inputs.samples import holds_arrays
from engines.pipeline import samples_of
from engines.profiles import declare_ranks
from engines.records.adapters import EMBEDDING
from engines.records.files import ModelFiles
from engines.records.progress import OnProgress
from engines.rewrites.standard import standardize
from engines.sandbox.steps import Compare, Compared
from engines.verification.accuracy.draws import Draws
from engines.verification.accuracy.edges import Edges
from engines.verification.accuracy.kinds import Kind, kinds_of
from engines.verification.accuracy.live import Duel, mismatch
from engines.verification.accuracy.sides import Side
from engines.verification.adapting import AdaptedEngine


def run(step: Compare, _: OnProgress) -> Compared:
    signatures = step.new.signature, step.live.signature
    is_adapted_anew = _adapts_otherwise(step)
    if reason := mismatch(*(each.as_served() if is_adapted_anew else each for each in signatures)):
        return Compared(not_compared=reason)
    taken = intake.load(step.submission.files)
    declare_ranks(taken.model, step.submission.options)
    model = with_inputs(taken, step.new.signature.defaults)
    model = standardize(model, repair=step.submission.options.repair).model
    kinds = kinds_of(model, step.new.signature)
    with (
        closing(open_with_spare(step.new, step.new_spare)) as new_engine,
        closing(open_with_spare(step.live, step.live_spare)) as live_engine,
    ):
        if is_adapted_anew:
            return _through_adapters(step, new_engine, live_engine, kinds)
        new, live = Side(new_engine, step.new.signature), Side(live_engine, step.live.signature)
        duel, left_out = Duel(new, live, kinds, "sample"), None
        in_parts = new.signature.comes_in_rows(new.signature.batched_inputs)
        for sample in samples_of(step.submission, model, new.signature, in_parts=in_parts):
            duel.run(pieces(sample, signatures, new.signature.batched_inputs))
        if duel.obstacle:
            left_out = (
                f"Of the samples' rows, {duel.rows_left_out:,} were left out. {duel.obstacle}"
            )
        duels = [duel]
        # Made-up inputs may be the very reason why verification is off.
        if not duel.was_answered or step.submission.options.verify != "off":
            draws = Draws(model, *signatures)
            generated, style = _on_generated(draws, new, live, kinds)
            duel = duel if duel.was_answered else generated
            duels.append(generated)
            _on_edges(generated, Edges(draws, _live_draws(step), style))
    if not (accuracy := duel.accuracy):
        left_out = left_out or duel.obstacle or "No inputs were found that both versions answer."
    return Compared(
        accuracy=accuracy,
        nonfinite=next((each.nonfinite for each in duels if each.nonfinite), None),
        unrunnable=next((each.unrunnable for each in duels if each.unrunnable), None),
        reshaped=next((each.reshaped for each in duels if each.reshaped), None),
        not_compared=left_out,
    )


def open_with_spare(loadable: Loadable, spare: Loadable | None) -> Engine:
    engine = open_engine(loadable)
    return WithSpare(engine, lambda: open_engine(spare)) if spare else engine


def _adapts_otherwise(step: Compare) -> bool:
    """If so, the same tensors for both would hide what a change of tokenizer or recipe does."""
    ours, theirs = step.new.signature, step.live.signature
    is_same = (ours.adapter, ours.inputs) == (theirs.adapter, theirs.inputs)
    is_same &= step.submission.companions.get("tokenizer") == step.live_tokenizer
    return bool(ours.adapter or theirs.adapter) and not is_same


def _through_adapters(
    step: Compare, new: Engine, live: Engine, kinds: Mapping[str, Kind]
) -> Compared:
    """On the samples that are images or text, or else on made-up ones."""
    ours = Items(step.new.signature, step.submission.companions.get("tokenizer"))
    theirs = Items(step.live.signature, step.live_tokenizer)
    if not ((adapter := ours.signature.adapter) and theirs.signature.adapter):
        return Compared(not_compared="Only one of the two versions has an adapter.")
    files = [path for path in step.submission.samples if not holds_arrays(path)]
    kinds = {name: replace(kind, mask=None, rivals=()) for name, kind in kinds.items()}
    duel = Duel(
        Side(AdaptedEngine(new, ours), ours.signature.as_served()),
        Side(AdaptedEngine(live, theirs), theirs.signature.as_served()),
        {EMBEDDING: Kind("cosine")} if adapter.embedding else kinds,
        "sample" if files else "generated",
    )
    for items in map(ours.read, files) if files else [ours.made_up()]:
        duel.run(Piece({adapter.kind: np.array([item], object)}, 1) for item in items)
    return Compared(
        accuracy=duel.accuracy,
        nonfinite=duel.nonfinite,
        unrunnable=duel.unrunnable,
        reshaped=duel.reshaped,
        not_compared=duel.obstacle,
    )


def _on_generated(
    draws: Draws, new: Side, live: Side, kinds: Mapping[str, Kind]
) -> tuple[Duel, Style]:
    """With the first style that suits the live version, or else the first that it answers."""
    tried = []
    for style in STYLES:
        duel = _first_answered(draws.of(style), new, live, kinds)
        if duel.was_answered and not duel.live_gave_nan:
            return duel, style
        tried.append((duel, style))
    return next((each for each in tried if each[0].was_answered), tried[0])


def _first_answered(
    choices: Iterable[Iterable[Piece]], new: Side, live: Side, kinds: Mapping[str, Kind]
) -> Duel:
    duel = Duel(new, live, kinds, "generated")
    for runs in choices:
        if duel.run(runs).was_answered:
            break
    return duel


def _on_edges(duel: Duel, edges: Edges) -> None:
    for edge in edges.of_shapes():
        duel.probe(edge)
    small = edges.small()
    if usual := small.inputs if small and duel.probe(small) else duel.answered:
        for edge in edges.of_values(usual):
            duel.probe(edge)


def _live_draws(step: Compare) -> Draws | None:
    """From the live version's graph, if one stage has it whole. A plan does not show it."""
    whole = step.live_spare or step.live
    if len(whole.stages) > 1 or not whole.stages[0].weights:
        return None
    model = standardize(intake.load(ModelFiles(whole.paths[0])).model).model
    required = {port.name for port in step.new.signature.inputs if not port.optional}
    if not required <= {value.name for value in model.graph.inputs}:
        return None
    return Draws(model, step.live.signature, step.new.signature)
