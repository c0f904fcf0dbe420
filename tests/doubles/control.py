"""A stand-in for a GPU, steered through a folder so that it works across processes.

In this process: `Double.create(folder).install(monkeypatch.setattr, monkeypatch.setitem)`.
In a tree of processes: start the first one with `env=double.environment()`.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

VARIABLE = "GPU_DOUBLE_FOLDER"
FAULTS = {
    "out-of-memory": "an allocation on the GPU fails, be it a buffer, an engine or a context",
    "sticky-error": "an execution hits an illegal address, which ruins its process",
    "run-crashes": "an execution reads address 0 on the host",
    "run-stalls": "an execution touches the file `stalled`, and waits until the fault is cleared",
    "stale-plan": "a plan does not load",
    "wrong-numbers": "an execution adds 1 to each output",
    "capture-fails": "an execution refuses to be captured in a CUDA graph",
    "build-out-of-memory": "a build finds no memory",
    "tactics-out-of-memory": "a build skips each tactic for lack of memory, and has none left",
    "profile-change-fails": "a context finds no memory for another profile",
    "build-stalls": "a build waits, once the model is parsed, until the fault is cleared",
    "silent-log": "a build for the DLA does not log where its layers run",
    "no-inspector": "an engine has no inspector",
}


class Breach(AssertionError):
    """The code under test broke the execution contract."""


@dataclass(frozen=True)
class Hardware:
    """`version` is that of a mainline TensorRT to imitate. Without it, the library is RTX.

    With `cuda_provider`, ONNX Runtime has a CUDA provider too.
    """

    name: str = "NVIDIA GeForce RTX 4090"
    capability: tuple = (8, 9)
    gpus: int = 1
    memory_bytes: int = 24 << 30
    version: str | None = None
    dla_cores: int = 0
    dla_refuses: list = field(default_factory=list)
    cuda_provider: bool = False


RTX_4090 = Hardware()
H100 = Hardware("NVIDIA H100", (9, 0), version="11.4.0.106")
H200 = Hardware("NVIDIA H200", (9, 0), cuda_provider=True)  # RTX refuses it.
ORIN = Hardware("Orin", (8, 7), version="10.3.0", dla_cores=2)


class Double:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.hardware = Hardware(**json.loads((self.folder / "hardware.json").read_text()))
        self.cuda = None
        self.builds = []
        self.has_plugins = False
        self.compilations = 0

    @classmethod
    def create(cls, folder, hardware=RTX_4090):
        """Using a folder again keeps its plans, as if they were moved to another machine."""
        for part in ("faults", "plans", "held"):
            (Path(folder) / part).mkdir(parents=True, exist_ok=True)
        (Path(folder) / "hardware.json").write_text(json.dumps(asdict(hardware)))
        return cls(folder)

    def environment(self):
        """This process's environment, with what makes every Python under it see the GPU."""
        here = Path(__file__).parent
        paths = [here / "site", here.parent.parent, os.environ.get("PYTHONPATH")]
        path = os.pathsep.join(str(path) for path in paths if path)
        return os.environ | {VARIABLE: str(self.folder), "PYTHONPATH": path}

    def install(self, set_attribute, set_item):
        from tests.doubles import patches

        patches.install(self, set_attribute, set_item)
        return self

    def inject(self, fault, once=False):
        """Cause a fault until it is cleared, or once, in whichever process comes to it first."""
        assert fault in FAULTS, fault
        (self.folder / "faults" / (f"{fault}.once" if once else fault)).touch()

    def clear(self, fault):
        (self.folder / "faults" / fault).unlink()

    def strikes(self, fault):
        try:
            (self.folder / "faults" / f"{fault}.once").unlink()
        except FileNotFoundError:
            return (self.folder / "faults" / fault).exists()
        return True

    def require(self, condition, breach):
        """Raise, and also write the breach down, in case the exception is swallowed."""
        if not condition:
            with (self.folder / "breaches").open("a") as file:
                print(breach, file=file)
            raise Breach(breach)

    def breaches(self):
        """Those of every process so far."""
        path = self.folder / "breaches"
        return path.read_text().splitlines() if path.exists() else []

    def held(self, pid=None):
        """What a process has allocated and not freed, as a count for each kind."""
        path = self.folder / "held" / str(pid or os.getpid())
        return json.loads(path.read_text()) if path.exists() else {}

    def publish(self, held):
        path = self.folder / "held" / str(os.getpid())
        path.with_suffix(".new").write_text(json.dumps(held))
        path.with_suffix(".new").replace(path)

    def assert_clean(self):
        assert self.breaches() == []
        assert self.held() == {}, f"Leaked: {self.held()}"
