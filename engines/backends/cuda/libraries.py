"""Loads NVIDIA's libraries, which the provider does not look for among Python's packages."""

import ctypes
import functools
import importlib.util
from pathlib import Path

# Each comes after those that it needs. cuDNN finds its own parts, but not NVRTC.
_NEEDED = (
    "libcuda.so.1",
    "libcudart.so.13",
    "libcublasLt.so.13",
    "libcublas.so.13",
    "libcurand.so.10",
    "libnvrtc.so.13",
    "libcufft.so.12",
    "libcudnn.so.9",
)


@functools.cache
def load_libraries() -> list[str]:
    """Load each from NVIDIA's Python packages, or else from the system. Returns the missing."""
    spec = importlib.util.find_spec("nvidia")
    folders = [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]
    missing = []
    for name in _NEEDED:
        packaged = [str(path) for folder in folders for path in folder.glob(f"*/lib/{name}")]
        if not any(map(_loads, [*packaged, name])):
            missing.append(name)
    return missing


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
