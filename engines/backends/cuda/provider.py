"""Finds out whether ONNX Runtime's CUDA provider works on this machine."""

import importlib.metadata
import importlib.util
import shlex
import sys
from pathlib import Path

from engines.backends.base import Traits
from engines.backends.cuda import NAME
from engines.backends.machine import Gpu
from engines.errors import EngineError
from engines.records.report import Record
from engines.text import quote

TRAITS = Traits("onnxruntime", "gpu")
# The release whose kernels are listed in kernels.csv.
OLDEST = (1, 32)
_LIBRARY = "capi/libonnxruntime_providers_cuda.so"
_INSTALL = (
    'In the checkout, with Python 3.11 or later, run `pip install ".[cuda]"` and then '
    '`pip install --force-reinstall --no-deps "onnxruntime-gpu>=1.32"`.'
)


class Provider(Record):
    """`gpu` is one that has just computed a right answer. Without it, `advice` says why."""

    gpu: Gpu | None = None
    title: str | None = None
    advice: str | None = None


def probe(gpus: list[Gpu], wanted: int | None) -> Provider:
    """Try the GPU with that index, or else each in turn.

    Only where there are both a GPU and the provider does it import ONNX Runtime and start CUDA.
    """
    if not _may_be_installed():
        return Provider(advice=f"ONNX Runtime's CUDA provider is not installed. {_INSTALL}")
    if not gpus:
        return Provider(advice="No GPU was found for ONNX Runtime's CUDA provider.")
    if not _module_has_provider():
        advice = f"The module onnxruntime has no CUDA provider. {_INSTALL}"
        return Provider(advice=clash() or advice)

    import onnxruntime as ort

    cuda = (getattr(ort, "cuda_version", None) or "").partition(".")[0]
    title = f"ONNX Runtime {ort.__version__} with CUDA {cuda}".strip()
    if tuple(map(int, ort.__version__.split(".")[:2])) < OLDEST:
        return Provider(title=title, advice=f"{title} is too old. {_INSTALL}")

    from engines.backends.cuda.trial import try_out

    failures = []
    for gpu in (gpu for gpu in gpus if wanted in (None, gpu.index)):
        try:
            try_out(gpu)
        except EngineError as error:
            failures.append(f"{title} does not work on {quote(gpu.name)}. {error}")
        else:
            return Provider(gpu=gpu, title=title)
    absent = f"There is no GPU {wanted}: CUDA sees {len(gpus)}, numbered from 0."
    return Provider(title=title, advice=failures[0] if failures else absent)


def clash() -> str | None:
    """How to mend the module, if the package for CPUs has overwritten that for GPUs."""
    try:
        importlib.metadata.version("onnxruntime")
        version = importlib.metadata.version("onnxruntime_gpu")
    except importlib.metadata.PackageNotFoundError:
        return None
    if _module_has_provider():
        return None
    return (
        "The packages onnxruntime and onnxruntime-gpu share one module, and what is there cannot "
        f"use a GPU. Mend it with `{shlex.quote(sys.executable)} -m pip install --force-reinstall "
        f"--no-deps onnxruntime-gpu=={version}`."
    )


def _may_be_installed() -> bool:
    """Goes by the files, since a module that was merely unpacked has no package's metadata."""
    if "onnxruntime" in sys.modules and _module_has_provider():
        return True
    spec = importlib.util.find_spec("onnxruntime")
    folders = (spec and spec.submodule_search_locations) or ()
    return any(Path(folder, _LIBRARY).exists() for folder in folders)


def _module_has_provider() -> bool:
    try:
        import onnxruntime as ort

        return NAME in ort.get_available_providers()
    except (ImportError, AttributeError):  # The files of two releases are mixed, or some are gone.
        return False
