"""Symmetric INT8 from samples, for TensorRT's GPU kernels and for the DLA."""

from engines.quantization.aligning import align, misaligned
from engines.quantization.quantizing import Quantized, quantize
from engines.quantization.rows import Rows
from engines.quantization.running import Bench

__all__ = ["Bench", "Quantized", "Rows", "align", "misaligned", "quantize"]
