import os

import psutil
import pytest

from engines.resources import usable_cores, usable_memory

MIB, CORES = 1 << 20, 64
OTHER_MOUNT = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"
V2 = ["30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"]
V1_UNLIMITED = 9223372036854771712


def v1(shown):
    return [
        f"31 22 0:27 {shown} /sys/fs/cgroup/{name} ro master:9 - cgroup cgroup rw,{name}"
        for name in ("cpu,cpuacct", "cpuset", "memory")
    ]


def in_v1(path):
    return [f"5:cpu,cpuacct:{path}", f"4:memory:{path}", "3:cpuset:/", "0::/"]


def limits_v1(folder, quota, memory):
    return {
        f"cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{folder}/cpu.cfs_period_us": 100000,
        f"memory/{folder}/memory.limit_in_bytes": memory,
    }


def limits_v2(folder, quota, memory):
    return {f"{folder}/cpu.max": f"{quota} 100000", f"{folder}/memory.max": memory}


@pytest.fixture
def usable(tmp_path, monkeypatch):
    """What a process may use, on a machine of many cores that has these cgroups."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(CORES))

    def read(mounts, membership, limits):
        files = {f"sys/fs/cgroup/{name}": content for name, content in limits.items()}
        files["proc/self/mountinfo"] = "\n".join([OTHER_MOUNT, *mounts])
        files["proc/self/cgroup"] = "\n".join(membership)
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        return usable_cores(tmp_path), usable_memory(tmp_path)

    return read


@pytest.mark.parametrize(
    ("mounts", "membership", "limits"),
    [
        pytest.param(V2, ["0::/"], limits_v2(".", 250000, MIB), id="a container"),
        pytest.param(
            V2,
            ["0::/a.slice/b:c.service"],
            limits_v2("a.slice", 250000, 2 * MIB)
            | limits_v2("a.slice/b:c.service", "max", MIB)
            | limits_v2("a.slice/other.service", 1000, 1),
            id="a service in a slice",
        ),
        pytest.param(
            v1("/docker/f00"),
            in_v1("/docker/f00"),
            limits_v1(".", 250000, MIB),
            id="a container of version 1",
        ),
        pytest.param(
            v1("/docker/f00"),
            in_v1("/docker/f00/inner"),
            limits_v1(".", 900000, 2 * MIB) | limits_v1("inner", 250000, MIB),
            id="a group within it",
        ),
        pytest.param(
            v1("/"),
            in_v1("/pod/main"),
            limits_v1("pod", 250000, MIB) | limits_v1("pod/main", -1, V1_UNLIMITED),
            id="a parent of version 1",
        ),
    ],
)
def test_the_tightest_limit_above_the_process_counts(usable, mounts, membership, limits):
    assert usable(mounts, membership, limits) == (3, MIB)


@pytest.mark.parametrize(
    ("mounts", "membership", "limits"),
    [
        (V2, ["0::/"], limits_v2(".", "max", "max")),
        (v1("/"), in_v1("/"), limits_v1(".", -1, V1_UNLIMITED)),
        ([], [], {}),
    ],
)
def test_without_limits_the_machine_counts(usable, mounts, membership, limits):
    assert usable(mounts, membership, limits) == (CORES, psutil.virtual_memory().total)


def test_a_system_without_proc_has_no_limits(tmp_path):
    assert usable_memory(tmp_path) == psutil.virtual_memory().total
