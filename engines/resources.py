"""The cores and the memory that this process may use. In a container, the machine has more."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import psutil

_ROOT = Path("/")


def usable_cores(root: Path = _ROOT) -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    for group in _groups(root, "cpu"):
        # Version 2 has both numbers in one file. Version 1 has a quota of -1 for none.
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota > 0 and period > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def usable_memory(root: Path = _ROOT) -> int:
    limits = [psutil.virtual_memory().total]
    for group in _groups(root, "memory"):
        limits += _numbers(group, "memory.max", "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, since the limits of all hold."""
    own: dict[str, str] = {}  # By controller. Version 2's has no name.
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        own |= dict.fromkeys(controllers.split(","), path)
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind == "cgroup2":
            path = own.get("", "/")
        elif kind == "cgroup" and controller in options.split(","):
            path = own.get(controller, "/")
        else:
            continue
        # A container's mount often shows only its own part of the tree.
        shown, folder = mount.split()[3:5]
        group = PurePosixPath(path)
        inner = group.relative_to(shown) if group.is_relative_to(shown) else PurePosixPath()
        yield from (root / folder.lstrip("/") / level for level in (inner, *inner.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Those in whichever of these files the group has. `max`, for no limit, is left out."""
    words = (word for name in names for line in _lines(group / name) for word in line.split())
    return [int(word) for word in words if word.removeprefix("-").isdecimal()]


def _lines(path: Path) -> list[str]:
    try:
        return [line for line in path.read_text(errors="replace").split("\n") if line]
    except OSError:
        return []


def file_stamps(paths: Iterable[Path]) -> list[tuple[int, int, int]] | None:
    """What changes whenever one of these files is written or replaced. None if one is missing."""
    try:
        return [(each.st_ino, each.st_size, each.st_ctime_ns) for each in map(Path.stat, paths)]
    except OSError:
        return None
