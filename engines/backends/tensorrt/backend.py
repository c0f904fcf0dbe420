"""TensorRT as a backend."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from engines.backends.base import Engine
from engines.backends.build_request import BuildRequest
from engines.backends.interface import Adapted, Backend, Offer, Resources
from engines.backends.machine import Machine
from engines.backends.stages import StoredStage
from engines.backends.tensorrt.plans import TRAITS
from engines.records.report import Placement

if TYPE_CHECKING:
    from engines.records.targets import Target
    from engines.staging import Part


class TensorRTBackend(Backend):
    traits, runs_plans = TRAITS, True

    def offer(self, machine: Machine, gpu: int | None) -> Offer:
        if not machine.can_run:
            return Offer(title=None, advice=machine.advice)
        return Offer(title=f"{machine.release.title} on {machine.device}", gpu=machine.gpu)

    def prepare(self, part: Part, target: Target) -> Adapted:
        from engines.describing import describe_tensors
        from engines.graph.editing import origin, origin_op
        from engines.placement import prepare_build
        from engines.rewrites.biases import spread_biases
        from engines.rules import infer

        assert part.placed
        placement = part.placed.placement
        whole, rewrites = spread_biases(part.model, part.facts)
        build = prepare_build(whole, target, placement, part.profiles)
        model = build.model
        nodes = {str(node.name): node for node in model.graph.all_nodes()}
        request = BuildRequest(
            profiles=part.profiles,
            placement=Placement(policy="gpu") if placement.policy == "gpu" else placement,
            dynamic_ranges=build.dynamic_ranges,
            work=part.placed.work,
            operators={name: node.op_type for name, node in nodes.items()},
            origins={name: (origin(node), origin_op(node)) for name, node in nodes.items()},
            expected=describe_tensors(model, part.facts if model is part.model else infer(model)),
        )
        edges = {name: edge.shape for name, edge in build.edges.items()}
        return Adapted(model, rewrites, request=request, edges=edges)

    def open(self, stage: StoredStage, path: Path, host: Resources, cache: Path | None) -> Engine:
        from engines.backends.tensorrt.engine import TensorRTEngine

        return TensorRTEngine(
            path.read_bytes(),
            stage.inputs,
            stage.outputs,
            host.machine,
            profiles=stage.profiles,
            edges=stage.setup.edges,
            dla_loadables=stage.setup.dla_loadables,
            dla_core=stage.setup.dla_core,
            contexts=host.contexts,
            cuda_graphs=host.cuda_graphs,
            kernel_cache=cache,
        )


BACKEND = TensorRTBackend()
