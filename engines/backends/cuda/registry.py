"""The kernels of ONNX Runtime's CUDA provider.

kernels.csv is a record of the provider's own registry, in the oldest release that we take. An
installed provider cannot be asked: one call crashes without TensorRT 10, and the other needs a
GPU that shows in sysfs, as one in a container may not. docs/cuda.md says how to record it again.
"""

import csv
import functools
from collections import defaultdict
from pathlib import Path

from engines.support.kernels import OPEN_ENDED, Kernel

RECORD = Path(__file__).with_name("kernels.csv")


def registered(domain: str, op_type: str) -> list[Kernel]:
    return _registry().get((domain, op_type), [])


@functools.cache
def _registry() -> dict[tuple[str, str], list[Kernel]]:
    kernels = defaultdict(list)
    for row in csv.DictReader(RECORD.read_text().splitlines()):
        constraints = (constraint.split("=") for constraint in row["types"].split())
        types = {key: [f"tensor({n})" for n in names.split("|")] for key, names in constraints}
        kernel = Kernel(int(row["first"]), int(row["last"] or OPEN_ENDED), types)
        kernels[row["domain"], row["operator"]].append(kernel)
    return dict(kernels)
