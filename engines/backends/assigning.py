"""Gives each stage of a model to a backend of this host, and saves what that backend needs."""

from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from engines.backends import backend
from engines.backends.host import Host
from engines.backends.stages import Buildable, PlanSetup, StoredStage
from engines.describing import describe_ports
from engines.graph.editing import origin
from engines.graph.saving import save_by_hash
from engines.records.files import SavedGraph
from engines.records.report import Rewrite, StageSummary
from engines.records.targets import Target
from engines.staging import Part
from engines.staging.parts import estimate_work
from engines.text import quote_all

# Below this share of a stage's work, a GPU gains less than the copies to and from it cost.
_LEAST_SHARE = 0.5


@dataclass(frozen=True)
class Assigned:
    part: Part
    backend: str
    gpu_share: float  # Of the whole model's work.
    reason: str | None

    @property
    def summary(self) -> StageSummary:
        traits = backend(self.backend).traits
        return StageSummary(
            backend=traits.backend,
            device=traits.device,
            work_share=round(self.part.work_share, 6),
            reason=self.reason,
        )


def assign(part: Part, host: Host) -> Assigned:
    if part.on_target:
        return Assigned(part, host.plan_backend, part.work_share, part.reason)
    reasons = [part.reason]
    for name in host.general_backends:
        names = backend(name).leaves_to_cpu(part)
        lacking = [node for node in part.model.graph.all_nodes() if origin(node) in names]
        share = 1 - _work_share(lacking, part)
        if lacking:
            listed = quote_all(dict.fromkeys(map(origin, lacking)), most=3)
            reasons.append(f"The CPU runs {listed}, for which CUDA has no kernel.")
        if share >= _LEAST_SHARE:
            break
    gpu_share = part.work_share * share if backend(name).traits.device == "gpu" else 0
    return Assigned(part, name, gpu_share, " ".join(filter(None, reasons)) or None)


class Saver:
    """Writes graphs into a folder under their hashes, each graph once."""

    def __init__(self, folder: Path, target: Target) -> None:
        self._folder, self._target = folder, target
        self._saved: dict[ir.Model, SavedGraph] = {}
        self.rewrites: list[Rewrite] = []

    def graph(self, model: ir.Model) -> SavedGraph:
        if model not in self._saved:
            self._saved[model] = save_by_hash(model, self._folder)
        return self._saved[model]

    def stage(self, assigned: Assigned) -> tuple[StoredStage, Buildable | None]:
        """Where there is something to build, the plan is yet to take the place of the graph."""
        part = assigned.part
        adapted = backend(assigned.backend).prepare(part, self._target)
        saved = self.graph(adapted.model)
        self.rewrites += adapted.rewrites
        stage = StoredStage(
            backend=assigned.backend,
            summary=assigned.summary,
            file=saved.model,
            weights=saved.weights,
            inputs=describe_ports(part.model.graph.inputs, part.facts),
            outputs=describe_ports(part.model.graph.outputs, part.facts),
            profiles=part.profiles if part.on_target else [],
            setup=PlanSetup(edges=adapted.edges),
        )
        return stage, Buildable(graph=saved, request=adapted.request) if adapted.request else None


def _work_share(nodes: list[ir.Node], part: Part) -> float:
    if not nodes:
        return 0
    work = estimate_work(part.model, part.facts, part.profiles).work
    total = sum(map(work, part.model.graph))
    return min(1, sum(map(work, nodes)) / total) if total else 1
