"""Memory, utilisation and power of each GPU: from NVML, or on a Jetson from sysfs."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import pynvml

# The GPU's load in thousandths, in the places where releases of JetPack keep it.
_JETSON_LOAD = ("devices/platform/gpu.0/load", "devices/platform/bus@0/*.gpu/load")
_JETSON_RAILS = "bus/i2c/drivers/ina3221/*/hwmon/hwmon*/in*_label"


@dataclass(frozen=True)
class Reading:
    """One GPU, now. `gpu` is NVML's index. What the device does not report is None."""

    gpu: str
    name: str
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    utilization: float | None
    power_watts: float | None
    uuid: str | None = None


def read_gpus(sysfs: Path = Path("/sys")) -> list[Reading]:
    """Read every GPU. It never raises: a machine without one gives an empty list."""
    # A Jetson's NVML lists the GPU, but answers "not supported" to all of this.
    return _read_jetson(sysfs) or _read_nvml()


def driver_version() -> str | None:
    return _ask(pynvml.nvmlSystemGetDriverVersion) if _start_nvml() else None


def _read_nvml() -> list[Reading]:
    if not _start_nvml():
        return []
    count = _ask(pynvml.nvmlDeviceGetCount) or 0
    handles = {index: _ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count)}
    return [_read_device(index, handle) for index, handle in handles.items() if handle is not None]


@functools.cache
def _start_nvml() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


def _read_device(index: int, handle: object) -> Reading:
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    rates = _ask(pynvml.nvmlDeviceGetUtilizationRates, handle)
    milliwatts = _ask(pynvml.nvmlDeviceGetPowerUsage, handle)
    return Reading(
        gpu=str(index),
        name=_ask(pynvml.nvmlDeviceGetName, handle) or "unknown",
        memory_used_bytes=None if memory is None else memory.used,
        memory_total_bytes=None if memory is None else memory.total,
        utilization=None if rates is None else rates.gpu / 100,
        power_watts=None if milliwatts is None else milliwatts / 1000,
        uuid=_ask(pynvml.nvmlDeviceGetUUID, handle),
    )


def _ask(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def _read_jetson(sysfs: Path) -> list[Reading]:
    path = next((path for pattern in _JETSON_LOAD for path in sysfs.glob(pattern)), None)
    if path is None:
        return []
    load = _number(path)
    memory = psutil.virtual_memory()  # The GPU has none of its own.
    return [
        Reading(
            gpu="0",
            name=_text(sysfs / "firmware/devicetree/base/model") or "Jetson",
            memory_used_bytes=memory.total - memory.available,
            memory_total_bytes=memory.total,
            utilization=None if load is None else load / 1000,
            power_watts=_jetson_power(sysfs),
        )
    ]


def _jetson_power(sysfs: Path) -> float | None:
    """The rail that feeds the GPU: VDD_GPU_SOC on an AGX Orin, VDD_CPU_GPU_CV on the others."""
    for label in sorted(sysfs.glob(_JETSON_RAILS)):
        if "GPU" in _text(label):
            channel = label.name.removeprefix("in").removesuffix("_label")
            millivolts = _number(label.with_name(f"in{channel}_input"))
            milliamperes = _number(label.with_name(f"curr{channel}_input"))
            if millivolts is not None and milliamperes is not None:
                return millivolts * milliamperes / 1e6
    return None


def _text(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="replace").strip("\0\n ")
    except OSError:
        return ""


def _number(path: Path) -> int | None:
    text = _text(path)
    return int(text) if text.isdecimal() else None
