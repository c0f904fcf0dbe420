"""How TensorRT 10.3, later 10.x, 11.x and RTX differ. Nothing here loads the library."""

import importlib.metadata
import importlib.util
import re
from dataclasses import dataclass

MAINLINE, RTX = "tensorrt", "tensorrt_rtx"
OLDEST = (10, 3)

Capability = tuple[int, int]
_ORIN = (8, 7)
_BLACKWELL = (10, 0)
# What a default RTX plan covers. It leaves out 7.5, where FP32 products can silently be zero.
_RTX_GPUS = {(8, 0), (8, 6), (8, 9), (12, 0), (12, 1)}
_DISTRIBUTIONS = {
    MAINLINE: ("tensorrt", "tensorrt-cu13", "tensorrt-cu12"),
    RTX: ("tensorrt-rtx", "tensorrt-rtx-cu13", "tensorrt-rtx-cu12"),
}


@dataclass(frozen=True)
class Release:
    """One TensorRT. The rest of the backend asks it what it can do, and never for its number."""

    module: str
    version: str

    @property
    def title(self) -> str:
        return f"TensorRT{'-RTX' if self.is_rtx else ''} {self.version}"

    @property
    def is_rtx(self) -> bool:
        return self.module == RTX

    @property
    def is_too_old(self) -> bool:
        return not self.is_rtx and self._number < OLDEST

    @property
    def plans_are_portable(self) -> bool:
        """Whether a plan is built without a GPU, and runs on every GPU that is supported."""
        return self.is_rtx

    @property
    def has_timing_cache(self) -> bool:
        return not self.is_rtx

    @property
    def has_weak_typing(self) -> bool:
        """Whether there are precision flags and dynamic ranges. DLA needs them where they exist."""
        return not self.is_rtx and self._number < (11,)

    @property
    def adjusts_for_dla(self) -> bool:
        """Whether the parser can be asked to choose layers that a DLA takes."""
        return not self.is_rtx and self._number >= (11,)

    @property
    def judges_plans(self) -> bool:
        """Whether the runtime can say what is wrong with a plan without loading it."""
        return self.is_rtx

    @property
    def captures_graphs_itself(self) -> bool:
        return self.is_rtx

    @property
    def compiles_at_load(self) -> bool:
        """Whether kernels are compiled on the GPU that runs a plan, and can be kept in a cache."""
        return self.is_rtx

    @property
    def crashes_on_refusals(self) -> bool:
        """Whether `infer_shapes` and `set_optimization_profile_async` raise without the GIL."""
        return not self.is_rtx and self._number < (10, 13)

    def supports(self, capability: Capability) -> bool:
        if self.is_rtx:
            return capability in _RTX_GPUS
        if self.is_too_old or (capability >= _BLACKWELL and self._number < (10, 8)):
            return False
        return capability >= ((7, 0) if self._number < (10, 5) else (7, 5))

    def drives_dla(self, capability: Capability | None) -> bool:
        """Every release has the names of the DLA API. Only these can use one."""
        number = self._number
        works = number < (10, 8) or (11, 4, 1) <= number < (11, 5)
        return not self.is_rtx and capability == _ORIN and works

    def target(self, capability: Capability | None) -> str:
        """The name of the target that this release builds for on such a GPU."""
        if self.is_rtx:
            return "tensorrt-rtx"
        family = "orin" if self.drives_dla(capability) else "tensorrt"
        return f"{family}-{10 if self._number < (11,) else 11}"

    @property
    def _number(self) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", self.version))


def installed_module() -> str | None:
    """Mainline wins where both are installed, since it runs on more GPUs."""
    return next((name for name in (MAINLINE, RTX) if importlib.util.find_spec(name)), None)


def packaged_version(module: str) -> str | None:
    for name in _DISTRIBUTIONS[module]:
        try:
            return importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return None
