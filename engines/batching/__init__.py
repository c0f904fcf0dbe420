"""Proves that a model's rows are independent along axis 0, so that requests may share a run."""

from engines.batching.proof import Proof, prove

__all__ = ["Proof", "prove"]
