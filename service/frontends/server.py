"""What the front ends work with."""

from dataclasses import dataclass

from engines.backends.host import Host
from service.frontends.upload_limit import UploadLimit
from service.lifecycle.directory import Directory
from service.lifecycle.parts import Lifecycle
from service.lifecycle.registry import Registry
from service.metrics.collection import Metrics
from service.settings import Settings
from service.triton.mounts import Repository


@dataclass
class Server:
    settings: Settings
    host: Host
    lifecycle: Lifecycle
    uploads: UploadLimit
    repository: Repository
    metrics: Metrics
    started: bool = False
    fatal_error: str | None = None

    @property
    def is_ready(self) -> bool:
        return self.started and not self.fatal_error

    @property
    def models(self) -> Directory:
        return self.lifecycle.models

    @property
    def registry(self) -> Registry:
        return self.lifecycle.registry
