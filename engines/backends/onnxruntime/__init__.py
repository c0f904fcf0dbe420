"""ONNX Runtime on the CPU."""

from engines.backends.base import Traits

TRAITS = Traits("onnxruntime", "cpu", may_run_inline=True)
