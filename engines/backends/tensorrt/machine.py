"""Finds out which TensorRT and which GPUs this machine has."""

import platform

from engines.backends.machine import Gpu, Machine, TensorRT
from engines.backends.releases import OLDEST, Release, installed_module, packaged_version
from engines.errors import MachineFault
from engines.records.targets import TARGETS, Target
from engines.text import dotted, quote

_INSTALL = (
    "Install tensorgate's `tensorrt` extra for a datacenter GPU, its `rtx` extra for a GeForce or "
    "RTX GPU or for building without one, or JetPack's python3-libnvinfer on a Jetson."
)


def probe(gpu: int | None = None) -> Machine:
    """Describe the machine. `gpu` picks one by index; by default it is the first that is usable.

    The TensorRT library is loaded only where there is a GPU.
    """
    gpus, why_none = _find_gpus()
    try:
        return _describe(_find_release(load=bool(gpus)), gpus, gpu, why_none)
    except MachineFault as error:
        return Machine(gpus=gpus, advice=str(error))


def installed_target() -> Target | None:
    """What `probe` would build for. Only on a Jetson's processor does that depend on the GPU."""
    module = installed_module()
    version = module and packaged_version(module)
    if module and version and platform.machine() != "aarch64":
        release = Release(module, version)
        return None if release.is_too_old else TARGETS[release.target(None)].at(version)
    found = probe().tensorrt if module else None
    return TARGETS[found.target].at(found.version) if found else None


def _describe(
    release: Release, gpus: list[Gpu], wanted: int | None, why_none: str | None
) -> Machine:
    gpus = [g.model_copy(update={"supported": release.supports(g.capability)}) for g in gpus]
    chosen = next((g for g in gpus if g.supported and wanted in (None, g.index)), None)
    capability = chosen.capability if chosen else None
    tensorrt = TensorRT(
        module=release.module,
        version=release.version,
        target=release.target(capability),
        platform=f"{platform.system()}-{platform.machine()}",
    )
    return Machine(
        tensorrt=tensorrt,
        gpus=gpus,
        gpu=chosen,
        dla_cores=_count_dla_cores() if release.drives_dla(capability) else 0,
        advice=None if chosen else why_none or _why_unusable(release, gpus, wanted),
    )


def _find_gpus() -> tuple[list[Gpu], str | None]:
    """The GPUs, or a sentence on why there are none."""
    try:
        from engines.backends.gpu.runtime import checked, cudart

        count = checked(cudart.cudaGetDeviceCount(), "looking for GPUs")
        found = [checked(cudart.cudaGetDeviceProperties(i), "reading a GPU") for i in range(count)]
    except ImportError:
        return [], "No GPU can be used without the package cuda-bindings; install it."
    except (MachineFault, RuntimeError) as error:  # The 12.x bindings raise without a driver.
        return [], (
            f"No GPU was found: {str(error).strip().rstrip('.')}. If there is one, install or "
            "update NVIDIA's driver, and start a container with --gpus all or --runtime nvidia."
        )
    return [
        Gpu(
            index=index,
            name=properties.name.partition(b"\0")[0].decode(errors="replace"),
            capability=(properties.major, properties.minor),
            memory_bytes=properties.totalGlobalMem,
            supported=False,
        )
        for index, properties in enumerate(found)
    ], None


def _find_release(*, load: bool) -> Release:
    module = installed_module()
    if module is None:
        raise MachineFault(f"TensorRT is not installed. {_INSTALL}")
    version = None if load else packaged_version(module)
    if version is None and not load:
        raise MachineFault("No GPU was found, and the installed TensorRT states no version.")
    release = Release(module, version or _loaded_version())
    if release.is_too_old:
        raise MachineFault(f"{release.title} is too old; install {dotted(OLDEST)} or later.")
    return release


def _loaded_version() -> str:
    try:
        from engines.backends.tensorrt.library import trt
    except (ImportError, OSError) as error:
        raise MachineFault(
            f"TensorRT is installed but does not load: {error}. On a Jetson, install "
            "nvidia-l4t-dla-compiler, and start a container with --runtime nvidia."
        ) from None
    return str(trt.__version__)


def _count_dla_cores() -> int:
    from engines.backends.tensorrt.library import start, trt

    return int(start(trt.Runtime).num_DLA_cores)


def _why_unusable(release: Release, gpus: list[Gpu], wanted: int | None) -> str:
    gpu = next((g for g in gpus if wanted in (None, g.index)), None)
    if gpu is None:
        return f"There is no GPU {wanted or 0}: CUDA sees {len(gpus)}, numbered from 0."
    remedy = (
        "Install mainline TensorRT: tensorgate's `tensorrt` extra, or JetPack's on a Jetson."
        if release.is_rtx
        else "Install a TensorRT whose support matrix lists it."
    )
    return (
        f"{release.title} does not support {quote(gpu.name)}, which has compute capability "
        f"{dotted(gpu.capability)}. {remedy}"
    )
