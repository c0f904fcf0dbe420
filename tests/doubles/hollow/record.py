"""Prints the installed CUDA provider's kernel registry, as engines/backends/cuda/kernels.csv."""

import tempfile
from collections import defaultdict
from pathlib import Path

from engines.support.kernels import OPEN_ENDED
from tests.doubles import hollow

_INTERNAL = "com.ms.internal.nhwc"


def record():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    # Kernels that differ only in their last type variable share a row.
    rows = defaultdict(set)
    for kernel in get_all_opkernel_def():
        if kernel.provider != "CUDAExecutionProvider" or kernel.domain == _INTERNAL:
            continue
        # Only the default domain's types are ever compared.
        constraints = {} if kernel.domain else kernel.type_constraints
        types = sorted((key, _tensor_types(names)) for key, names in constraints.items())
        *fixed, (key, names) = types or [("", ())]
        first, last = kernel.version_range
        rows[kernel.domain, kernel.op_name, first, last, tuple(fixed), key].update(names)
    lines = ["domain,operator,first,last,types"]
    for (domain, operator, first, last, fixed, key), names in sorted(rows.items()):
        types = " ".join(f"{k}={'|'.join(sorted(n))}" for k, n in (*fixed, (key, names)) if k)
        lines.append(f"{domain},{operator},{first},{'' if last == OPEN_ENDED else last},{types}")
    return "\n".join(lines) + "\n"


def _tensor_types(names):
    return tuple(sorted(name[7:-1] for name in names if name.startswith("tensor(")))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        hollow.load(Path(folder))
        print(record(), end="")
