"""Rewrites a graph to FP16 or BF16, except for the nodes that need FP32, or from FP64 to FP32."""

from engines.graph.precision.conversion import Converted, convert_precision
from engines.graph.precision.narrowing import narrow_fp64

__all__ = ["Converted", "convert_precision", "narrow_fp64"]
