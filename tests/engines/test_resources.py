import os

import psutil

from engines.resources import usable_cores, usable_memory


def test_a_containers_limits_count(tmp_path):
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    (tmp_path / "memory.max").write_text("1048576\n")

    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (1, 1 << 20)


def test_without_limits_the_machine_counts(tmp_path):
    (tmp_path / "cpu.max").write_text("max 100000\n")

    assert usable_cores(tmp_path) == len(os.sched_getaffinity(0))
    assert usable_memory(tmp_path) == psutil.virtual_memory().total
