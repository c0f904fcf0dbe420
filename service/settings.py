"""How a server is set up. The flags of `tensorgate serve` document each setting and its default."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from engines.backends.host import Host
from engines.resources import usable_memory
from engines.sandbox.worker import Limits
from service.errors import CannotStart
from service.limits import MIB, RequestLimits


@dataclass(frozen=True)
class MachineSettings:
    backend: str
    gpu: int | None
    contexts: int
    cuda_graphs: bool
    limits: Limits

    @classmethod
    def take_from(cls, flags: dict[str, Any]) -> "MachineSettings":
        """Remove the flags that concern the machine."""
        mebibytes = flags.pop("build_memory")
        memory = mebibytes * MIB if mebibytes else usable_memory() * 3 // 4
        limits = Limits(seconds=flags.pop("build_timeout"), memory_bytes=memory)
        plain = {name: flags.pop(name) for name in ("backend", "gpu", "contexts", "cuda_graphs")}
        return cls(**plain, limits=limits)

    def find_host(self) -> Host:
        """Look at the machine, and refuse it if it lacks a GPU that was asked for."""
        host = Host.find(self.backend, self.gpu)
        if self.backend != "auto" and not (offer := host.offers[self.backend]).title:
            raise CannotStart(f"--backend {self.backend} needs a usable GPU. {offer.advice}")
        if self.backend == "auto" and self.gpu is not None and not host.has_gpu:
            raise CannotStart(f"--gpu {self.gpu} needs a usable GPU. {host.advice}")
        return host.model_copy(update={"contexts": self.contexts, "cuda_graphs": self.cuda_graphs})


@dataclass(frozen=True)
class Settings:
    machine: MachineSettings
    limits: RequestLimits
    max_upload_bytes: int
    admin_key: str = field(repr=False)
    infer_key: str = field(repr=False)
    store: str
    cache: Path | None
    model_repository: Path | None
    model_name: str | None
    host: str
    port: int
    workers: int
    allow_anonymous: bool
    example: bool
    max_builds: int
    max_uploads: int
    max_nodes: int
    max_nesting: int
    upload_timeout: float
    collect_after: float
    triton_metrics: bool
    log_level: str

    @classmethod
    def from_flags(cls, flags: dict[str, Any]) -> "Settings":
        limits = RequestLimits(
            request_bytes=flags.pop("max_request") * MIB,
            output_bytes=flags.pop("max_output") * MIB,
            json_depth=flags.pop("max_json_depth"),
            rank=flags.pop("max_rank"),
            body_seconds=flags.pop("body_timeout"),
            run_seconds=flags.pop("run_timeout"),
            queue_requests=flags.pop("max_queue"),
            queue_bytes=flags.pop("max_queue_size") * MIB,
            queue_seconds=flags.pop("max_queue_wait"),
            batch_rows=flags.pop("max_batch"),
        )
        return cls(
            MachineSettings.take_from(flags),
            limits,
            flags.pop("max_upload") * MIB,
            # Never flags, which every user of the machine could read.
            os.environ.get("TENSORGATE_ADMIN_KEY", "").strip(),
            os.environ.get("TENSORGATE_INFER_KEY", "").strip(),
            **flags,
        )
