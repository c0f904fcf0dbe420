"""Cuts a graph into stages around what the target refuses."""

from engines.staging.planning import Part, Staged, plan_stages
from engines.staging.verdicts import stage

__all__ = ["Part", "Staged", "plan_stages", "stage"]
