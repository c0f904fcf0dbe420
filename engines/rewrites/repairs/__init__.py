"""Rewrites what a backend refuses into what it accepts, keeping the numbers and the interface."""

from engines.rewrites.repairs.onnxruntime import adapt_for_onnxruntime
from engines.rewrites.repairs.rescue import repair

__all__ = ["adapt_for_onnxruntime", "repair"]
