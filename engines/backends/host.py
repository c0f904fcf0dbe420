"""What this process may do with the machine that it runs on."""

from engines import backends, fingerprint
from engines.backends.interface import Resources
from engines.backends.tensorrt.machine import probe
from engines.errors import BadOptions
from engines.records.targets import TARGETS, Target, choose_target


class Host(Resources):
    """The resources, and what can be built and run with them."""

    @classmethod
    def find(cls, choice: str = "auto", gpu: int | None = None) -> "Host":
        """Look at the machine. All backends use the same GPU, so that stages can share tensors."""
        machine, offers = probe(gpu), {}
        for name in backends.NAMES[0 if choice == "auto" else backends.NAMES.index(choice) :]:
            offer = offers[name] = backends.backend(name).offer(machine, gpu)
            gpu = offer.gpu.index if offer.gpu else gpu
        return cls(machine=machine, offers=offers)

    @property
    def usable(self) -> list[str]:
        return [name for name, offer in self.offers.items() if offer.title]

    @property
    def general_backends(self) -> list[str]:
        """The usable ones that take any graph. The last is the CPU's."""
        return [name for name in self.usable if not backends.backend(name).runs_plans]

    @property
    def plan_backend(self) -> str:
        return next(name for name in backends.NAMES if backends.backend(name).runs_plans)

    @property
    def has_gpu(self) -> bool:
        return any(offer.gpu for offer in self.offers.values())

    @property
    def advice(self) -> str | None:
        """What is missing to run on a GPU."""
        if self.has_gpu or not self.machine.gpus:  # With none to see, the driver comes first.
            return None if self.has_gpu else self.machine.advice
        missing = (offer.advice for offer in self.offers.values() if offer.advice)
        return " ".join(missing) or self.machine.advice

    @property
    def wants_plans(self) -> bool:
        return self.plan_backend in self.offers

    @property
    def builds_plans(self) -> bool:
        return self.wants_plans and self.machine.can_build

    @property
    def runs_plans(self) -> bool:
        return self.plan_backend in self.usable

    @property
    def buildable(self) -> list[str]:
        return [self.target("auto").name, "cpu"] if self.builds_plans else ["cpu"]

    def target(self, name: str) -> Target:
        found = self.machine.tensorrt
        return choose_target(name, TARGETS[found.target].at(found.version) if found else None)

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
            fingerprint.of_steps(),
            self.target("auto").name,
            self.target("auto").title,
            self.machine.plan_binding if self.builds_plans else None,
            *(offer.title for offer in self.offers.values() if offer.title),
        ]
