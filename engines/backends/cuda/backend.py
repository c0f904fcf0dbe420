"""ONNX Runtime's CUDA provider as a backend."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from engines.backends.base import Engine
from engines.backends.cuda.provider import TRAITS, probe
from engines.backends.interface import Adapted, Backend, Offer, Resources
from engines.backends.machine import Machine
from engines.backends.stages import StoredStage

if TYPE_CHECKING:
    import onnx_ir as ir

    from engines.records.targets import Target
    from engines.staging import Part


class CudaBackend(Backend):
    traits = TRAITS

    def offer(self, machine: Machine, gpu: int | None) -> Offer:
        found = probe(machine.gpus, gpu)
        if found.gpu is None:
            return Offer(title=None, advice=found.advice)
        return Offer(title=f"{found.title} on {found.gpu.kind}", gpu=found.gpu)

    def leaves_to_cpu(self, part: Part) -> set[str]:
        from engines.backends.cuda.kernels import without_kernel
        from engines.graph.editing import origin
        from engines.rules import infer

        model = _adapted(part.model).model
        facts = part.facts if model is part.model else infer(model)
        return set(map(origin, without_kernel(model, facts)))

    def prepare(self, part: Part, target: Target) -> Adapted:
        return _adapted(part.model)

    def open(self, stage: StoredStage, path: Path, host: Resources, cache: Path | None) -> Engine:
        from engines.backends.cuda.engine import CudaEngine

        gpu = host.offers[stage.backend].gpu
        assert gpu
        return CudaEngine(path, gpu, contexts=host.contexts, threads=host.threads)


@lru_cache(maxsize=16)
def _adapted(model: ir.Model) -> Adapted:
    from engines.backends.cuda.kernels import adapt

    return Adapted(*adapt(model))


BACKEND = CudaBackend()
