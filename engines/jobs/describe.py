"""Tells what a model takes and gives, and which files it needs, without judging it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from engines.describing import describe_ports
from engines.graph import intake
from engines.graph.defaults import overridable, with_inputs
from engines.graph.files import ModelFiles
from engines.jobs.steps import Describe, Described, OnProgress
from engines.rules import infer


@dataclass(frozen=True)
class _WatchedFiles(ModelFiles):
    asked: set[str] = field(default_factory=set)

    def resolve(self, locations: Collection[str]) -> dict[str, Path]:
        self.asked.update(locations)
        return super().resolve(locations)


def run(step: Describe, _: OnProgress) -> Described:
    files = _WatchedFiles(step.files.model, step.files.data, step.files.limits)
    taken = intake.load(files)
    defaults = overridable(taken)
    model = with_inputs(taken, defaults)
    facts = infer(model)
    return Described(
        inputs=describe_ports(model.graph.inputs, facts, defaults),
        outputs=describe_ports(model.graph.outputs, facts),
        data=sorted(files.asked),
    )
