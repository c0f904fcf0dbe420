"""Hashes of our own source, so that what a step has stored cannot outlive the code that made it."""

import hashlib
from collections.abc import Container, Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

_ENGINES = Path(__file__).parent
_LIBRARIES = "onnx", "onnx_ir", "onnxruntime", "onnxruntime_gpu", "numpy", "ml_dtypes", "networkx"
# The builder is these files of backends/, and every file of backends/tensorrt/ but `RUNS_PLANS`.
SHARED_WITH_BUILDER = "build_request.py", "machine.py", "releases.py"
RUNS_PLANS = {
    "backend.py",
    "cores.py",
    "engine.py",
    "graphs.py",
    "interface.py",
    "kernels.py",
    "lane.py",
}


def of_source(folder: Path, without: Container[str] = ()) -> str:
    paths = sorted(path for path in folder.rglob("*") if path.suffix in (".py", ".csv"))
    names = (path.relative_to(folder).as_posix() for path in paths)
    return _of_files(folder, (name for name in names if name not in without))


def _of_files(folder: Path, names: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for name in names:
        digest.update(name.encode() + b"\0" + hashlib.sha256((folder / name).read_bytes()).digest())
    return digest.hexdigest()[:32]


@cache
def of_steps() -> str:
    """Whatever can change what comes of a model: all of `engines`, and the libraries under it."""
    return " ".join([of_source(_ENGINES), *map(_version, _LIBRARIES)])


@cache
def of_builder() -> str:
    """Whatever can change the plan that comes of one graph, but for TensorRT itself."""
    folder = _ENGINES / "backends"
    return of_source(folder / "tensorrt", RUNS_PLANS) + _of_files(folder, SHARED_WITH_BUILDER)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "-"
