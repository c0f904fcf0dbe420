"""The lowerings, by family."""

from engines.rewrites.standard.operators import (
    activations,
    attention,
    blocks,
    grouped,
    norms,
    products,
    quantized,
    rotary,
    shapes,
)

__all__ = [
    "activations",
    "attention",
    "blocks",
    "grouped",
    "norms",
    "products",
    "quantized",
    "rotary",
    "shapes",
]
