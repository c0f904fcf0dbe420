"""The cores and the memory that this process may use. In a container, the machine has more."""

import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = _CGROUP) -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    match _numbers(cgroup / "cpu.max"):
        case [quota, period] if period:
            return min(cores, math.ceil(quota / period))
    return cores


def usable_memory(cgroup: Path = _CGROUP) -> int:
    return min([psutil.virtual_memory().total, *_numbers(cgroup / "memory.max")])


def _numbers(path: Path) -> list[int]:
    """Those of a cgroup v2 file, or none where it is absent or says `max`."""
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):
        return []
