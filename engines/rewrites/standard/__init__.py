"""Puts an upload into standard, valid ONNX before anything else looks at it."""

from engines.rewrites.standard.standardizing import Standard, standardize

__all__ = ["Standard", "standardize"]
