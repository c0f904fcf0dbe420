"""The limits of ONNX Runtime's CPU kernels that its registry does not show."""

from engines.support.limits import Attribute, Limit

_OBSERVED = "observed with ONNX Runtime 1.32"

# fmt: off
CPU_LIMITS: list[Limit] = [
    Attribute("ScatterElements ScatterND", "reduction", ("none", "add", "mul", "max", "min"),
              source=_OBSERVED, fix="Scatter with add, and divide by the counts."),
]
# fmt: on
