"""Cuts a graph into stages around what the target refuses."""

from engines.staging.parts import Part, Staged, cut_stages
from engines.staging.ranges import guessed_sizes
from engines.staging.verdicts import stage

__all__ = ["Part", "Staged", "cut_stages", "guessed_sizes", "stage"]
