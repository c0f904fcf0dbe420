"""Hashes of our own source, so that what a step has stored cannot outlive the code that made it."""

import hashlib
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path

_ENGINES = Path(__file__).parent
_LIBRARIES = "onnx", "onnx_ir", "onnxruntime", "onnxruntime_gpu", "numpy", "ml_dtypes", "networkx"
# The builder, in backends/. Any file of tensorrt/ counts but those that only load and run a plan.
_BUILDER = "tensorrt/", "build_request.py", "machine.py", "releases.py"
RUNS_PLANS = {
    "backend.py",
    "cores.py",
    "engine.py",
    "graphs.py",
    "interface.py",
    "kernels.py",
    "lane.py",
}


def of_source(folder: Path, counts: Callable[[str], bool] = lambda name: True) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".py", ".csv")):
        if counts(name := path.relative_to(folder).as_posix()):
            digest.update(name.encode() + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()[:32]


@cache
def of_steps() -> str:
    """Whatever can change what comes of a model: all of `engines`, and the libraries under it."""
    return " ".join([of_source(_ENGINES), *map(_version, _LIBRARIES)])


@cache
def of_builder() -> str:
    """Whatever can change the plan that comes of one graph, but for TensorRT itself."""
    runners = {f"tensorrt/{name}" for name in RUNS_PLANS}
    return of_source(
        _ENGINES / "backends", lambda name: name.startswith(_BUILDER) and name not in runners
    )


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "-"
