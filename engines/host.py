"""What this process may do with the machine that it runs on."""

from importlib.metadata import version
from typing import Literal

from engines.backends.tensorrt.machine import Machine
from engines.errors import BadOptions
from engines.report import Record
from engines.support.targets import DEFAULT_TARGET, TARGETS, Target

BackendChoice = Literal["auto", "tensorrt", "onnxruntime"]


class Host(Record):
    machine: Machine
    choice: BackendChoice = "auto"
    contexts: int = 1
    cuda_graphs: bool = False
    threads: int = 0  # For one run of ONNX Runtime. With 0, it takes one for each core.

    @property
    def builds_plans(self) -> bool:
        return self.choice != "onnxruntime" and self.machine.can_build

    @property
    def runs_plans(self) -> bool:
        return self.choice != "onnxruntime" and self.machine.can_run

    @property
    def buildable(self) -> list[str]:
        return [self.target("auto").name, "cpu"] if self.builds_plans else ["cpu"]

    def target(self, name: str) -> Target:
        if name != "auto":
            return TARGETS[name]
        return TARGETS[self.machine.tensorrt.target] if self.machine.tensorrt else DEFAULT_TARGET

    def check_buildable(self, name: str) -> None:
        if name != "auto" and name not in self.buildable:
            raise BadOptions(
                f"This machine builds for {' and '.join(self.buildable)}, but the target is "
                f"{name}. Leave the target out, or check the model instead: any target can be "
                f"checked anywhere."
            )

    def identity(self) -> list[str | None]:
        """Everything about this host that can change what comes of a model."""
        return [
            *(version(package) for package in ("tensorgate", "onnx", "onnxruntime")),
            self.target("auto").name,
            self.machine.plan_binding if self.builds_plans else None,
            self.machine.device if self.runs_plans else None,
        ]
