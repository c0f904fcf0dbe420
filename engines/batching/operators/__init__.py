"""The rules, by family. An operator that has none is never proved to keep rows apart."""

from engines.batching.operators import (
    classical,
    control,
    elementwise,
    indexing,
    layers,
    matrices,
    reducing,
    reshaping,
    slicing,
)

__all__ = [
    "classical",
    "control",
    "elementwise",
    "indexing",
    "layers",
    "matrices",
    "reducing",
    "reshaping",
    "slicing",
]
