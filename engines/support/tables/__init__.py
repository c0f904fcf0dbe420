"""What each TensorRT target takes, as data."""

from engines.records.targets import TARGETS, Target
from engines.support.tables.mainline import mainline
from engines.support.tables.rtx import RTX
from engines.support.tables.table import Table

# What a target stands for where no TensorRT is installed for it.
_RELEASES = {
    "tensorrt-10": (10, 16),
    "tensorrt-11": (11, 5),
    "orin-10": (10, 3),
    "orin-11": (11, 4, 1),
}


def table_for(target: Target) -> Table:
    if target.name == "tensorrt-rtx":
        return RTX
    release = target.release or _RELEASES[target.name]
    return mainline(release, on_orin=target.has_dla)


TABLES = {name: table_for(target) for name, target in TARGETS.items() if target.is_tensorrt}
