"""ONNX Runtime on the CPU as a backend."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from engines.backends.base import Engine
from engines.backends.interface import Adapted, Backend, Offer, Resources
from engines.backends.machine import Machine
from engines.backends.onnxruntime import TRAITS
from engines.backends.stages import StoredStage

if TYPE_CHECKING:
    from engines.records.targets import Target
    from engines.staging import Part

_SMALL_BYTES = 1 << 20  # Such a model loads again in a moment.


class CpuBackend(Backend):
    traits = TRAITS

    def offer(self, machine: Machine, gpu: int | None) -> Offer:
        return Offer(title="ONNX Runtime on the CPU")

    def prepare(self, part: Part, target: Target) -> Adapted:
        from engines.rewrites.division import guard_divisions
        from engines.rewrites.long_sums import widen_long_sums
        from engines.rewrites.repairs import adapt_for_onnxruntime

        widened, sums = widen_long_sums(part.model, part.facts, part.profiles)
        adapted, rewrites = adapt_for_onnxruntime(widened)
        guarded, guards = guard_divisions(adapted)
        return Adapted(guarded, sums + rewrites + guards)

    def open(self, stage: StoredStage, path: Path, host: Resources, cache: Path | None) -> Engine:
        from engines.backends.onnxruntime.engine import OnnxRuntimeEngine

        files = [path.parent / digest for digest in stage.blobs] if host.spares_threads else []
        is_small = bool(files) and sum(file.stat().st_size for file in files) < _SMALL_BYTES
        return OnnxRuntimeEngine(path, host.threads, wait_with=files if is_small else ())


BACKEND = CpuBackend()
