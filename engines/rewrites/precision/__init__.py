"""Changes the floating-point types of a graph, and has in FP32 the nodes that need it."""

from engines.rewrites.precision.conversion import Converted, convert_precision
from engines.rewrites.precision.naming import named_nodes
from engines.rewrites.precision.narrowing import narrow_fp64
from engines.rewrites.precision.widening import for_quantizing, widen_halves

__all__ = [
    "Converted",
    "convert_precision",
    "for_quantizing",
    "named_nodes",
    "narrow_fp64",
    "widen_halves",
]
