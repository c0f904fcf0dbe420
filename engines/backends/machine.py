"""A machine's GPUs and its TensorRT, as data. `tensorrt/machine.py` finds them."""

from engines.backends.releases import Capability, Release
from engines.errors import MachineFault
from engines.records.report import Record
from engines.text import dotted


class Gpu(Record):
    """`index` is CUDA's. `supported` tells whether the installed TensorRT can use it."""

    index: int
    name: str
    capability: Capability
    memory_bytes: int
    supported: bool

    @property
    def kind(self) -> str:
        return f"{self.name} ({dotted(self.capability)})"


class TensorRT(Record):
    """The installed library, and the target that it builds for here."""

    module: str
    version: str
    target: str
    platform: str

    @property
    def release(self) -> Release:
        return Release(self.module, self.version)


class Machine(Record):
    """`gpu` is the one that builds and runs. `advice` says what is missing if nothing can run."""

    tensorrt: TensorRT | None = None
    gpus: list[Gpu] = []
    gpu: Gpu | None = None
    dla_cores: int = 0
    advice: str | None = None

    @property
    def can_run(self) -> bool:
        return self.tensorrt is not None and self.gpu is not None

    @property
    def can_build(self) -> bool:
        return self.tensorrt is not None and (self.can_run or self.release.plans_are_portable)

    @property
    def release(self) -> Release:
        if self.tensorrt is None:
            raise MachineFault(self.advice)
        return self.tensorrt.release

    @property
    def device(self) -> str | None:
        """The kind of GPU, on each of which a plan is verified once."""
        return self.gpu.kind if self.gpu else None

    @property
    def plan_binding(self) -> str:
        """What a plan from this machine is tied to. Machines that agree on it can share plans."""
        if self.tensorrt is None:
            raise MachineFault(self.advice)
        library = f"{self.release.title} on {self.tensorrt.platform}"
        if self.release.plans_are_portable:
            return library
        return f"{library}, {self.device}{' with DLA' if self.dla_cores else ''}"
