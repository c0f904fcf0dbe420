"""What every backend offers. The server imports them all, so each imports its libraries late."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from engines.backends.base import Engine, Traits
from engines.backends.machine import Gpu, Machine
from engines.records.report import Record, Rewrite

if TYPE_CHECKING:
    import onnx_ir as ir

    from engines.backends.build_request import BuildRequest
    from engines.backends.stages import StoredStage
    from engines.records.targets import Target
    from engines.staging import Part


class Offer(Record):
    """What a backend can do on this machine."""

    # The library, its version and the kind of device, or None if the backend cannot run here.
    title: str | None
    gpu: Gpu | None = None
    advice: str | None = None  # What is missing.


class Resources(Record):
    """What an engine may use of the machine."""

    machine: Machine
    # Of the backend that was asked for and those after it, or of all, in the order of preference.
    offers: dict[str, Offer]
    contexts: int = 1
    cuda_graphs: bool = False
    threads: int = 0  # For one run of ONNX Runtime. With 0, it takes one for each core.
    spares_threads: bool = False  # Whether a small model starts them only when it needs them.


@dataclass(frozen=True)
class Adapted:
    """A graph as one backend wants it. With a `request`, a plan is built from it."""

    model: ir.Model
    rewrites: list[Rewrite] = field(default_factory=list)
    request: BuildRequest | None = None
    edges: dict[str, tuple[int, ...]] = field(default_factory=dict)


class Backend(ABC):
    traits: Traits
    # Whether it runs the stages that the target takes. Every other backend can run any stage.
    runs_plans = False

    @abstractmethod
    def offer(self, machine: Machine, gpu: int | None) -> Offer:
        """`gpu` is the one to use, or None for any."""

    def leaves_to_cpu(self, part: Part) -> set[str]:
        """The uploaded nodes that it would not run on its own device."""
        return set()

    @abstractmethod
    def prepare(self, part: Part, target: Target) -> Adapted:
        """Called in a child process."""

    @abstractmethod
    def open(self, stage: StoredStage, path: Path, host: Resources, cache: Path | None) -> Engine:
        """`path` is that of the stage's graph or plan. `cache` is a file that it may keep."""
