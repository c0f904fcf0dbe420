"""Mends nodes that break ONNX's rules in a way that has only one reading."""

from engines.rewrites.standard.slips.mending import mend, slipped

__all__ = ["mend", "slipped"]
