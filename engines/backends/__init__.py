"""What prepares, builds and runs a graph. Each backend is a folder here, and a name below."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from engines.backends.interface import Backend

# As `--backend` takes them. A graph goes to the first that is usable and takes it.
NAMES = ("tensorrt", "cuda", "onnxruntime")


def backend(name: str) -> "Backend":
    found: Backend = import_module(f"{__name__}.{name}.backend").BACKEND
    return found
