"""What a model can be judged and built for."""

import re
from dataclasses import dataclass, replace

# The release in a title. TensorRT-RTX and ONNX Runtime have none there.
_TITLED_RELEASE = re.compile(r"(?<=^TensorRT )[\d.]+")


@dataclass(frozen=True)
class Target:
    name: str
    title: str
    is_tensorrt: bool = True
    has_dla: bool = False
    # A weakly typed builder chooses precisions by flags; a strongly typed one follows the graph.
    strongly_typed: bool = True
    # The installed TensorRT. Without one, the title's release counts, or the newest of its line.
    release: tuple[int, ...] | None = None

    def at(self, version: str) -> "Target":
        """This target as one installed TensorRT, such as "10.9.0.34", builds for it."""
        if not _TITLED_RELEASE.search(self.title):
            return self
        if not (number := re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", version)):
            raise ValueError(f"{version!r} is not a version of TensorRT.")
        release = tuple(map(int, number.groups("0")))
        shown = ".".join(map(str, release)).removesuffix(".0")
        return replace(self, title=_TITLED_RELEASE.sub(shown, self.title), release=release)


TARGETS = {
    target.name: target
    for target in (
        Target("tensorrt-10", "TensorRT 10"),
        Target("tensorrt-11", "TensorRT 11"),
        Target("tensorrt-rtx", "TensorRT-RTX"),
        Target("orin-10", "TensorRT 10.3 on Jetson Orin", has_dla=True, strongly_typed=False),
        Target("orin-11", "TensorRT 11.4.1 on Jetson Orin", has_dla=True),
        Target("cpu", "ONNX Runtime on a CPU", is_tensorrt=False),
    )
}

# What `auto` means on a machine with no TensorRT.
DEFAULT_TARGET = TARGETS["tensorrt-11"]

# What one DLA core holds. Placement keeps a model within it, and a load all models together.
LOADABLES_PER_CORE = 16


def choose_target(name: str, installed: Target | None) -> Target:
    """The target that this machine builds for is judged by the release that is installed."""
    if installed and name in ("auto", installed.name):
        return installed
    return DEFAULT_TARGET if name == "auto" else TARGETS[name]
